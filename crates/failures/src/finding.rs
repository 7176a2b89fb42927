//! What was found, and what to do about it.

use serde::Serialize;
use torchup_base::{Error, Layer, redact};

/// All text is redacted on the way in.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: String,
    pub layer: Layer,
    pub cause: String,
    pub fix: String,
    /// The log's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
    /// Where they begin, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    pub harmless: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// The most likely cause first.
    pub findings: Vec<Finding>,
    /// Worth knowing, but no fault, or not this failure's cause.
    pub warnings: Vec<Finding>,
}

impl Diagnosis {
    pub fn add(
        &mut self,
        is_fault: bool,
        kind: &str,
        layer: Layer,
        cause: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) {
        let list = if is_fault {
            &mut self.findings
        } else {
            &mut self.warnings
        };
        list.push(Finding::new(kind, layer, cause, fix));
    }
}

impl Finding {
    pub fn new(kind: &str, layer: Layer, cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        let (cause, fix) = (redact(cause.as_ref()), redact(fix.as_ref()));
        Self {
            kind: kind.into(),
            layer,
            cause,
            fix,
            quote: None,
            line: None,
            harmless: false,
        }
    }

    /// `doing` completes "could not …".
    pub fn to_error(&self, doing: &str) -> Error {
        Error::new(
            &self.kind,
            format!("could not {doing}: {}", self.cause),
            &self.fix,
        )
        .in_layer(self.layer)
    }
}

impl From<&Error> for Finding {
    fn from(error: &Error) -> Self {
        Self::new(
            &error.kind.to_string(),
            error.layer.unwrap_or(Layer::Libraries),
            &error.message,
            &error.fix,
        )
    }
}

impl From<&torchup_host::Finding> for Finding {
    fn from(finding: &torchup_host::Finding) -> Self {
        Self::new(&finding.kind, Layer::Driver, &finding.cause, &finding.fix)
    }
}
