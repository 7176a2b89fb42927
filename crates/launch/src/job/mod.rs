//! Writes a batch script for PBS or Slurm, and submits it.

mod command;
mod directives;
mod scheduler;
mod script;

pub use script::{BatchJob, JobScript};
