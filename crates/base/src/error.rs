//! The one error type: a kind for scripts, a cause and a next step for people.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error_kind::ErrorKind;
use crate::secrets::redact;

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

/// A failure, with its cause and what to do next. Credentials in its text are masked when it is
/// made, so it is safe to print or store.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Error(Box<Details>);

/// What an error says.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "ErrorDetails")]
pub struct Details {
    pub kind: ErrorKind,
    /// What went wrong.
    pub message: String,
    /// What the user should do next.
    pub fix: String,
    /// The layer that is at fault, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
    /// The lines of a tool's output, or of the user's file, that show the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excerpt: Vec<String>,
    /// The log that holds the whole output of the tools.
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
    /// Makes an error. `message` says what went wrong, and `fix` what to do about it.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self(Box::new(Details {
            kind,
            message: redact(message.as_ref()),
            fix: redact(fix.as_ref()),
            layer: None,
            excerpt: Vec::new(),
            log: None,
            problems: Vec::new(),
            is_bad_input: false,
        }))
    }

    /// Makes an error for which an argument or an input file is at fault.
    pub fn bad_input(kind: ErrorKind, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        let mut error = Self::new(kind, message, fix);
        error.0.is_bad_input = true;
        error
    }

    /// Makes the error of a failed file operation. `action` completes "could not …".
    pub fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        let message = format!("could not {action} {}: {cause}", path.display());
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::new(
                ErrorKind::DiskFull,
                message,
                "free some space there, then run the command again",
            ),
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Self::new(
                ErrorKind::NoWriteAccess,
                message,
                "correct its owner or permissions, or choose another place",
            ),
            _ => Self::new(
                ErrorKind::Io,
                message,
                "check that path, then run the command again",
            ),
        }
    }

    /// Joins problems into one error that has the first one's kind and layer. Returns `None` if
    /// there are no problems.
    pub fn all(mut problems: Vec<Self>) -> Option<Self> {
        if problems.len() < 2 {
            return problems.pop();
        }
        let messages: Vec<&str> = problems.iter().map(|one| one.message.as_str()).collect();
        let fixes: Vec<&str> = problems.iter().map(|one| one.fix.as_str()).collect();
        let first = &problems[0];
        let mut error = Self::new(first.kind.clone(), messages.join("\n"), fixes.join("\n"));
        error.0.layer = first.layer;
        error.0.problems = problems;
        Some(error)
    }

    /// Sets the layer, unless code that was closer to the cause has set one.
    pub fn in_layer(mut self, layer: Layer) -> Self {
        if self.0.layer.is_none() {
            self.0.layer = Some(layer);
        }
        self
    }

    /// Sets the lines that show the cause.
    pub fn with_excerpt(mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.0.excerpt = lines
            .into_iter()
            .map(|line| redact(line.as_ref()))
            .collect();
        self
    }

    /// Sets the path of the log, which `Log::path` gives.
    pub fn with_log(mut self, log: Option<PathBuf>) -> Self {
        self.0.log = log;
        self
    }

    /// Replaces the fix, for a caller that knows more of the cause.
    pub fn with_fix(mut self, fix: impl AsRef<str>) -> Self {
        self.0.fix = redact(fix.as_ref());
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

/// Turns an I/O error into an [`Error`] that says what was being done, and to which path.
pub trait IoContext<T> {
    /// `action` completes "could not …", as "read" does.
    fn or_could_not(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn or_could_not(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, &cause))
    }
}
