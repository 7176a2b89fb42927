//! The result of a command that changes a venv.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::Error;
use torchup_host::Image;
use torchup_profile::{Origin, Profile};
use torchup_verify::{Check, Summary, Verdict};

use crate::checks::Regression;
use crate::output::Report;

/// The result of `torchup up`, `add`, `remove`, `upgrade` or `rollback`. After an error, it holds
/// what had been done until then.
#[derive(Serialize, JsonSchema)]
pub struct UpReport {
    /// The track that the profile is or extends, or else the name of its file.
    pub track: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectReport>,
    pub venv: PathBuf,
    pub dry_run: bool,
    /// The image that the venv is built in.
    pub container: Option<Image>,
    #[serde(flatten)]
    pub provision: torchup_provision::Report,
    pub checks: Vec<Check>,
    /// After a failed check, what has changed since the checks last passed, if anything has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_last_pass: Option<Regression>,
    /// The file with the output of every tool, if any was run.
    pub log: Option<PathBuf>,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    #[serde(skip)]
    pub ending: UpEnding,
    /// `--check` makes work to do a negative answer.
    #[serde(skip)]
    pub(crate) fails_if_planned: bool,
}

/// What was read of the project that the command line names, or that the venv was built from.
#[derive(Serialize, JsonSchema)]
pub struct ProjectReport {
    pub file: PathBuf,
    /// The extras and groups that count, each as in "extra gpu" or "group dev".
    pub selected: Vec<String>,
}

impl ProjectReport {
    pub(crate) fn new(profile: &Profile) -> Option<Self> {
        let (Origin::File(file), Some(_)) = (&profile.origin, &profile.selection) else {
            return None;
        };
        let selected = profile
            .project
            .as_ref()
            .map(|project| project.selected.iter().map(ToString::to_string).collect());
        Some(Self {
            file: file.clone(),
            selected: selected.unwrap_or_default(),
        })
    }
}

impl Report for UpReport {
    fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    fn is_negative(&self) -> bool {
        let has_work = matches!(self.ending, UpEnding::Planned { steps } if steps > 0);
        self.verdict == Verdict::Failed || (self.fails_if_planned && has_work)
    }
}

/// How far `up` got, with what the user is to be told about it.
pub enum UpEnding {
    /// An error stopped the work.
    Stopped,
    /// It was a dry run, which found this many steps to do.
    Planned {
        steps: usize,
    },
    /// The venv was built, and `--no-verify` left the checks out.
    Unverified {
        verify_command: String,
        next: NextSteps,
    },
    ChecksFailed {
        summary: Summary,
    },
    ChecksPassed {
        summary: Summary,
        next: NextSteps,
    },
}

impl UpEnding {
    pub(super) fn verdict(&self) -> Verdict {
        match self {
            Self::Stopped => Verdict::Failed,
            Self::Planned { .. } | Self::Unverified { .. } => Verdict::NotProven,
            Self::ChecksFailed { summary } | Self::ChecksPassed { summary, .. } => summary.verdict,
        }
    }
}

/// How to go on with a finished venv.
pub struct NextSteps {
    /// On a login node, this is the command that writes a job, since only a job can check a GPU.
    pub job_command: Option<String>,
    pub activation: Activation,
}

pub enum Activation {
    /// The venv works only in its container, which this command enters.
    Command(String),
    /// The user's shell has to source this script.
    Script(PathBuf),
}
