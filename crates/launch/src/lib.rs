//! The environment of a command: in a venv, a container or a batch job.
//!
//! It never prints.

pub mod container;
pub mod job;
mod relay;
mod venv;
mod watch;

pub use venv::{exec_shell, run};
pub use watch::Ended;
