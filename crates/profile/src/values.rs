//! The values of a profile. Each is checked as it is read, so that an error points at its line.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{PackageName, VersionOrUrl};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::builds;

/// Bounds the parser's recursion.
const MAX_REQUIREMENT_BYTES: usize = 2000;

/// Reads and writes a type as the string that the user typed.
macro_rules! as_string {
    ($($name:ident: $expected:literal),+ $(,)?) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Visitor;
                impl de::Visitor<'_> for Visitor {
                    type Value = $name;
                    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                        f.write_str($expected)
                    }
                    fn visit_str<E: de::Error>(self, text: &str) -> Result<$name, E> {
                        text.trim().parse().map_err(E::custom)
                    }
                }
                deserializer.deserialize_str(Visitor)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.text)
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                generator.subschema_for::<String>()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.text)
            }
        }
    )+};
}

as_string! {
    Requirement: "a requirement in quotes, such as \"numpy>=2\"",
    Name: "a package name in quotes",
    PythonRange: "a version or a range in quotes, such as \"3.12\"",
    PythonVersion: "a version in quotes, such as \"3.12\"",
    TorchVersion: "a version in quotes, such as \"2.13.0\"",
    Specifiers: "a range in quotes, such as \"<2.14\"",
    BuildName: "\"auto\" or a build's name in quotes",
    ImageName: "an image's name in quotes",
    Argument: "a string",
    VariableName: "a variable's name",
}

/// A PEP 508 requirement.
#[derive(Clone, Debug)]
pub struct Requirement {
    text: String,
    parsed: pep508_rs::Requirement,
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_REQUIREMENT_BYTES {
            return Err(format!(
                "a requirement may be {MAX_REQUIREMENT_BYTES} characters long at most"
            ));
        }
        // Either would be read as an option in the requirements file that uv is given.
        if text.starts_with('-') || text.contains(" --") {
            return Err(format!(
                "`{text}` holds a command-line option; a package cannot begin with `-`"
            ));
        }
        if text.contains(char::is_control) || text.ends_with('\\') {
            return Err(format!("{text:?} is not one line of text"));
        }
        // The parser panics on a name that ends in punctuation, such as `numpy-`.
        let names = text
            .split(['@', ';', '<', '>', '=', '!', '~', '('])
            .next()
            .unwrap_or_default();
        let mut words = names.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        if let Some(word) = words
            .find(|word| word.starts_with(char::is_alphanumeric) && word.ends_with(['-', '_', '.']))
        {
            return Err(format!(
                "`{text}` is not a valid requirement: `{word}` must end in a letter or a digit"
            ));
        }
        // It can panic too on a mistake beside a character outside ASCII. Like those, `^` fits only in a URL or in quotes.
        if let Some(foreign) = text.chars().find(|c| !c.is_ascii())
            && Self::from_str(&text.replace(|c: char| !c.is_ascii(), "^")).is_err()
        {
            return Err(format!(
                "`{text}` is not a valid requirement; check the {foreign:?} in it"
            ));
        }
        let parsed = text.parse().map_err(|error: pep508_rs::Pep508Error| {
            format!("`{text}` is not a valid requirement: {}", error.message)
        })?;
        Ok(Self {
            text: text.into(),
            parsed,
        })
    }
}

impl Requirement {
    pub fn allows(&self, version: &Version) -> bool {
        match &self.parsed.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(range)) => range.contains(version),
            _ => true,
        }
    }

    pub fn url(&self) -> Option<String> {
        match &self.parsed.version_or_url {
            Some(VersionOrUrl::Url(url)) => Some(url.to_string()),
            _ => None,
        }
    }
}

impl Deref for Requirement {
    type Target = pep508_rs::Requirement;

    fn deref(&self) -> &Self::Target {
        &self.parsed
    }
}

/// A package's name, equal to its other spellings.
#[derive(Clone, Debug)]
pub struct Name {
    text: String,
    pub normalized: PackageName,
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let normalized = text.parse().ok().filter(|_| !text.is_empty());
        Ok(Self {
            text: text.into(),
            normalized: normalized.ok_or(format!("`{text}` is not a package name"))?,
        })
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.normalized == other.normalized
    }
}

/// `3.12`, `3.12.3` or a range such as `>=3.10,<3.15`.
#[derive(Clone, Debug)]
pub struct PythonRange {
    text: String,
    range: VersionSpecifiers,
}

impl FromStr for PythonRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.starts_with(|c: char| c.is_ascii_digit());
        let range = if bare {
            format!("=={}.*", text.trim_end_matches(".*"))
        } else {
            text.to_owned()
        };
        let range: VersionSpecifiers = range.parse().ok().filter(|_| !text.is_empty()).ok_or_else(|| {
            format!("`{text}` is neither a Python version such as \"3.12\" nor a range such as \">=3.10,<3.15\"")
        })?;
        let python = Self {
            text: text.into(),
            range,
        };
        if python.minors().next().is_none() {
            return Err(format!("no Python from 3.8 on matches `{text}`"));
        }
        Ok(python)
    }
}

