//! Reads a log as it comes, in bounded memory, and finds the signatures in it.

mod lines;
mod search;
mod window;

pub(crate) use lines::Lines;
pub(crate) use search::{Hit, Search};
