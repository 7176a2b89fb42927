//! A generation as it is stored. These fields are the format of `.torchup/history.json`.

use std::collections::BTreeMap;

use pep440_rs::Version;
use pep508_rs::PackageName;
use serde::{Deserialize, Serialize};
use torchup_profile::Edit;
use torchup_venv::Receipt;

use super::changes::{PackageChange, Versions, version_changes};

/// One state of a venv.
#[derive(Clone, Deserialize, Serialize)]
pub struct Generation {
    pub number: u32,
    /// When it was recorded, as in "2026-12-01 09:30 UTC".
    pub date: String,
    /// The command that made it. There is none for a state that torchup has found.
    pub command: Option<String>,
    /// Its checks have passed at least once.
    pub verified: bool,
    /// How it differs from the generation that it was made from.
    pub changes: Vec<PackageChange>,
    /// The generations that it descends from, the nearest first. A rollback starts a new branch.
    pub(crate) ancestors: Vec<u32>,
    #[serde(flatten)]
    pub(crate) installed: Installed,
    /// What it was built from.
    pub receipt: Receipt,
    /// Every edit that torchup had made to its profile by then, the oldest first.
    pub(crate) edits: Vec<Edit>,
}

impl Generation {
    /// Says whether torchup has found the venv like this, and not made it so.
    pub(crate) fn is_as_found(&self) -> bool {
        self.command.is_none()
    }
}

/// A Python and its packages.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Installed {
    pub(crate) python_minor: u64,
    pub(crate) packages: BTreeMap<PackageName, InstalledPackage>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct InstalledPackage {
    pub(crate) version: Version,
    /// Its line in a requirements file, if it does not come from an index.
    pub(crate) direct: Option<String>,
    /// The name of its folder in the store, which tells one build from another.
    pub(crate) key: String,
}

impl Installed {
    pub(crate) fn versions(&self) -> Versions {
        let packages = self.packages.iter();
        packages
            .map(|(name, package)| (name.clone(), package.version.to_string()))
            .collect()
    }

    /// Lists the differences from `before`. A change of Python comes first, under the name `python`.
    pub(crate) fn changes_since(&self, before: &Self) -> Vec<PackageChange> {
        let mut changes = version_changes(&before.versions(), &self.versions());
        if before.python_minor == self.python_minor {
            for (name, new) in &self.packages {
                if let Some(old) = before.packages.get(name)
                    && old.version == new.version
                    && old.key != new.key
                {
                    changes.push(PackageChange {
                        name: name.to_string(),
                        from: Some(old.version.to_string()),
                        to: Some(new.version.to_string()),
                    });
                }
            }
        } else if !before.packages.is_empty() {
            let python = PackageChange {
                name: "python".into(),
                from: Some(format!("3.{}", before.python_minor)),
                to: Some(format!("3.{}", self.python_minor)),
            };
            changes.insert(0, python);
        }
        changes
    }
}
