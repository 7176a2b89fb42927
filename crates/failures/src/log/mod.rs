//! Reads a log as it comes, in bounded memory, and finds the signatures in it.
//!
//! `lines` cuts the bytes into clean lines, and `window` holds the latest of them. `search` scans
//! the window for the `triggers` of all patterns at once. `matcher` then tries each pattern where
//! its trigger stands, and gathers the `evidence`.
//!
//! Every byte of a log of gigabytes passes through `lines`, `window` and `search`, so they allocate
//! nothing for an ordinary line.

mod evidence;
mod lines;
mod matcher;
mod search;
mod triggers;
mod window;

pub(crate) use evidence::{Evidence, Hit};
pub(crate) use lines::LineSplitter;
pub(crate) use search::Search;
