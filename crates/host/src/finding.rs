//! What detection finds wrong with a machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::{Error, ErrorKind, Layer};

/// Something that is wrong with the machine, and what to do about it.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "HostFinding")]
pub struct Finding {
    pub kind: ErrorKind,
    pub cause: String,
    pub fix: String,
}

impl Finding {
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Returns the error of a command that needs the GPU.
    pub fn to_error(&self) -> Error {
        let fix = format!(
            "{}. To work without the GPU: `torchup up --track cpu`",
            self.fix
        );
        Error::new(self.kind.clone(), &self.cause, fix).in_layer(Layer::Driver)
    }
}
