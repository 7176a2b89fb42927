//! The environment of a command: in a venv, or in a container.
//!
//! Depends on `torchup-profile` and `torchup-host`, and never prints.

pub mod container;
mod relay;
mod venv;
mod watch;

pub use venv::{exec_shell, run};
pub use watch::Ended;
