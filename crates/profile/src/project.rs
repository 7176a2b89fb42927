//! What a project's files say beyond a list of packages.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use serde::{Deserialize, Serialize};
use torchup_base::{Error, public_requirement};

use crate::values::package::{Name, Requirement};
use crate::values::python::PythonRange;
use crate::values::unnamed::{Package, Unnamed};

/// The part of a profile that only a project has. Receipts and locks store it, and no user writes it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Project {
    pub folder: PathBuf,
    /// The folder is a package. It is installed editable, and what it needs is in `packages`.
    pub is_package: bool,
    /// That package's name, where it is known without building it.
    pub name: Option<Name>,
    /// The Python in `.python-version`. It gives way where it cannot be had.
    pub python_pin: Option<PythonRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Requirement>,
    /// The versions in `uv.lock`. One that no longer fits gives way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locked: Vec<Requirement>,
    /// The conda packages, which are left out if the index has none of their name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub optional: Vec<Name>,
    /// The hashes that a requirements file gives, by the text of their requirement.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hashes: BTreeMap<String, Vec<String>>,
    /// The table `[tool.uv]` under which uv resolves, with absolute paths and no index of PyTorch's.
    #[serde(skip_serializing_if = "toml::Table::is_empty")]
    pub uv: toml::Table,
    /// In a lock, a hash of the settings above, which the lock no longer needs.
    pub digest: Option<String>,
    /// The packages that `uv` takes from an address or a folder, each as `NAME @ URL`.
    #[serde(skip)]
    pub addresses: Vec<Requirement>,
    /// The folders that its packages come from, directly or through one another.
    #[serde(skip)]
    pub folders: Vec<PathBuf>,
    /// The extras and groups that were chosen.
    #[serde(skip)]
    pub selected: Vec<Choice>,
    /// Those, and the ones that they include.
    #[serde(skip)]
    pub included: Vec<Choice>,
    /// Why the project cannot work on the machine that it was read for.
    #[serde(skip)]
    pub problems: Vec<Error>,
    /// What was left out or changed while the files were read.
    #[serde(skip)]
    pub notes: Vec<String>,
}

/// An extra or a dependency group.
#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    Extra(Name),
    Group(Name),
}

impl Choice {
    pub fn name(&self) -> &Name {
        match self {
            Self::Extra(name) | Self::Group(name) => name,
        }
    }

    /// Reads the `extra` or `group` of a table in uv's settings.
    pub fn from_table(table: &toml::Value) -> Option<Self> {
        if let Some(extra) = table.get("extra") {
            return Some(Self::Extra(extra.as_str()?.parse().ok()?));
        }
        Some(Self::Group(table.get("group")?.as_str()?.parse().ok()?))
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Extra(name) => write!(f, "extra {name}"),
            Self::Group(name) => write!(f, "group {name}"),
        }
    }
}

/// What `up PROJECT` was given besides the file.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Selection {
    pub extras: Vec<Name>,
    pub groups: Vec<Name>,
    /// The folder was named, and not one file in it.
    pub is_folder: bool,
}

impl Project {
    /// Says whether `[tool.uv.sources]` says where a package comes from.
    pub fn has_source(&self, name: &str) -> bool {
        self.uv
            .get("sources")
            .is_some_and(|sources| sources.get(name).is_some())
    }

    /// Says whether `[tool.uv.sources]` has a package installed editable.
    pub fn has_editable_source(&self, name: &str) -> bool {
        let Some(source) = self.uv.get("sources").and_then(|sources| sources.get(name)) else {
            return false;
        };
        // A source may be a list, with one table for each kind of machine.
        let table = source.get(0).unwrap_or(source);
        table.get("editable").and_then(toml::Value::as_bool) == Some(true)
    }

    /// Returns what `[tool.uv.extra-build-variables]` sets for a package's build.
    pub fn build_variables(&self, name: &PackageName) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        let packages = self
            .uv
            .get("extra-build-variables")
            .and_then(toml::Value::as_table);
        for (package, table) in packages.into_iter().flatten() {
            if package
                .parse::<PackageName>()
                .is_ok_and(|package| package == *name)
                && let Ok(own) = table.clone().try_into::<BTreeMap<String, String>>()
            {
                variables.extend(own);
            }
        }
        variables
    }

    /// Returns `-e FOLDER` if the project is a package.
    pub fn own_package(&self) -> Option<Unnamed> {
        match Package::parse("-e .", &self.folder) {
            Ok(Package::Unnamed(unnamed)) if self.is_package => Some(unnamed),
            _ => None,
        }
    }

    pub fn is_optional(&self, name: &PackageName) -> bool {
        self.optional
            .iter()
            .any(|optional| optional.normalized == *name)
    }

    /// Returns every text in uv's settings, any of which may be an address with a login.
    pub fn uv_strings(&self) -> Vec<String> {
        let mut strings = Vec::new();
        let mut table = toml::Value::Table(self.uv.clone());
        visit_strings(&mut table, &mut |text| strings.push(text.clone()));
        strings
    }

    /// Returns the folders of this machine that uv's settings name as an index or under `find-links`.
    pub fn local_indexes(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for key in ["find-links", "index"] {
            let Some(mut value) = self.uv.get(key).cloned() else {
                continue;
            };
            visit_strings(&mut value, &mut |text| match url::Url::parse(text) {
                Ok(url) if url.scheme() == "file" => folders.extend(url.to_file_path()),
                _ if text.starts_with('/') => folders.push(text.as_str().into()),
                _ => {}
            });
        }
        folders
    }

    /// Returns true if there were any.
    pub(crate) fn remove_credentials(&mut self) -> bool {
        let mut had_any = false;
        let mut strip = |text: &mut String| {
            let public = public_requirement(text);
            had_any |= public != *text;
            *text = public;
        };
        for (_, value) in &mut self.uv {
            visit_strings(value, &mut strip);
        }
        // These are variables for builds, which may be tokens of any shape.
        if let Some(toml::Value::Table(packages)) = self.uv.get_mut("extra-build-variables") {
            for variables in packages
                .iter_mut()
                .filter_map(|(_, value)| value.as_table_mut())
            {
                variables.retain(|name, _| !torchup_base::secrets::is_secret_name(name));
            }
        }
        for requirement in self.constraints.iter_mut().chain(&mut self.overrides) {
            let mut text = requirement.to_string();
            strip(&mut text);
            if let Ok(public) = text.parse() {
                *requirement = public;
            }
        }
        for (mut text, hashes) in std::mem::take(&mut self.hashes) {
            strip(&mut text);
            self.hashes.insert(text, hashes);
        }
        had_any
    }
}

fn visit_strings(value: &mut toml::Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        toml::Value::String(text) => visit(text),
        toml::Value::Array(values) => {
            for value in values {
                visit_strings(value, visit);
            }
        }
        toml::Value::Table(table) => {
            for (_, value) in table {
                visit_strings(value, visit);
            }
        }
        _ => {}
    }
}

/// Says whether pip could install this folder.
pub fn is_package_folder(folder: &Path) -> bool {
    folder.join("pyproject.toml").is_file() || folder.join("setup.py").is_file()
}