impl PythonRange {
    pub fn contains(&self, version: &Version) -> bool {
        self.range.contains(version)
    }

    /// Each N for which some 3.N is in the range, ascending.
    pub fn minors(&self) -> impl Iterator<Item = u64> {
        (8..40)
            .filter(|&minor| (0..60).any(|patch| self.contains(&Version::new([3, minor, patch]))))
    }

    /// The range as PEP 440 specifiers.
    pub fn specifiers(&self) -> String {
        self.range.to_string().replace(' ', "")
    }
}

/// A minor version of Python 3.
#[derive(Clone, Debug)]
pub struct PythonVersion {
    text: String,
    pub minor: u64,
}

impl FromStr for PythonVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let minor = text.strip_prefix("3.").and_then(|minor| minor.parse().ok());
        Ok(Self {
            text: text.into(),
            minor: minor.ok_or(format!("`{text}` is not a Python version such as \"3.12\""))?,
        })
    }
}

/// One release of torch, without a build label.
#[derive(Clone, Debug)]
pub struct TorchVersion {
    text: String,
    pub version: Version,
}

impl FromStr for TorchVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let version: Version = text
            .parse()
            .map_err(|_| format!("`{text}` is not one version, such as \"2.13.0\""))?;
        if version.is_local() {
            return Err(format!(
                "`{text}` names a build; give the part after `+` as `build`"
            ));
        }
        let version = match *version.release() {
            [major, minor] => version.with_release([major, minor, 0]),
            _ => version,
        };
        Ok(Self {
            text: version.to_string(),
            version,
        })
    }
}

impl TorchVersion {
    /// Whether `installed` is this release, of any build.
    pub fn matches(&self, installed: &Version) -> bool {
        installed.clone().without_local() == self.version
    }
}

#[derive(Clone, Debug)]
pub struct Specifiers {
    text: String,
    range: VersionSpecifiers,
}

impl FromStr for Specifiers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = text
            .parse()
            .map_err(|_| format!("`{text}` is not a range of versions such as \"<2.14\""))?;
        Ok(Self {
            text: text.into(),
            range,
        })
    }
}

impl Specifiers {
    /// A pre-release counts as its release: the nightly of 2.15 has the builds of 2.15.
    pub fn contains(&self, version: &Version) -> bool {
        self.range.contains(&version.only_release())
    }
}

/// `auto`, or a build that the table knows; `nightly`, or `nightly/` before a build, for its pre-releases.
#[derive(Clone, Debug)]
pub struct BuildName {
    text: String,
}

impl FromStr for BuildName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = Self { text: text.into() };
        let has_index = |build: &builds::Build| {
            !name.is_nightly() || !(build.is_inherited() || build.macos.is_some())
        };
        if !matches!(text, "auto" | "nightly") && !name.build().is_some_and(has_index) {
            let known: Vec<_> = builds::table()
                .builds
                .iter()
                .map(|build| build.name.as_str())
                .collect();
            return Err(format!(
                "`{text}` is not a torch build; use auto, {}, nightly or nightly/BUILD",
                known.join(", ")
            ));
        }
        Ok(name)
    }
}

impl BuildName {
    /// `None` for `auto` and `nightly`.
    pub fn build(&self) -> Option<&'static builds::Build> {
        builds::table().find(self.text.strip_prefix("nightly/").unwrap_or(&self.text))
    }

    pub fn is_nightly(&self) -> bool {
        self.text.split('/').next() == Some("nightly")
    }

    pub fn is_inherited(&self) -> bool {
        self.build().is_some_and(builds::Build::is_inherited)
    }

    pub fn inherit() -> Self {
        Self {
            text: "inherit".into(),
        }
    }
}

/// A container image: a name in a registry, or the path of an Apptainer image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageName {
    text: String,
}

impl FromStr for ImageName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if torchup_base::redact(text) != text {
            return Err("an image's name cannot hold credentials; log in with the engine".into());
        }
        Ok(Self {
            text: text.parse::<Argument>()?.text,
        })
    }
}

impl ImageName {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Text that is passed to a tool and must not be taken for an option.
#[derive(Clone, Debug)]
pub(crate) struct Argument {
    text: String,
}

impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
            return Err(format!(
                "{text:?} must be one line that is not empty and does not begin with `-`"
            ));
        }
        Ok(Self { text: text.into() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VariableName {
    text: String,
}

impl FromStr for VariableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        valid
            .then(|| Self { text: text.into() })
            .ok_or(format!("{text:?} is not the name of a variable"))
    }
}
