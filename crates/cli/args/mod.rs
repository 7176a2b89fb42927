//! The command line, and its conversion to the options of each workflow.
//!
//! The doc comments on commands and arguments are the text of `--help`.

mod bench;
mod change;
pub(crate) mod command;
mod doctor;
mod env;
pub(crate) mod help;
mod job;
mod parse;
mod run;
pub(crate) mod ssh;
#[cfg(test)]
mod tests;
mod up;
mod verify;
