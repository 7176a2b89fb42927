//! Runs probes in an environment and judges what they measure.
//!
//! A probe is a program that measures. A judge is a pure function that turns measurements into a verdict.
//! It never prints.

mod check;
mod checks;
mod clock;
mod command;
mod distributed;
mod registry;
mod status;
mod summary;

mod gate;
mod history;
mod judge;
mod judgement;
mod ledger;
mod native;
mod notebook;
mod options;
mod probe;
mod runner;
mod target;
mod telemetry;
mod transcript;

pub use check::{Check, FixKind};
pub use distributed::{ProbeRunner, run_as_worker_rank, visible_gpus};
pub use history::{StoredResult, last_results};
pub use notebook::Notebook;
pub use options::{Options, TrainOptions};
pub use registry::{CheckId, builtin_check_ids};
pub use runner::{Event, run};
pub use status::Status;
pub use summary::{Summary, TrainingProof, Verdict};
pub use target::VerifyTarget;
