//! How a build is named: in a profile, on the command line, and in a version.

use std::str::FromStr;

use pep440_rs::Version;

use crate::builds::table::{Build, table};
use crate::values::string::string_value;

/// The build that a user asks for: `auto`, a build in the table, `nightly`, or `nightly/BUILD`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildName {
    text: String,
}

string_value!(BuildName, "\"auto\" or a build's name in quotes");

impl FromStr for BuildName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = Self { text: text.into() };
        if name.is_valid() {
            return Ok(name);
        }
        let mut known = Vec::new();
        for build in &table().builds {
            known.push(build.name.as_str());
        }
        Err(format!(
            "`{text}` is not a torch build; use auto, {}, nightly or nightly/BUILD",
            known.join(", ")
        ))
    }
}

impl BuildName {
    /// Returns the name that asks for another environment's torch.
    pub fn inherit() -> Self {
        Self {
            text: "inherit".into(),
        }
    }

    /// Returns the build that is named. `auto` and `nightly` name none, and leave it to torchup.
    pub fn build(&self) -> Option<&'static Build> {
        let name = self.text.strip_prefix("nightly/").unwrap_or(&self.text);
        table().find(name)
    }

    pub fn is_nightly(&self) -> bool {
        self.text == "nightly" || self.text.starts_with("nightly/")
    }

    pub fn is_inherited(&self) -> bool {
        self.build().is_some_and(Build::is_inherited)
    }

    /// Says whether the build brings its own version, so that the profile need not name one.
    pub fn decides_version(&self) -> bool {
        self.is_inherited() || self.is_nightly()
    }

    fn is_valid(&self) -> bool {
        if self.text == "auto" || self.text == "nightly" {
            return true;
        }
        match self.build() {
            Some(build) if self.is_nightly() => build.has_own_index(),
            Some(_) => true,
            None => false,
        }
    }
}

/// Returns the build that a version names, such as `cu126` for `2.13.0+cu126`.
pub fn local_label(version: &Version) -> Option<String> {
    let text = version.to_string();
    let (_, label) = text.split_once('+')?;
    Some(label.to_owned())
}
