//! What all commands' results have in common, and the object that `--json` prints.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::Error;
use torchup_verify::Verdict;

const FORMAT: u32 = 1;

/// The commands whose object always has a verdict.
const COMMANDS_WITH_VERDICT: [&str; 6] = ["up", "verify", "add", "remove", "upgrade", "rollback"];

/// The result of a command. The fields that it serialises are the keys of the command's JSON.
pub trait Report: Serialize + JsonSchema {
    /// Returns the error that stopped the work.
    fn error(&self) -> Option<&Error> {
        None
    }

    /// Says whether the work was done and its answer is no, as when a check has failed.
    fn is_negative(&self) -> bool {
        false
    }
}

// A report as `--json` prints it. Without a doc comment, its schema takes the report's description.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{R}")]
pub struct Document<'a, R> {
    /// Later releases add keys to format 1, and keep those that it has.
    format: u32,
    #[serde(flatten)]
    report: &'a R,
}

impl<'a, R: Report> Document<'a, R> {
    pub fn new(report: &'a R) -> Self {
        Self {
            format: FORMAT,
            report,
        }
    }
}

/// The result of any command that fails before it has anything else to report.
#[derive(Serialize, JsonSchema)]
pub struct ErrorReport {
    /// Only the commands that run checks have this key, and it is always `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    error: Error,
}

impl ErrorReport {
    /// `command` is the command's name as it is typed.
    pub fn new(command: &str, error: Error) -> Self {
        let verdict = if COMMANDS_WITH_VERDICT.contains(&command) {
            Some(Verdict::Failed)
        } else {
            None
        };
        Self { verdict, error }
    }
}

impl Report for ErrorReport {
    fn error(&self) -> Option<&Error> {
        Some(&self.error)
    }
}

/// The result of `torchup generate`.
#[derive(Serialize, JsonSchema)]
pub struct GenerateReport {
    /// The man page, the completions or the Dockerfile.
    pub text: String,
}

impl Report for GenerateReport {}
