//! Runs probes in an environment and judges what they measure.
//!
//! A probe is a program that measures. A judge is a pure function that turns measurements into a verdict.
//! It never prints.

mod checks;
mod command;
mod distributed;

mod gate;
mod history;
mod judge;
mod ledger;
mod native;
mod notebook;
mod options;
mod probe;
mod runner;
mod subject;
mod telemetry;
mod transcript;
mod verdict;

pub use distributed::{Guest, help_rank_0, visible_gpus};
pub use history::last_results;
pub use notebook::Notebook;
pub use options::{Options, TrainOptions};
pub use runner::{Event, run};
pub use subject::Subject;
pub use verdict::{Check, Status};
