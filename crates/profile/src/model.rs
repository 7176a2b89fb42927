//! A profile with `extends` followed and every value validated.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use torchup_base::{Settings, redact};
use torchup_host::Host;

use crate::builds::name::BuildName;
use crate::cluster::Cluster;
use crate::container::Container;
use crate::device::Device;
use crate::origin::Origin;
use crate::values::package::{Name, Requirement};
use crate::values::python::{PythonRange, PythonVersion};
use crate::values::version::{Specifiers, TorchVersion};
use crate::variables::DeclaredVariables;
use crate::verification::Verification;

/// Everything that a user asks of an environment. It serialises as a profile that extends nothing.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    #[serde(skip)]
    pub origin: Origin,
    /// The track that it is or extends.
    #[serde(skip)]
    pub track: Option<String>,
    pub python: PythonRange,
    /// The Python to take where several fit, and to download where none does.
    pub python_prefer: Option<PythonVersion>,
    pub packages: Vec<Requirement>,
    /// The variables that are secret whatever their names suggest.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
    /// A profile without torch makes a plain venv.
    pub torch: Option<Torch>,
    #[serde(rename = "extension")]
    pub extensions: Vec<Extension>,
    #[serde(skip_serializing_if = "Verification::is_default")]
    pub verify: Verification,
    #[serde(skip_serializing_if = "Container::is_default")]
    pub container: Container,
    #[serde(skip_serializing_if = "Cluster::is_default")]
    pub cluster: Cluster,
    /// The variables for commands, checks and jobs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The files that it was read from: its own, and those that it extends.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// The secrets among these stay out of whatever is stored of the profile.
    #[serde(skip)]
    pub declared_variables: DeclaredVariables,
}

/// The torch that a profile asks for.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Torch {
    /// The release. It is ignored for an inherited torch and for a nightly, which need none.
    pub version: Option<TorchVersion>,
    pub build: Option<BuildName>,
    /// The device that trains. `None` leaves that to the machine's hardware.
    pub device: Option<Device>,
    /// The interpreter whose torch is inherited.
    pub python: Option<PathBuf>,
}

/// A package that is compiled against the environment's torch.
#[derive(Clone, Debug, Serialize)]
pub struct Extension {
    pub name: Name,
    pub source: Source,
    /// The variables for its build.
    pub env: BTreeMap<String, String>,
    /// Whether it needs nvcc. `None` leaves that to whether its source has `.cu` files.
    pub cuda: Option<bool>,
    /// The versions of torch that can build it.
    pub torch: Option<Specifiers>,
    /// These are the whole profile's, because a value in `env` can hold any of its secrets.
    #[serde(skip)]
    pub declared_variables: DeclaredVariables,
}

/// Where an extension's source code comes from.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Source {
    Package { package: Requirement },
    Git { git: String, rev: String },
    Path { path: PathBuf },
}

impl Profile {
    /// Returns the name for reports: that of its track, or of its file if it extends no track.
    pub fn name(&self) -> String {
        if let Some(track) = &self.track {
            return track.clone();
        }
        match &self.origin {
            Origin::Track(track) => track.clone(),
            Origin::File(path) => match path.file_stem() {
                Some(stem) => stem.to_string_lossy().into_owned(),
                None => String::new(),
            },
        }
    }

    /// Returns the name and value of every variable in its `env` and its extensions' `env`,
    /// including values that were inherited and then overridden.
    ///
    /// Loading a profile changes nothing global. Pass each of these to
    /// [`torchup_base::secrets::mask_variable`] to have the secrets masked in all messages and logs.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.declared_variables.iter()
    }

    /// Returns those of its variables that the user has not set. An empty value counts as set.
    pub fn default_env(&self, settings: &Settings) -> impl Iterator<Item = (&String, &String)> {
        self.env
            .iter()
            .filter(|(name, _)| settings.raw(name).is_none())
    }
}

/// In each of these methods, `override_build` is the command line's `--torch-build`.
impl Torch {
    /// Says whether the venv uses another environment's torch.
    pub fn is_inherited(&self, override_build: Option<&BuildName>) -> bool {
        self.requested_build(override_build)
            .is_some_and(BuildName::is_inherited)
    }

    /// Returns the release to install. An inherited torch and a nightly have none.
    pub fn pinned_version(&self, override_build: Option<&BuildName>) -> Option<&TorchVersion> {
        match self.requested_build(override_build) {
            Some(name) if name.decides_version() => None,
            _ => self.version.as_ref(),
        }
    }

    /// Returns the device that trains: the profile's, else the CPU if the `cpu` build was asked
    /// for, else the machine's own.
    pub fn device_on(&self, host: &Host, override_build: Option<&BuildName>) -> Device {
        if let Some(device) = self.device {
            return device;
        }
        if let Some(name) = self.requested_build(override_build)
            && let Some(build) = name.build()
            && build.device == Some(Device::Cpu)
        {
            return Device::Cpu;
        }
        Device::for_host(host)
    }

    pub(crate) fn requested_build<'a>(
        &'a self,
        override_build: Option<&'a BuildName>,
    ) -> Option<&'a BuildName> {
        override_build.or(self.build.as_ref())
    }
}

impl Source {
    pub(crate) fn to_unmasked(&self) -> String {
        match self {
            Self::Package { package } => package.to_string(),
            Self::Git { git, rev } => format!("{git} at {rev}"),
            Self::Path { path } => path.display().to_string(),
        }
    }
}

/// A source is shown without its credentials.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact(&self.to_unmasked()))
    }
}
