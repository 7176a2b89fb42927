//! The outcome of a check.

use serde_json::{Map, Value};
use torchup_base::Layer;

use crate::status::Status;

#[derive(Debug)]
pub(crate) struct Judgement {
    pub(crate) status: Status,
    pub(crate) detail: String,
    pub(crate) fix: Option<String>,
    /// Where the fault lies, if that is not the check's own layer.
    pub(crate) layer: Option<Layer>,
    /// What the judge knows beyond the probe's measurements.
    pub(crate) metrics: Map<String, Value>,
}

impl Judgement {
    fn new(status: Status, detail: impl Into<String>) -> Self {
        Self {
            status,
            detail: detail.into(),
            fix: None,
            layer: None,
            metrics: Map::new(),
        }
    }

    pub(crate) fn note(&mut self, text: &str) {
        self.detail += &format!("; {text}");
    }

    /// A note that turns a pass into a warning.
    pub(crate) fn caution(&mut self, text: &str) {
        self.note(text);
        if self.status == Status::Pass {
            self.status = Status::Warn;
        }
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
        Self {
            fix: Some(fix.into()),
            ..Self::new(Status::Fail, detail)
        }
    }
}
