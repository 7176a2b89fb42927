//! What was found, and what to do about it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::{Error, ErrorKind, Layer, redact};

/// One thing that is wrong, with its cause and its fix. Credentials in its text are masked.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Finding {
    pub kind: ErrorKind,
    pub layer: Layer,
    pub cause: String,
    pub fix: String,
    /// These are the log's own words, if the finding comes from a log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
    /// The quote begins on this line of the log. The first line is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The message looks like a failure, but does no harm.
    pub harmless: bool,
}

impl Finding {
    pub fn new(
        kind: ErrorKind,
        layer: Layer,
        cause: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self {
            kind,
            layer,
            cause: redact(cause.as_ref()),
            fix: redact(fix.as_ref()),
            quote: None,
            line: None,
            harmless: false,
        }
    }

    /// Returns the error of an action that failed for this reason. `action` completes the words
    /// "could not …".
    pub fn to_error(&self, action: &str) -> Error {
        let message = format!("could not {action}: {}", self.cause);
        Error::new(self.kind.clone(), message, &self.fix).in_layer(self.layer)
    }
}

impl From<&Error> for Finding {
    fn from(error: &Error) -> Self {
        let layer = error.layer.unwrap_or(Layer::Libraries);
        Self::new(error.kind.clone(), layer, &error.message, &error.fix)
    }
}

impl From<&torchup_host::Finding> for Finding {
    fn from(finding: &torchup_host::Finding) -> Self {
        let kind = finding.kind.clone();
        Self::new(kind, Layer::Driver, &finding.cause, &finding.fix)
    }
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The finding keeps training from working.
    Fault,
    /// The finding is only worth knowing.
    Warning,
}

impl Severity {
    /// Returns `Fault` if the condition holds, and `Warning` if not.
    pub fn fault_if(condition: bool) -> Self {
        if condition {
            Self::Fault
        } else {
            Self::Warning
        }
    }
}

/// All that was found in a log or an environment.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Diagnosis {
    /// These are the faults. The most likely cause comes first.
    pub findings: Vec<Finding>,
    /// These are worth knowing, but they are not faults, or not the cause of this failure.
    pub warnings: Vec<Finding>,
}

impl Diagnosis {
    pub fn add_fault(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn add_warning(&mut self, finding: Finding) {
        self.warnings.push(finding);
    }

    /// Adds a finding that is a fault in some circumstances and a warning in others.
    pub fn add(&mut self, severity: Severity, finding: Finding) {
        match severity {
            Severity::Fault => self.add_fault(finding),
            Severity::Warning => self.add_warning(finding),
        }
    }
}
