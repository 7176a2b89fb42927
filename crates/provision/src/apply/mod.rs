//! Carries out one action. This is the only module that changes a venv.
//!
//! Any action may be cut off at any point. The next run sees what is left and plans again.

mod beside_base;
mod carry_over;
mod context;
mod dispatch;
mod install;
mod records;
mod stage;
mod swap;
mod venv;

pub(crate) use dispatch::{Applied, apply};
