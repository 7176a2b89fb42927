//! Compares every installed file with its package's RECORD.
//!
//! The audit only gathers facts, and starts neither Python nor uv for a healthy venv. Which of
//! them count as damage depends on the profile, and is decided by `Findings`.

mod arrivals;
mod bundled;
mod bytecode;
mod dead_paths;
mod file_state;
mod files;
mod inner_strays;
mod marshal;
mod modules;
mod options;
mod programs;
mod run;
mod stamps;
mod strays;

pub use arrivals::Arrivals;
pub use dead_paths::DeadPath;
pub use files::{FileFault, find_faults, hash_all};
pub use options::{AuditOptions, Depth, Trust};
pub use programs::KnownPrograms;
pub use run::{Audit, OwnedFault};
pub use stamps::{SharedStamps, Stamps};
pub use strays::{StrayFile, StrayKind};
