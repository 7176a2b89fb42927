//! The known failures: finding them in a log or a tool's output, and wording their fixes for this machine.
//!
//! It lies beneath every crate that runs a tool, so that all failures go through the same signatures.

mod explain;
mod facts;
mod finding;
mod log;
mod packages;
mod signatures;
#[cfg(test)]
mod tests;

pub use explain::{Explainer, of_step};
pub use facts::{library_path, without_folders};
pub use finding::{Diagnosis, Finding};
pub use packages::Packages;
pub use signatures::fix_of;
