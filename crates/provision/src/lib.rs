//! Brings a venv to what a profile asks for, from nothing or from any damage, and makes locks and
//! bundles.
//!
//! Three plain values carry the work. A `Spec` is what is wanted, a `State` is what is there, and
//! a `Plan` is the difference. Only `apply` changes the venv, one [`Action`] at a time, and after
//! each the disk is read again. [`Provisioner`] runs that loop. Every file comes and goes through
//! `transaction`, and each finished change is recorded in `generations`.
//! Nothing here prints: progress goes
//! to the caller as [`Event`]s.

mod address;
mod apply;
mod archive;
mod automatic;
mod blame;
mod build_isolation;
mod bundle;
mod closing;
mod download;
mod events;
mod extension;
mod fit;
mod generations;
mod in_use;
mod indexes;
mod lock;
mod lock_resolver;
mod modes;
mod network;
mod newer_cuda;
mod other_builds;
mod overlap;
mod package_rules;
mod package_set;
mod pip;
mod plan;
mod platform;
mod prefix;
mod preflight;
mod preview;
mod provisioner;
mod python;
mod recovery;
mod release;
mod request;
mod requirements;
mod retry;
mod run;
mod runner;
mod shims;
mod sources;
mod spec;
mod state;
mod step;
mod toolkit;
mod tools;
mod torch_report;
mod transaction;
mod trial;
mod uv;
mod venv_lock;
mod wheelhouse;

pub use bundle::{Bundle, Manifest, bundle};
pub use closing::{clear_history, known_venvs, record_pass};
pub use events::Event;
pub use generations::{Generation, History, PackageChange, SinceLastPass};
pub use lock::{Lock, LockSummary};
pub use lock_resolver::{ThisMachine, lock};
pub use overlap::Meanwhile;
pub use plan::{Action, PlannedAction};
pub use preview::{newest_torch, preview};
pub use provisioner::{Provisioner, Report};
pub use recovery::{Unfinished, edits_to_return_to, lock_and_recover, recover_if_free};
pub use release::fetch_release_archive;
pub use request::{Change, Goal, Request};
pub use shims::add_shims;
pub use step::{StepId, StepReport, StepStatus};
pub use torch_report::TorchReport;
pub use venv_lock::VenvLock;
