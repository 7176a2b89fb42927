//! The idempotent steps that bring a venv to what a profile asks for, from nothing or from any damage.
//!
//! The disk is the truth: each step inspects it, applies the difference, and inspects it again.
//! It reports through [`Event`]s and never prints.

mod archive;
mod audit;
mod bundle;
mod download;
mod extension;
mod inherit;
mod job;
mod lock;
mod provisioner;
mod python;
mod receipt;
mod repair;
mod report;
mod site;
mod steps;
mod survey;
mod uv;
mod venv;
mod wanted;

pub use bundle::{Bundle, Manifest, bundle};
pub use inherit::can_inherit;
pub use job::Request;
pub use lock::resolve::lock;
pub use lock::{Lock, LockContents};
pub use provisioner::Provisioner;
pub use receipt::{ContainerRecord, Inherited, Receipt};
pub use report::{Damage, Event, Report, Status, StepReport, TorchReport};
pub use survey::survey;
pub use uv::cache_dir as uv_cache_dir;
pub use venv::Venv;
