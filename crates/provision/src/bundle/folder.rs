//! The folder in which a bundle is made.
//!
//! New files wait in a folder of their own until all are there, so a run that fails leaves an
//! earlier bundle as it was. Only the files that the earlier manifest vouches for are deleted.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use torchup_base::{IoContext, Result, digest, files, outputs};

use super::manifest::{BundledFile, FORMAT, LOCK, MANIFEST, Manifest, PROGRAM, SOURCES, WHEELS};
use crate::events::StepReporter;
use crate::lock::Lock;

/// The new files wait here. It outlives a failed run, so that the next one downloads less.
const STAGING: &str = ".torchup-staging";
/// The old manifest has this name while files are exchanged, so that a bundle is never taken for
/// whole then, and a later run still knows which files are torchup's.
const UNFINISHED: &str = ".unfinished";
/// The user's files that are in the way are moved here.
const SAVED: &str = "saved";

pub(super) struct BundleFolder {
    root: PathBuf,
    /// The files of the bundle that was here before.
    previous: Vec<BundledFile>,
    /// For each path in the new bundle, where that file is now.
    gathered: BTreeMap<PathBuf, PathBuf>,
}

impl BundleFolder {
    /// Fails unless `root` is missing, empty or a bundle. It writes nothing.
    pub(super) fn inspect(root: &Path) -> Result<Self> {
        let manifest =
            Manifest::read(&root.join(MANIFEST)).or_else(|| Manifest::read(&root.join(UNFINISHED)));
        let is_empty = !root.exists() || root.read_dir().is_ok_and(|mut all| all.next().is_none());
        if !is_empty && manifest.is_none() && !is_incomplete_bundle(root) {
            return Err(outputs::refusal(root, "an empty folder or a bundle", "-o"));
        }
        // Through a link, files would be moved in a folder that is not the bundle's.
        for name in [WHEELS, SOURCES, STAGING] {
            let folder = root.join(name);
            if fs::symlink_metadata(&folder).is_ok_and(|metadata| !metadata.is_dir()) {
                return Err(outputs::refusal(&folder, "a bundle's own folder", "-o"));
            }
        }
        Ok(Self {
            root: root.to_owned(),
            previous: manifest.map(|manifest| manifest.files).unwrap_or_default(),
            gathered: BTreeMap::new(),
        })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the file with this path and hash, if an earlier run has left one.
    pub(super) fn find(&self, path: &Path, sha256: &str) -> Option<PathBuf> {
        [self.root.join(path), self.root.join(STAGING).join(path)]
            .into_iter()
            .find(|file| has_hash(file, sha256))
    }

    /// Counts a file from [`Self::find`] as part of the new bundle.
    pub(super) fn keep(&mut self, path: PathBuf, file: PathBuf) {
        self.gathered.insert(path, file);
    }

    /// Counts `path` as part of the new bundle, and returns where the caller must write it.
    pub(super) fn add(&mut self, path: &Path) -> Result<PathBuf> {
        let file = self.scratch_file(path)?;
        self.gathered.insert(path.to_owned(), file.clone());
        Ok(file)
    }

    /// Returns a place among the waiting files, whose folder exists.
    pub(super) fn scratch_file(&self, path: &Path) -> Result<PathBuf> {
        let file = self.root.join(STAGING).join(path);
        files::create_dir(file.parent().unwrap_or(&self.root))?;
        Ok(file)
    }

    /// Takes over the part of a download that release 0.1.0 has left among the finished files.
    pub(super) fn adopt_partial_download(&self, path: &Path) -> Result<()> {
        let part = path.with_file_name(format!("{}.part", files::name_of(path)));
        if self.root.join(UNFINISHED).is_file() && self.root.join(&part).is_file() {
            files::rename(&self.root.join(&part), &self.scratch_file(&part)?)?;
        }
        Ok(())
    }

    /// Returns where a file of the new bundle is now.
    pub(super) fn location(&self, path: &Path) -> PathBuf {
        match self.gathered.get(path) {
            Some(file) => file.clone(),
            None => self.root.join(path),
        }
    }

    /// Puts the gathered files in place of the old bundle, and writes their manifest.
    pub(super) fn commit(&self, needs: Vec<String>, reporter: &StepReporter) -> Result<Manifest> {
        reporter.progress("hashing the files", None);
        let manifest = Manifest {
            format: FORMAT,
            needs,
            files: self
                .gathered
                .par_iter()
                .map(|(path, file)| BundledFile::describe(path, file))
                .collect::<Result<_>>()?,
        };
        let manifest_file = self.root.join(MANIFEST);
        let json = serde_json::to_vec_pretty(&manifest)
            .map_err(io::Error::from)
            .or_could_not("write", &manifest_file)?;
        // All hashing comes first, which leaves the bundle unusable only for a few renames.
        let (own, foreign): (Vec<PathBuf>, Vec<PathBuf>) = self
            .displaced_files()
            .into_par_iter()
            .partition(|path| self.is_own(path, &manifest));

        if Manifest::read(&manifest_file).is_some() {
            files::rename(&manifest_file, &self.root.join(UNFINISHED))?;
        } else if fs::symlink_metadata(&manifest_file).is_ok() {
            self.save(Path::new(MANIFEST), reporter)?;
        }
        for path in own {
            files::remove(&self.root.join(path))?;
        }
        for path in foreign {
            self.save(&path, reporter)?;
        }
        for (path, file) in &self.gathered {
            files::rename(file, &self.root.join(path))?;
        }
        files::write_atomically(&manifest_file, &json)?;
        files::remove(&self.root.join(UNFINISHED))?;
        files::remove(&self.root.join(STAGING))?;
        Ok(manifest)
    }

    /// Lists what must go: the files that are replaced, and those that the new bundle lacks.
    fn displaced_files(&self) -> Vec<PathBuf> {
        let mut paths = vec![PathBuf::from(LOCK)];
        for folder in [WHEELS, SOURCES] {
            for file in files::list(&self.root.join(folder)) {
                // `up` overlooks hidden files, such as those that a Mac leaves behind.
                if let Some(name) = file.file_name()
                    && !files::name_of(&file).starts_with('.')
                {
                    paths.push(Path::new(folder).join(name));
                }
            }
        }
        paths.push(PathBuf::from(PROGRAM));
        paths.retain(|path| {
            let file = self.root.join(path);
            fs::symlink_metadata(&file).is_ok() && self.gathered.get(path) != Some(&file)
        });
        paths
    }

    /// Says whether a file is as an earlier run wrote it, or the same as its replacement.
    fn is_own(&self, path: &Path, new: &Manifest) -> bool {
        let file = self.root.join(path);
        let mut listed = self.previous.iter().chain(&new.files);
        listed.any(|listed| listed.path == path && has_hash(&file, &listed.sha256))
    }

    fn save(&self, path: &Path, reporter: &StepReporter) -> Result<()> {
        let file = self.root.join(path);
        let mut saved = self.root.join(SAVED).join(path);
        if fs::symlink_metadata(&saved).is_ok() {
            saved = outputs::unused_name_for_saving(&saved);
        }
        files::rename(&file, &saved)?;
        reporter.warn(&outputs::saved_warning(&file, &saved));
        Ok(())
    }

    /// Removes the bundle that `manifest` lists. The folder stays if it holds anything else.
    pub(super) fn remove(&self, manifest: &Manifest) -> Result<()> {
        // The staging folder goes last, because it tells a later run what this folder is.
        files::remove(&self.root.join(MANIFEST))?;
        for file in &manifest.files {
            files::remove(&self.root.join(&file.path))?;
        }
        files::remove(&self.root.join(STAGING))?;
        for folder in [
            &self.root.join(WHEELS),
            &self.root.join(SOURCES),
            &self.root,
        ] {
            let _ = fs::remove_dir(folder);
        }
        // What is left is the user's, and must not keep the next run from using the folder.
        if self.root.exists() {
            files::create_dir(&self.root.join(STAGING))?;
        }
        Ok(())
    }
}

/// Says whether a folder without a sound manifest is a bundle that is under way or damaged.
fn is_incomplete_bundle(root: &Path) -> bool {
    if root.join(STAGING).is_dir() || root.join(UNFINISHED).is_file() {
        return true;
    }
    let lock = root.join(LOCK);
    root.join(MANIFEST).is_file()
        && lock.is_file()
        && fs::read_to_string(lock).is_ok_and(|text| Lock::recognise(&text))
}

/// A link never counts, because the bundle must hold the file itself.
fn has_hash(file: &Path, sha256: &str) -> bool {
    fs::symlink_metadata(file).is_ok_and(|metadata| metadata.is_file())
        && digest::hex_of_file(file).is_ok_and(|hash| hash.eq_ignore_ascii_case(sha256))
}
