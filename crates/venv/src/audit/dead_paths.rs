//! Finds the editable installs and the `.pth` files that lead to folders which are gone.
//!
//! Their files match RECORD, and Python passes over a missing folder in silence. So the first sign
//! would be an import that fails.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::files;
use url::Url;

use crate::site::record::Entry;
use crate::site::{Dist, Site};

#[derive(Clone)]
pub struct DeadPath {
    /// The name of the `.pth` file, or words for the editable install.
    pub named_by: String,
    pub folder: PathBuf,
}

impl fmt::Display for DeadPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder = self.folder.display();
        write!(
            f,
            "{} leads to {folder}, which does not exist",
            self.named_by
        )
    }
}

/// `records` has the rows of each of the site's packages.
pub(super) fn find(site: &Site, records: &[Option<Vec<Entry>>]) -> Vec<DeadPath> {
    let mut dead_paths = Vec::new();
    let mut pth_files: Vec<&String> = site
        .entries
        .iter()
        .filter(|name| name.ends_with(".pth"))
        .collect();
    for (dist, entries) in site.dists.iter().zip(records) {
        let Some(project) = editable_project(dist) else {
            continue;
        };
        let mut folders = Vec::new();
        for entry in entries.iter().flatten() {
            pth_files.retain(|name| **name != entry.path);
            folders.extend(folders_named_in(&site.path.join(&entry.path)));
        }
        // Other build backends hook into imports in ways of their own.
        if folders.is_empty() {
            folders.push(project);
        }
        if let Some(folder) = folders.into_iter().find(|folder| is_gone(folder)) {
            let named_by = format!("the editable install of {}", dist.name);
            dead_paths.push(DeadPath { named_by, folder });
        }
    }
    for name in pth_files {
        let folders = folders_named_in(&site.path.join(name));
        if let Some(folder) = folders.into_iter().find(|folder| is_gone(folder)) {
            let named_by = name.clone();
            dead_paths.push(DeadPath { named_by, folder });
        }
    }
    dead_paths
}

fn editable_project(dist: &Dist) -> Option<PathBuf> {
    let url = dist.direct.as_ref()?.strip_prefix("-e ")?;
    Url::parse(url).ok()?.to_file_path().ok()
}

/// Returns the absolute paths in a `.pth` file, or in the finder of one of setuptools' editable
/// installs. Any other file names none.
fn folders_named_in(file: &Path) -> Vec<PathBuf> {
    let name = files::name_of(file);
    let is_finder = name.starts_with("__editable__") && name.ends_with("_finder.py");
    if !(is_finder || name.ends_with(".pth")) || !file.is_file() {
        return Vec::new();
    }
    let text = fs::read_to_string(file).unwrap_or_default();
    let mut words = Vec::new();
    for line in text.lines() {
        if !is_finder {
            words.push(line.trim_end());
        } else if line.starts_with("MAPPING") && !line.contains(['"', '\\']) {
            // The line is like `MAPPING = {'name': '/path'}`.
            words.extend(line.split('\''));
        }
    }
    words.retain(|word| word.starts_with('/'));
    words.into_iter().map(PathBuf::from).collect()
}

/// A finder names a single module without its `.py`.
fn is_gone(path: &Path) -> bool {
    !path.exists() && !path.with_extension("py").exists()
}
