//! A profile's `[container]` table. Its doc comments are also the descriptions in the JSON Schema.

use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::image::ImageName;

/// The container in which a profile's venv is built and used.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [container] table")]
pub struct Container {
    /// A name in a registry, or an Apptainer image's path.
    pub image: Option<ImageName>,
    /// Whether the container is used even without `--container`.
    pub always: Option<bool>,
    /// The engine. By default it is the first that works.
    pub engine: Option<EngineName>,
    /// More arguments for `docker run` and `podman run`.
    pub args: Option<Vec<String>>,
    /// More of the host's folders. Each is mounted at its own path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<PathBuf>,
}

impl Container {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A program that runs containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EngineName {
    Docker,
    Podman,
    Apptainer,
}

impl EngineName {
    /// The engines, in the order in which they are tried.
    pub const ALL: [Self; 3] = [Self::Docker, Self::Podman, Self::Apptainer];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Apptainer => "apptainer",
        }
    }
}

impl FromStr for EngineName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|engine| engine.as_str() == text)
            .ok_or("the engines are docker, podman and apptainer")
    }
}
