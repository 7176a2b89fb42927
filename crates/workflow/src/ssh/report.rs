//! The result of a command that has run over SSH.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use torchup_base::Error;
use torchup_bench::compare::Comparison;

use super::facts::HostFacts;
use crate::output::Report;

/// The result of any command with `--ssh`.
#[derive(Serialize, JsonSchema)]
pub struct HostsReport {
    /// There is one for each destination, in the order of the command line.
    pub hosts: Vec<HostReport>,
    /// The files on this machine that the results were written to.
    pub files: Vec<PathBuf>,
    /// The results came back, but could not all be written here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// This is set after `bench` on several machines.
    #[serde(skip)]
    pub comparison: Option<Comparison>,
    #[serde(skip)]
    pub was_interrupted: bool,
}

/// What has happened on one machine.
#[derive(Serialize, JsonSchema)]
pub struct HostReport {
    /// The destination as it was typed.
    pub host: String,
    /// The command's exit status there. It is 3 if the machine could not be used.
    pub exit: u8,
    /// The machine's own object, or that of an error. It is null for the user's command of `run`.
    pub result: Option<Value>,
    /// The ways in which this machine differs from the others, in words.
    pub differences: Vec<String>,
    #[serde(skip)]
    pub facts: HostFacts,
}

impl HostsReport {
    /// Returns the highest of the machines' exit statuses.
    pub fn worst_exit(&self) -> u8 {
        self.hosts.iter().map(|host| host.exit).max().unwrap_or(0)
    }
}

impl Report for HostsReport {
    fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}
