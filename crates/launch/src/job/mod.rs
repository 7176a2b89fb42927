//! Writes a batch script for PBS or Slurm, and submits it.

mod command;
mod directives;
mod resources;
mod scheduler;
mod script;

pub use directives::gpus_in_directives;
pub use resources::NodeRequest;
pub use scheduler::find_scheduler;
pub use script::{BatchJob, JobScript};
