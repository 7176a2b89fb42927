//! A profile with `extends` followed and every value checked.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use torchup_base::{is_secret_name, redact};

use crate::{
    BuildName, Cluster, Container, Device, Name, Origin, PythonRange, PythonVersion, Requirement,
    Specifiers, TorchVersion, Verification,
};

/// Serialises as a profile that extends nothing.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    #[serde(skip)]
    pub origin: Origin,
    /// The track that it is or extends.
    #[serde(skip)]
    pub track: Option<String>,
    pub python: PythonRange,
    pub python_prefer: Option<PythonVersion>,
    pub packages: Vec<Requirement>,
    pub torch: Option<Torch>,
    #[serde(rename = "extension")]
    pub extensions: Vec<Extension>,
    #[serde(skip_serializing_if = "Verification::is_default")]
    pub verify: Verification,
    #[serde(skip_serializing_if = "Container::is_default")]
    pub container: Container,
    #[serde(skip_serializing_if = "Cluster::is_default")]
    pub cluster: Cluster,
    /// For commands, checks and jobs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The files that it was read from: its own, and those that it extends.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Torch {
    /// It does not count for an inherited torch or a nightly, which need none.
    pub version: Option<TorchVersion>,
    pub build: Option<BuildName>,
    /// `None` follows the machine.
    pub device: Option<Device>,
    /// The interpreter whose torch is inherited.
    pub python: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Extension {
    pub name: Name,
    pub source: Source,
    pub env: BTreeMap<String, String>,
    /// Whether it needs nvcc. `None` leaves that to whether its source has `.cu` files.
    pub cuda: Option<bool>,
    /// The versions of torch that can build it.
    pub torch: Option<Specifiers>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Source {
    Package { package: Requirement },
    Git { git: String, rev: String },
    Path { path: PathBuf },
}

impl Profile {
    /// The name in reports: the track's, or the file's where it extends none.
    pub fn name(&self) -> String {
        match (&self.track, &self.origin) {
            (Some(track), _) | (None, Origin::Track(track)) => track.clone(),
            (None, Origin::File(path)) => path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
        }
    }

    /// Returns the name and value of its own variables and of its extensions'.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let of_extensions = self.extensions.iter().flat_map(|extension| &extension.env);
        self.env
            .iter()
            .chain(of_extensions)
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Its variables, less those that hold credentials.
    pub fn public_env(&self) -> BTreeMap<String, String> {
        let is_public =
            |(name, value): &(String, String)| !is_secret_name(name) && redact(value) == *value;
        self.env.clone().into_iter().filter(is_public).collect()
    }

    /// Those of its variables that the user has not set.
    pub fn default_env(
        &self,
        settings: &torchup_base::Settings,
    ) -> impl Iterator<Item = (&String, &String)> {
        self.env
            .iter()
            .filter(|(name, _)| settings.raw(name).is_none())
    }

    /// The profile as one TOML document, without credentials.
    pub fn to_toml(&self) -> torchup_base::Result<String> {
        let mut public = self.clone();
        public
            .extensions
            .iter_mut()
            .for_each(|extension| extension.env = extension.public_env());
        public.env = self.public_env();
        match toml::to_string(&public) {
            Ok(text) => Ok(redact(&text)),
            Err(cause) => Err(torchup_base::Error::new(
                torchup_base::ErrorKind::Io,
                format!("could not store the profile: {cause}"),
                "use paths that are UTF-8",
            )),
        }
    }
}

impl Extension {
    /// Its variables, less those that hold credentials.
    pub fn public_env(&self) -> BTreeMap<String, String> {
        self.env
            .iter()
            .filter(|(name, _)| !is_secret_name(name))
            .map(|(name, value)| (name.clone(), redact(value)))
            .collect()
    }
}

/// Without credentials.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact(&match self {
            Self::Package { package } => package.to_string(),
            Self::Git { git, rev } => format!("{git} at {rev}"),
            Self::Path { path } => path.display().to_string(),
        }))
    }
}
