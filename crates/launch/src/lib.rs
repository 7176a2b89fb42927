//! The environment of a command: in a venv, or in a container.
//!
//! Depends on `torchup-profile` and `torchup-host`, and never prints.

pub mod container;
mod venv;

pub use venv::{exec, exec_shell};
