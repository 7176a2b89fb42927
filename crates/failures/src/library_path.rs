//! The variable LD_LIBRARY_PATH.

use std::env;
use std::path::{Path, PathBuf};

use torchup_base::Settings;
use torchup_base::text::shell_word;

/// The absolute folders on LD_LIBRARY_PATH, in the order in which the loader searches them.
pub struct LibraryPath {
    folders: Vec<PathBuf>,
}

impl LibraryPath {
    pub fn from_settings(settings: &Settings) -> Self {
        let folders = match settings.raw("LD_LIBRARY_PATH") {
            Some(value) => env::split_paths(value)
                .filter(|folder| folder.is_absolute())
                .collect(),
            None => Vec::new(),
        };
        Self { folders }
    }

    /// Returns the first folder that has a library of this file name.
    pub fn folder_with(&self, library: &str) -> Option<&Path> {
        self.folders
            .iter()
            .map(PathBuf::as_path)
            .find(|folder| folder.join(library).exists())
    }

    /// Returns the shell command that takes a folder off the variable.
    pub fn command_to_remove(&self, unwanted: &Path) -> String {
        let others = self.folders.iter().filter(|folder| *folder != unwanted);
        match env::join_paths(others) {
            Ok(value) if !value.is_empty() => {
                format!("export LD_LIBRARY_PATH={}", shell_word(value))
            }
            _ => "unset LD_LIBRARY_PATH".to_owned(),
        }
    }
}
