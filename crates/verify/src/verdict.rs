//! The outcome of a check.

use serde::Serialize;
use serde_json::{Map, Value};
use torchup_host::Layer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Warn,
    Fail,
    /// It does not apply. What is broken is never a skip.
    Skip,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub id: &'static str,
    pub status: Status,
    pub detail: String,
    pub metrics: Map<String, Value>,
    pub layer: Layer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    pub seconds: f64,
}

#[derive(Debug)]
pub(crate) struct Verdict {
    pub(crate) status: Status,
    pub(crate) detail: String,
    pub(crate) fix: Option<String>,
    /// Where the fault lies, if that is not the check's own layer.
    pub(crate) layer: Option<Layer>,
}

impl Verdict {
    fn new(status: Status, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), fix: None, layer: None }
    }

    pub(crate) fn pass(detail: impl Into<String>) -> Self {
        Self::new(Status::Pass, detail)
    }

    pub(crate) fn warn(detail: impl Into<String>) -> Self {
        Self::new(Status::Warn, detail)
    }

    pub(crate) fn skip(detail: impl Into<String>) -> Self {
        Self::new(Status::Skip, detail)
    }

    pub(crate) fn fail(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..Self::new(Status::Fail, detail) }
    }
}
