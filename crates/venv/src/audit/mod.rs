//! Compares every installed file with its package's RECORD.
//!
//! The audit only gathers facts, and starts neither Python nor uv for a healthy venv. Which of
//! them count as damage depends on the profile, and is decided by `Findings`.

mod bytecode;
mod file_state;
mod files;
mod marshal;
mod options;
mod run;
mod stamps;
mod strays;
mod unpacked;

pub use files::{FileFault, hash_all};
pub use options::{AuditOptions, Depth, Trust};
pub use run::{Audit, OwnedFault};
pub use stamps::Stamps;
pub use strays::{StrayFile, StrayKind};
pub use unpacked::Unpacked;
