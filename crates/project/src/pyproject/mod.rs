//! Reads `pyproject.toml` and a script's inline metadata, which share most of their keys.

mod build_options;
mod dependencies;
mod folders;
mod manifest;
mod read;
mod settings;
mod uv_lock;
mod workspace;

pub(crate) use build_options::BuildOption;
pub(crate) use manifest::Manifest;
pub(crate) use read::{Pyproject, editable_folder};
