//! Proves that a file is a package's own copy, which can be replaced without saving it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use torchup_base::digest::{self, Digest};
use torchup_venv::Snapshot;
use torchup_venv::site::record::{self, Entry};

use crate::prefix;

/// For each file that a RECORD lists, the hashes that it may have.
#[derive(Default)]
pub(super) struct Owners(HashMap<PathBuf, Vec<Digest>>);

impl Owners {
    /// Takes the packages of every Python in the venv, because they all share `bin`.
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        let mut owners = Self::default();
        for (_, entries) in snapshot.audit.entries(&snapshot.site) {
            owners.add(&snapshot.site.path, entries);
        }
        for (_, site) in &snapshot.other_sites {
            for dist in &site.dists {
                owners.add(&site.path, &record::read(&dist.folder).unwrap_or_default());
            }
        }
        owners
    }

    pub(super) fn add(&mut self, site: &Path, entries: &[Entry]) {
        for entry in entries {
            if let Some(file) = prefix::file_of(site, entry) {
                self.0.entry(file).or_default().extend(entry.sha256);
            }
        }
    }

    pub(super) fn has_owner(&self, file: &Path) -> bool {
        self.0.contains_key(file)
    }

    pub(super) fn is_own_copy(&self, file: &Path) -> bool {
        match self.0.get(file) {
            Some(hashes) if file.is_file() => {
                digest::of_file(file).is_ok_and(|hash| hashes.contains(&hash))
            }
            _ => false,
        }
    }
}
