//! The container image that torchup has started itself in. An engine does not tell a container its image.

use serde::{Deserialize, Serialize};

use torchup_base::Settings;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
pub struct Image {
    pub engine: String,
    #[serde(rename = "image")]
    pub name: String,
    /// `None` for a folder, which has none.
    pub digest: Option<String>,
}

impl Image {
    /// Holds it as JSON inside the container.
    pub const VARIABLE: &str = "TORCHUP_CONTAINER";

    pub fn current(settings: &Settings) -> Option<Self> {
        serde_json::from_str(settings.text(Self::VARIABLE)?).ok()
    }
}

impl std::fmt::Display for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHORT: usize = "sha256:".len() + 12;
        match self
            .digest
            .as_deref()
            .filter(|digest| !self.name.ends_with(digest))
        {
            Some(digest) => write!(
                f,
                "{} ({})",
                self.name,
                digest.get(..SHORT).unwrap_or(digest)
            ),
            None => f.write_str(&self.name),
        }
    }
}
