//! The packages of the generations, each in a prefix of its own under `VENV/.torchup/packages`.
//!
//! A package gets there by being moved when torchup replaces it, or earlier as hard links, which
//! take no space and outlast a change that the user makes with pip. A copy is never taken on trust:
//! it is checked against its RECORD before it is used.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pep508_rs::PackageName;
use rayon::prelude::*;
use torchup_base::{Result, files};
use torchup_venv::Venv;
use torchup_venv::site::record::Entry;
use torchup_venv::site::{Dist, Site};
use walkdir::WalkDir;

use super::contents::Contents;
use crate::{modes, prefix};

pub(crate) struct PackageStore<'a> {
    venv: &'a Venv,
}

impl<'a> PackageStore<'a> {
    pub(crate) fn new(venv: &'a Venv) -> Self {
        Self { venv }
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.venv.state_dir().join("packages")
    }

    pub(crate) fn folder(&self, key: &str) -> PathBuf {
        self.root().join(files::name_of(Path::new(key)))
    }

    /// Returns the name under which the store keeps the lock with this digest.
    pub(crate) fn lock_key(digest: &str) -> String {
        format!("pylock.{digest}.toml")
    }

    /// Returns the site-packages that holds a stored package.
    pub(crate) fn find(&self, key: &str) -> Option<Site> {
        let library = files::list(&self.folder(key).join("lib")).pop()?;
        let site = Site::read(library.join("site-packages"));
        if site.dists.len() == 1 {
            Some(site)
        } else {
            None
        }
    }

    /// Says whether the store has links to this very install. After a repair it has not.
    pub(crate) fn has_links_to(&self, key: &str, dist: &Dist) -> bool {
        let installer = dist.folder.join("INSTALLER");
        let stored = prefix::counterpart(&installer, self.venv.path(), &self.folder(key));
        modified(&stored).is_some() && modified(&stored) == modified(&installer)
    }

    /// Links each package that has at most `max_files` files. Returns those that were new.
    pub(crate) fn link_packages(&self, contents: &Contents, max_files: usize) -> Vec<PackageName> {
        let mut names = Vec::new();
        let mut new = Vec::new();
        for (dist, entries) in contents.site.dists.iter().zip(&contents.records) {
            let package = &contents.installed.packages[&dist.name];
            if package.version == dist.version
                && entries.len() <= max_files
                && !self.has_links_to(&package.key, dist)
            {
                names.push(dist.name.clone());
                new.push((&package.key, entries));
            }
        }
        new.par_iter().for_each(|(key, entries)| {
            // Where the file system has no hard links, a package is stored when it is replaced.
            if let Err(cause) = self.link_package(key, &contents.site.path, entries) {
                tracing::info!("{key} is not linked into the store: {cause}.");
            }
        });
        modes::open_folders_like_the_venv(self.venv, &self.root());
        for (key, _) in &new {
            modes::open_folders_like_the_venv(self.venv, &self.folder(key));
        }
        names
    }

    fn link_package(&self, key: &str, site: &Path, entries: &[Entry]) -> io::Result<()> {
        let folder = self.folder(key);
        files::remove(&folder).map_err(io::Error::other)?;
        // INSTALLER goes last, so that links which were cut off do not count as whole.
        let mut entries: Vec<&Entry> = entries.iter().collect();
        entries.sort_by_key(|entry| entry.path.ends_with("/INSTALLER"));

        let mut made = HashSet::new();
        for file in entries
            .iter()
            .filter_map(|entry| prefix::file_of(site, entry))
        {
            let link = prefix::counterpart(&file, self.venv.path(), &folder);
            if let Some(parent) = link.parent()
                && made.insert(parent.to_owned())
            {
                fs::create_dir_all(parent)?;
            }
            match fs::hard_link(&file, &link) {
                // A damaged package may lack a file, and a RECORD may list one twice.
                Err(cause)
                    if matches!(
                        cause.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists
                    ) => {}
                outcome => outcome?,
            }
        }

        Ok(())
    }

    /// Deletes everything but what these keys name.
    pub(crate) fn retain(&self, keys: &HashSet<String>) -> Result<()> {
        for folder in files::list(&self.root()) {
            if !keys.contains(files::name_of(&folder)) {
                files::remove(&folder)?;
            }
        }
        Ok(())
    }

    /// Returns the size of everything but what these keys name.
    pub(crate) fn bytes_beyond(&self, keys: &HashSet<String>) -> u64 {
        let mut inodes = HashSet::new();
        let mut bytes = 0;
        for folder in files::list(&self.root()) {
            if keys.contains(files::name_of(&folder)) {
                continue;
            }
            for entry in WalkDir::new(folder).into_iter().flatten() {
                if let Ok(metadata) = entry.metadata()
                    && metadata.is_file()
                    && inodes.insert(metadata.ino())
                {
                    bytes += metadata.len();
                }
            }
        }
        bytes
    }
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}
