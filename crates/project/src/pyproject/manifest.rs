//! The keys of `pyproject.toml` that torchup reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Table, Value};
use torchup_profile::{Name, PythonRange};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Manifest {
    pub(crate) project: Option<ProjectTable>,
    pub(crate) build_system: Option<Table>,
    /// Each value is a requirement, or a table with `include-group`.
    pub(crate) dependency_groups: BTreeMap<String, Vec<Spanned<Value>>>,
    pub(crate) tool: Tool,
    /// A script has these two at the top.
    dependencies: Vec<Spanned<String>>,
    requires_python: Option<PythonRange>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct ProjectTable {
    pub(crate) name: Option<Name>,
    pub(crate) requires_python: Option<PythonRange>,
    pub(crate) dependencies: Vec<Spanned<String>>,
    pub(crate) optional_dependencies: BTreeMap<String, Vec<Spanned<String>>>,
    pub(crate) dynamic: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Tool {
    pub(crate) uv: Table,
    pub(crate) setuptools: Table,
    pub(crate) poetry: Table,
    pub(crate) torchup: Option<Table>,
}

impl Manifest {
    /// Moves a script's keys to where a project has them.
    pub(crate) fn into_script(mut self) -> Self {
        self.project = Some(ProjectTable {
            dependencies: std::mem::take(&mut self.dependencies),
            requires_python: self.requires_python.take(),
            ..ProjectTable::default()
        });
        self
    }

    pub(crate) fn is_dynamic(&self, key: &str) -> bool {
        self.project
            .as_ref()
            .is_some_and(|project| project.dynamic.iter().any(|other| other == key))
    }
}

/// Returns the value whose key is this name in any of its spellings.
pub(super) fn lookup<'a, T>(map: &'a BTreeMap<String, T>, name: &Name) -> Option<&'a T> {
    let mut entries = map.iter();
    let (_, value) = entries.find(|(key, _)| key.parse::<Name>().is_ok_and(|key| key == *name))?;
    Some(value)
}

/// Returns a list's values. A single value counts as a list of one, as it does in uv's sources.
pub(super) fn list(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(values)) => values,
        Some(value) => std::slice::from_ref(value),
        None => &[],
    }
}

pub(super) fn text<'a>(table: &'a Value, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str()
}
