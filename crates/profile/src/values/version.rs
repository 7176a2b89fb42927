//! Versions of torch, and ranges of them.

use std::str::FromStr;

use pep440_rs::{Version, VersionSpecifiers};

use crate::values::string::string_value;

/// One release of torch, without a build label. `2.13` is read as `2.13.0`.
#[derive(Clone, Debug)]
pub struct TorchVersion {
    text: String,
    pub version: Version,
}

string_value!(TorchVersion, "a version in quotes, such as \"2.13.0\"");

impl FromStr for TorchVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Ok(version) = Version::from_str(text) else {
            return Err(format!("`{text}` is not one version, such as \"2.13.0\""));
        };
        if version.is_local() {
            return Err(format!(
                "`{text}` names a build; give the part after `+` as `build`"
            ));
        }
        Ok(Self::new(version))
    }
}

impl TorchVersion {
    /// Returns the release that a version belongs to, such as 2.13.0 for `2.13.0.dev1+cu130`.
    pub fn from_release(version: &Version) -> Self {
        Self::new(version.only_release())
    }

    pub(crate) fn new(mut version: Version) -> Self {
        if let [major, minor] = *version.release() {
            version = version.with_release([major, minor, 0]);
        }
        Self {
            text: version.to_string(),
            version,
        }
    }

    /// Says whether `installed` is this release, of any build.
    pub fn matches(&self, installed: &Version) -> bool {
        installed.clone().without_local() == self.version
    }
}

/// A range of torch's releases, such as `<2.14`.
#[derive(Clone, Debug)]
pub struct Specifiers {
    text: String,
    range: VersionSpecifiers,
}

string_value!(Specifiers, "a range in quotes, such as \"<2.14\"");

impl FromStr for Specifiers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Ok(range) = text.parse() else {
            return Err(format!(
                "`{text}` is not a range of versions such as \"<2.14\""
            ));
        };
        Ok(Self {
            text: text.into(),
            range,
        })
    }
}

impl Specifiers {
    /// Says whether a version is in the range. A pre-release counts as its release, because the
    /// nightly of 2.15 has the builds of 2.15.
    pub fn contains(&self, version: &Version) -> bool {
        self.range.contains(&version.only_release())
    }
}

/// What a profile says of torch's version.
#[derive(Clone, Debug)]
pub(crate) struct VersionOrRange {
    text: String,
    pub(crate) version: Option<TorchVersion>,
    pub(crate) range: Option<Specifiers>,
}

string_value!(
    VersionOrRange,
    "a version or a range in quotes, such as \"2.13.0\" or \">=2.9\""
);

impl FromStr for VersionOrRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut value = Self {
            text: text.into(),
            version: None,
            range: None,
        };
        if text.starts_with(['<', '>', '=', '!', '~']) {
            value.range = Some(text.parse()?);
        } else if text.ends_with(".*") {
            value.range = Some(format!("=={text}").parse()?);
        } else {
            value.version = Some(text.parse()?);
        }
        Ok(value)
    }
}
