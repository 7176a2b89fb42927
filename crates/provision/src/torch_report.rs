//! The torch that a venv or a lock has, in short.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_profile::Device;

/// The torch that is installed, or will be.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct TorchReport {
    /// It is unknown for a nightly that is not installed yet, and for an inherited torch that is
    /// out of sight.
    pub version: Option<String>,
    pub build: String,
    pub device: Device,
}

impl fmt::Display for TorchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Some(version) => write!(f, "torch {version} ({})", self.build),
            None => write!(f, "torch ({})", self.build),
        }
    }
}
