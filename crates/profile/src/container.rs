//! A profile's `[container]` table.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::ImageName;
use crate::document::Document;
use crate::load::beside;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [container] table")]
pub struct Container {
    pub image: Option<ImageName>,
    /// Use it without `--container` too.
    pub always: Option<bool>,
    pub engine: Option<EngineName>,
    /// For `docker run` and `podman run`.
    pub args: Option<Vec<String>>,
    /// More of the host's folders, each at its own path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EngineName {
    Docker,
    Podman,
    Apptainer,
}

impl EngineName {
    /// In the order in which they are tried.
    pub const ALL: [Self; 3] = [Self::Docker, Self::Podman, Self::Apptainer];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Apptainer => "apptainer",
        }
    }
}

impl std::str::FromStr for EngineName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|engine| engine.as_str() == text)
            .ok_or("the engines are docker, podman and apptainer")
    }
}

impl Container {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn overlay(&mut self, document: &Document, keys: &Self) {
        let image = keys
            .image
            .as_ref()
            .map(|image| image.with_path(|path| beside(document, path)));
        self.image = image.or(self.image.take());
        self.always = keys.always.or(self.always);
        self.engine = keys.engine.or(self.engine);
        self.args = keys.args.clone().or(self.args.take());
        self.mounts
            .extend(keys.mounts.iter().map(|folder| beside(document, folder)));
    }
}

impl ImageName {
    /// The file or folder, where this is an Apptainer image on disk and not a name in a registry.
    pub fn path(&self) -> Option<&Path> {
        let text = self.as_str();
        (text.starts_with(['/', '.', '~']) || (text.ends_with(".sif") && !text.contains("://")))
            .then(|| Path::new(text))
    }

    /// With its path, if it is one, made absolute.
    pub fn with_path(&self, absolute: impl Fn(&Path) -> PathBuf) -> Self {
        self.path()
            .and_then(|path| absolute(path).to_str()?.parse().ok())
            .unwrap_or_else(|| self.clone())
    }
}
