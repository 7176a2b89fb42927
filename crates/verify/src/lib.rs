//! Runs probes in an environment and judges what they measure.
//!
//! A probe is a Python file that measures. A judge is a pure function that turns measurements into a verdict.
//! Depends on `torchup-profile` and `torchup-host`, and never prints.

mod checks;
mod judge;
mod probe;
mod runner;
mod subject;
mod verdict;

pub use checks::ids;
pub use runner::run;
pub use subject::Subject;
pub use verdict::{Check, Status};
