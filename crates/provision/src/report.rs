//! What provisioning tells its caller, as it goes and at the end.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use torchup_profile::Device;

pub enum Event<'a> {
    /// Another process holds the venv.
    Waiting {
        holder: &'a str,
    },
    Started {
        id: &'a str,
        reason: &'a str,
    },
    /// `done` runs from 0 to 1, where the end is known.
    Progress {
        text: &'a str,
        done: Option<f64>,
    },
    Finished(&'a StepReport),
    Damage(&'a [Damage]),
    Warning(&'a str),
    Saved(&'a std::path::Path),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "StepStatus")]
pub enum Status {
    Unchanged,
    Changed,
    Planned,
    Skipped,
    Failed,
}

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct StepReport {
    pub id: String,
    pub status: Status,
    /// Why the step has that status.
    pub reason: String,
    /// What a changed step did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    pub seconds: f64,
    /// It changed a venv that had been in use, so the reason matters as much as the result.
    #[serde(skip)]
    pub is_repair: bool,
}

/// One thing that the audit found wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
pub struct Damage {
    pub package: Option<String>,
    /// Relative to site-packages.
    pub path: String,
    pub problem: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
pub struct TorchReport {
    /// `None` for a nightly that is not installed yet, or an inherited torch that is out of sight.
    pub version: Option<String>,
    pub build: String,
    pub device: Device,
}

impl std::fmt::Display for TorchReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "torch {}({})",
            self.version
                .as_ref()
                .map(|version| format!("{version} "))
                .unwrap_or_default(),
            self.build
        )
    }
}

#[derive(Clone, Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Report {
    pub torch: Option<TorchReport>,
    pub steps: Vec<StepReport>,
    pub damage: Vec<Damage>,
    /// The folder that holds the files which this run replaced or moved aside.
    pub saved: Option<PathBuf>,
    pub warnings: Vec<String>,
}
