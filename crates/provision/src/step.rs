//! The steps that `up` reports. Each stands for one thing that must be true of a venv.

use std::fmt;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use torchup_base::{Error, ErrorKind};

/// The steps, in the order in which they run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepId {
    Container,
    Preflight,
    Uv,
    Python,
    Venv,
    Inherit,
    Files,
    Packages,
    CarryOver,
    /// It holds the extension's name as the profile spells it.
    Extension(String),
    Toolkit,
    Project,
    Freeze,
    Receipt,
}

impl StepId {
    /// Returns the id without the name of an extension.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Container => "container",
            Self::Preflight => "preflight",
            Self::Uv => "uv",
            Self::Python => "python",
            Self::Venv => "venv",
            Self::Inherit => "inherit",
            Self::Files => "files",
            Self::Packages => "packages",
            Self::CarryOver => "carry-over",
            Self::Extension(_) => "extension",
            Self::Toolkit => "toolkit",
            Self::Project => "project",
            Self::Freeze => "freeze",
            Self::Receipt => "receipt",
        }
    }

    pub fn extension_name(&self) -> Option<&str> {
        match self {
            Self::Extension(name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.extension_name() {
            Some(name) => write!(f, "{}:{name}", self.kind()),
            None => f.write_str(self.kind()),
        }
    }
}

impl Serialize for StepId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// How a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    Unchanged,
    Changed,
    Planned,
    Skipped,
    Failed,
}

/// One step of `up`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepReport {
    #[schemars(with = "String")]
    pub id: StepId,
    pub status: StepStatus,
    /// Why the step has that status.
    pub reason: String,
    /// What a changed step did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    pub seconds: f64,
    /// The step changed a venv that had been in use, and the command does not say why. So its
    /// reason is shown as well as its result.
    #[serde(skip)]
    pub is_repair: bool,
}

/// Returns the error for a tool that reported success while the disk says otherwise.
pub(crate) fn had_no_effect(reason: &str) -> Error {
    Error::new(
        ErrorKind::StepHadNoEffect,
        format!("the step ran without an error, yet {reason}"),
        "look for uv settings that redirect it (UV_* variables, uv.toml), and see the log",
    )
}
