//! From a log or an environment to a cause and a fix.
//!
//! Depends on `torchup-profile` and `torchup-host`, and never prints. The crates that run tools depend on this one,
//! so that every failure goes through the same signatures.

pub mod doctor;
mod explain;
mod facts;
mod finding;
mod log;
mod packages;
mod signatures;
#[cfg(test)]
mod tests;

pub use explain::{Explainer, of_step};
pub use finding::{Diagnosis, Finding};
