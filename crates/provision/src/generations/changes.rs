//! The difference between two sets of packages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use pep508_rs::PackageName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_venv::site::Site;

pub(crate) type Versions = BTreeMap<PackageName, String>;

/// One package that has come, gone or changed.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PackageChange {
    pub name: String,
    /// The version before. It is null for a package that is new.
    pub from: Option<String>,
    /// The version after. It is null for a package that is gone, and equal to `from` for another
    /// build of the same version.
    pub to: Option<String>,
}

impl fmt::Display for PackageChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match (&self.from, &self.to) {
            (Some(from), Some(to)) if from == to => write!(f, "~ {name} {to}, another build"),
            (Some(from), Some(to)) => write!(f, "~ {name} {from} -> {to}"),
            (None, Some(to)) => write!(f, "+ {name} {to}"),
            (Some(from), None) => write!(f, "- {name} {from}"),
            (None, None) => f.write_str(name),
        }
    }
}

pub(crate) fn versions_in(site: &Site) -> Versions {
    let dists = site.dists.iter();
    dists
        .map(|dist| (dist.name.clone(), dist.version.to_string()))
        .collect()
}

/// Returns the packages whose versions differ, in order of name.
pub(crate) fn version_changes(before: &Versions, after: &Versions) -> Vec<PackageChange> {
    let names: BTreeSet<&PackageName> = before.keys().chain(after.keys()).collect();
    let mut changes = Vec::new();
    for name in names {
        if before.get(name) != after.get(name) {
            changes.push(PackageChange {
                name: name.to_string(),
                from: before.get(name).cloned(),
                to: after.get(name).cloned(),
            });
        }
    }
    changes
}
