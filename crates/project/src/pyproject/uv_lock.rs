//! Takes the versions and commits from a `uv.lock`.

use std::collections::BTreeMap;

use pep440_rs::Version;
use pep508_rs::{MarkerTree, PackageName};
use serde::Deserialize;
use torchup_base::Result;
use torchup_profile::Requirement;
use url::Url;

use crate::file::File;

/// A lock lists the files of every platform, and so is far larger than other inputs.
pub(super) const MAX_BYTES: u64 = 32 << 20;

#[derive(Default, Deserialize)]
pub(super) struct UvLock {
    #[serde(default)]
    package: Vec<LockedPackage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LockedPackage {
    name: PackageName,
    version: Option<Version>,
    #[serde(default)]
    source: Source,
    /// The lock has several versions of the package, and this one is for these platforms.
    #[serde(default)]
    resolution_markers: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Source {
    registry: Option<String>,
    git: Option<String>,
}

impl UvLock {
    pub(super) fn parse(mut file: File) -> Result<Self> {
        // Nine tenths of a lock are its wheels, one on each line. Every run reads the lock, so
        // these are emptied, which keeps the numbers of the other lines.
        let lines = file.text.lines();
        let kept: Vec<&str> = lines
            .map(|line| {
                if line.starts_with("    { ") && line.ends_with(" },") {
                    ""
                } else {
                    line
                }
            })
            .collect();
        file.text = kept.join("\n");
        file.parse_toml()
    }

    /// Returns a pin for each package that comes from an index, without the label of any build.
    pub(super) fn pins(&self) -> Vec<Requirement> {
        let mut versions: BTreeMap<&PackageName, BTreeMap<Version, MarkerTree>> = BTreeMap::new();
        for package in &self.package {
            if let Some(version) = &package.version
                && package.source.registry.is_some()
            {
                let of_package = versions.entry(&package.name).or_default();
                let marker = of_package
                    .entry(version.clone().without_local())
                    .or_insert(MarkerTree::FALSE);
                marker.or(package.marker());
            }
        }

        let mut pins = Vec::new();
        for (name, of_package) in versions {
            for (version, marker) in &of_package {
                // Where markers do not tell two versions apart, an extra does, and uv chooses anew.
                let is_ambiguous = of_package
                    .iter()
                    .any(|(other, theirs)| other != version && !theirs.is_disjoint(marker));
                let Ok(pin) = format!("{name}=={version}").parse::<Requirement>() else {
                    continue;
                };
                if of_package.len() == 1 {
                    pins.push(pin);
                } else if !is_ambiguous {
                    pins.push(pin.and_marker(marker));
                }
            }
        }
        pins
    }

    /// Returns the commit at which a package was locked, if that was from this repository and
    /// this branch, tag or revision.
    pub(super) fn commit_of(
        &self,
        name: &PackageName,
        repository: &str,
        reference: Option<&str>,
    ) -> Option<String> {
        let package = self.package.iter().find(|package| package.name == *name)?;
        let url = Url::parse(package.source.git.as_ref()?).ok()?;
        let locked_reference = url
            .query_pairs()
            .find(|(key, _)| key != "subdirectory")
            .map(|(_, value)| value);
        let is_same = Url::parse(repository)
            .is_ok_and(|asked| asked.host() == url.host() && asked.path() == url.path());
        if !is_same || locked_reference.as_deref() != reference {
            return None;
        }
        url.fragment().map(str::to_owned)
    }
}

impl LockedPackage {
    fn marker(&self) -> MarkerTree {
        if self.resolution_markers.is_empty() {
            return MarkerTree::TRUE;
        }
        let mut any = MarkerTree::FALSE;
        for text in &self.resolution_markers {
            match format!("package; {text}").parse::<Requirement>() {
                Ok(parsed) if !text.contains("extra") => any.or(parsed.marker.clone()),
                _ => return MarkerTree::TRUE,
            }
        }
        any
    }
}
