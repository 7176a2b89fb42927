//! Everything that reaches the screen. Results go to stdout; progress and errors go to stderr.
//!
//! [`screen::Ui`] writes lines. The other modules lay out events and reports with it.

mod activity;
pub(crate) mod checks;
pub(crate) mod comparison;
pub(crate) mod error;
pub(crate) mod findings;
mod gpus;
pub(crate) mod history;
mod host_output;
pub(crate) mod hosts;
pub(crate) mod progress;
pub(crate) mod results;
pub(crate) mod screen;
pub(crate) mod speeds;
pub(crate) mod steps;
mod stream;
mod text;
