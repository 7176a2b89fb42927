//! Starts a command where it belongs: in a venv, in a container, in a batch job or over SSH.
//!
//! The caller decides which of those it is. This crate prints nothing of its own.

mod capture;
pub mod container;
mod finished;
pub mod job;
mod node_launcher;
mod relay;
pub mod ssh;
mod supervise;
mod suspension;
mod tail;
mod terminal;
mod venv;

pub use finished::FinishedCommand;
pub use node_launcher::{join_other_nodes, ranks_in_command};
pub use venv::VenvLauncher;
