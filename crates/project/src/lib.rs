//! Turns a project's own files into a profile: `pyproject.toml`, requirements files, conda's
//! `environment.yml`, and scripts with inline metadata.
//!
//! `locate` chooses the file. Each format's reader fills one `Contents`, and `assemble` lays that
//! over the machine's track. What only uv needs to understand, such as sources and overrides, is
//! passed on as its own settings.
//!
//! This crate reads files and changes nothing: an [`ProjectEditor`] works in memory. It depends on
//! `torchup-profile`, `torchup-host` and `torchup-base`.

mod assemble;
mod conda;
mod contents;
mod editor;
mod file;
mod locate;
mod pyproject;
mod reader;
mod replacement;
mod requirements;
mod script;
#[cfg(test)]
mod tests;

pub use editor::ProjectEditor;
pub use locate::{Kind, ProjectFile, has_project};
pub use reader::Reader;
