//! The container image that torchup has started itself in.
//!
//! An engine does not tell a container its image, so torchup passes it in a variable.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::Settings;

/// A digest is shown with as many digits as Docker shows.
const SHORT_DIGEST_LEN: usize = "sha256:".len() + 12;

/// A container image, and the engine that runs it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Image {
    pub engine: String,
    #[serde(rename = "image")]
    pub name: String,
    /// The digest of the image. An image that is a folder has none.
    pub digest: Option<String>,
}

impl Image {
    /// Inside the container, this variable holds the image as JSON.
    pub const VARIABLE: &str = "TORCHUP_CONTAINER";

    /// Returns the image that this process runs in, if torchup has started the container.
    pub fn current(settings: &Settings) -> Option<Self> {
        // A value that does not parse was not set by torchup.
        serde_json::from_str(settings.text(Self::VARIABLE)?).ok()
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.digest {
            Some(digest) if !self.name.ends_with(digest) => {
                let short = digest.get(..SHORT_DIGEST_LEN).unwrap_or(digest);
                write!(f, "{} ({short})", self.name)
            }
            _ => f.write_str(&self.name),
        }
    }
}
