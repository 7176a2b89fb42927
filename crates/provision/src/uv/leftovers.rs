//! Keeps git from reporting what a build leaves in a package's own folder.

use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::files;

/// When it is dropped, each such folder that has appeared meanwhile gets a `.gitignore`. They are
/// not deleted, because an editable install may need them.
pub(super) struct Leftovers<'a> {
    packages: &'a [PathBuf],
    earlier: Vec<PathBuf>,
}

impl<'a> Leftovers<'a> {
    pub(super) fn watch(packages: &'a [PathBuf]) -> Self {
        Self {
            packages,
            earlier: packages.iter().flat_map(|folder| find(folder)).collect(),
        }
    }
}

impl Drop for Leftovers<'_> {
    fn drop(&mut self) {
        for folder in self.packages.iter().flat_map(|folder| find(folder)) {
            if !self.earlier.contains(&folder) {
                // The install is as good without this file.
                let _ = fs::write(folder.join(".gitignore"), "*\n");
            }
        }
    }
}

fn find(package: &Path) -> Vec<PathBuf> {
    let mut folders = [files::list(package), files::list(&package.join("src"))].concat();
    folders.retain(|folder| {
        let name = files::name_of(folder);
        (name.ends_with(".egg-info") || name == "build" || name == ".eggs") && folder.is_dir()
    });
    folders
}
