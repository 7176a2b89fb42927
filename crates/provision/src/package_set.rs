//! Lists of packages to install, as a plan holds them and as uv is given them.

use std::fmt;

use pep440_rs::Version;
use pep508_rs::PackageName;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use torchup_base::{Settings, redact};
use torchup_profile::builds::Index;

/// A requirement or an address. Any credentials in it are masked when it is shown.
#[derive(Clone, PartialEq, Eq, JsonSchema)]
pub(crate) struct Masked(String);

impl Masked {
    pub(crate) fn new(text: impl ToString) -> Self {
        Self(text.to_string())
    }

    /// Returns the text with its credentials, for the tool that needs them.
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Masked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact(&self.0))
    }
}

impl fmt::Debug for Masked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        redact(&self.0).fmt(f)
    }
}

impl Serialize for Masked {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The packages of one resolution.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub(crate) struct PackageSet {
    /// The requirements to take from the usual indexes or the wheelhouse.
    pub(crate) requirements: Vec<Masked>,
    /// The requirements to take from one of PyTorch's own indexes.
    pub(crate) from_torch_index: Option<FromTorchIndex>,
    /// The packages to take from the lock. There are then no requirements.
    #[schemars(with = "Vec<String>")]
    pub(crate) locked: Vec<PackageName>,
    /// The packages to leave out, whoever requires them.
    #[schemars(with = "Vec<String>")]
    pub(crate) excludes: Vec<PackageName>,
}

impl PackageSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.requirements.is_empty() && self.from_torch_index.is_none() && self.locked.is_empty()
    }
}

/// Requirements that one of PyTorch's indexes must supply.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct FromTorchIndex {
    #[serde(flatten)]
    pub(crate) index: TorchIndex,
    pub(crate) packages: Vec<NamedRequirement>,
}

/// The index of one build of torch.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct TorchIndex {
    pub(crate) url: Masked,
    pub(crate) nightly: bool,
}

impl TorchIndex {
    pub(crate) fn new(index: Index, settings: &Settings) -> Self {
        Self {
            url: Masked::new(index.url(settings)),
            nightly: index.is_nightly,
        }
    }
}

/// A requirement, with the package that it is of.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct NamedRequirement {
    #[schemars(with = "String")]
    pub(crate) name: PackageName,
    pub(crate) requirement: Masked,
}

/// One exact release of a package, and where to get it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct PinnedPackage {
    #[schemars(with = "String")]
    pub(crate) name: PackageName,
    #[schemars(with = "String")]
    pub(crate) version: Version,
    /// Its line in a requirements file.
    pub(crate) requirement: Masked,
    pub(crate) torch_index: Option<TorchIndex>,
}

impl fmt::Display for PinnedPackage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

/// Returns the name with which a requirement begins.
pub(crate) fn name_in(requirement: &str) -> Option<PackageName> {
    let mut words = requirement.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    words.next().filter(|word| !word.is_empty())?.parse().ok()
}
