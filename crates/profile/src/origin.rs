//! Where a profile comes from, and what the paths in it mean.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::{Settings, files};

/// Where a profile's text comes from: a built-in track, or a file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Track(String),
    File(PathBuf),
}

impl Origin {
    /// Returns the absolute form of a path that this profile holds, with its links followed.
    ///
    /// A relative path starts at the profile's own folder, or in a track at the working folder.
    pub(crate) fn resolve_path(&self, path: &Path, settings: &Settings) -> PathBuf {
        // The empty path means the folder itself, and could not be resolved without this dot.
        let mut joined = PathBuf::from(".");
        if let Self::File(file) = self
            && let Some(folder) = file.parent()
        {
            joined.push(folder);
        }
        joined.push(settings.expand_home(path));

        match joined.canonicalize() {
            Ok(canonical) => canonical,
            // The path need not exist yet. Whatever uses it reports that it is missing.
            Err(_) => files::absolute(&joined),
        }
    }

    /// Returns this origin with a file's path made absolute. Links are not followed.
    pub(crate) fn to_absolute(&self) -> Self {
        match self {
            Self::File(path) => Self::File(files::absolute(path)),
            Self::Track(_) => self.clone(),
        }
    }

    /// Returns this origin with links followed, so that two paths to one file compare as equal.
    pub(crate) fn to_canonical(&self) -> Self {
        if let Self::File(path) = self
            && let Ok(canonical) = path.canonicalize()
        {
            return Self::File(canonical);
        }
        self.clone()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Track(name) => write!(f, "track {name}"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
