//! The one error type: a kind for scripts, a cause and a next step for people.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ErrorKind, redact};

pub type Result<T> = std::result::Result<T, Error>;

/// The four things that must work for training, from the bottom up.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    Driver,
    TorchBuild,
    Libraries,
    TrainingStep,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Driver => "driver",
            Self::TorchBuild => "torch build",
            Self::Libraries => "libraries",
            Self::TrainingStep => "training step",
        })
    }
}

/// All text is redacted on the way in, so an error is safe to print or store.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Details {
    pub kind: ErrorKind,
    pub message: String,
    pub fix: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
    /// The lines of a tool's output, or of the user's file, that show the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excerpt: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<PathBuf>,
    /// The parts of an error that reports several things at once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Error>,
    /// An argument or an input file is at fault, not the machine.
    #[serde(skip)]
    pub is_bad_input: bool,
}

impl Error {
    pub fn new(kind: impl Into<ErrorKind>, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self(Box::new(Details {
            kind: kind.into(),
            message: redact(message.as_ref()),
            fix: redact(fix.as_ref()),
            layer: None,
            excerpt: Vec::new(),
            log: None,
            problems: Vec::new(),
            is_bad_input: false,
        }))
    }

    pub fn bad_input(
        kind: impl Into<ErrorKind>,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        let mut error = Self::new(kind, message, fix);
        error.0.is_bad_input = true;
        error
    }

    /// A failed file operation; `action` completes "could not …".
    pub fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let (kind, fix) = match cause.kind() {
            StorageFull | QuotaExceeded => (
                "disk-full",
                "free some space there, then run the command again",
            ),
            PermissionDenied | ReadOnlyFilesystem => (
                "no-write-access",
                "correct its owner or permissions, or choose another place",
            ),
            _ => ("io", "check that path, then run the command again"),
        };
        Self::new(
            kind,
            format!("could not {action} {}: {cause}", path.display()),
            fix,
        )
    }

    /// Joins problems into one error that has the first one's kind. `None` if there are none.
    pub fn all(mut problems: Vec<Self>) -> Option<Self> {
        if problems.len() < 2 {
            return problems.pop();
        }
        let joined =
            |part: fn(&Self) -> &str| problems.iter().map(part).collect::<Vec<_>>().join("\n");
        let mut error = Self::new(
            &problems[0].kind,
            joined(|e| &e.message),
            joined(|e| &e.fix),
        );
        error.0.layer = problems[0].layer;
        error.0.problems = problems;
        Some(error)
    }

    pub fn in_layer(mut self, layer: Layer) -> Self {
        self.0.layer.get_or_insert(layer);
        self
    }

    pub fn with_excerpt(mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.0.excerpt = lines
            .into_iter()
            .map(|line| redact(line.as_ref()))
            .collect();
        self
    }

    pub fn with_log(mut self, log: Option<PathBuf>) -> Self {
        self.0.log = log;
        self
    }
}

impl Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Attaches what was being done, and to which path.
pub trait IoContext<T> {
    fn or_could_not(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn or_could_not(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, &cause))
    }
}
