//! Brings a venv to what a profile asks for, from nothing or from any damage, and makes locks and
//! bundles.
//!
//! Three plain values carry the work. A `Spec` is what is wanted, a `State` is what is there, and
//! a `Plan` is the difference. Only `apply` changes the venv, one [`Action`] at a time, and after
//! each the disk is read again. [`Provisioner`] runs that loop. Nothing here prints: progress goes
//! to the caller as [`Event`]s.

mod address;
mod apply;
mod archive;
mod bundle;
mod download;
mod events;
mod extension;
mod indexes;
mod lock;
mod lock_resolver;
mod package_set;
mod plan;
mod preflight;
mod provisioner;
mod python;
mod request;
mod requirements;
mod run;
mod runner;
mod saved;
mod sources;
mod spec;
mod state;
mod step;
mod tools;
mod torch_report;
mod uv;
mod venv_lock;
mod wheelhouse;

pub use bundle::{Bundle, Manifest, bundle};
pub use events::Event;
pub use lock::{Lock, LockSummary};
pub use lock_resolver::{ThisMachine, lock};
pub use plan::{Action, PlannedAction};
pub use provisioner::{Provisioner, Report};
pub use request::Request;
pub use step::{StepId, StepReport, StepStatus};
pub use torch_report::TorchReport;
