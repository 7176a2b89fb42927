//! A prefix beside the venv, in which files wait until an exchange brings them in.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use torchup_base::{IoContext, Result, digest, files};
use torchup_venv::scripts::{self, Script};
use torchup_venv::site::Site;
use torchup_venv::site::record::{self, Entry, SCRIPT_PREFIX};

use super::context::ApplyContext;
use super::records::write_record;
use crate::prefix;
use crate::transaction::WorkFolder;
use crate::uv::Destination;

/// This file marks a dist-info folder as one that only stands for an installed package.
const STAND_IN_MARK: &str = "torchup-stand-in";

pub(super) struct Stage {
    /// The prefix itself.
    pub(super) path: PathBuf,
    pub(super) site: PathBuf,
    venv: PathBuf,
    _folder: WorkFolder,
}

impl Stage {
    pub(super) fn new(context: &ApplyContext) -> Result<Self> {
        let folder = WorkFolder::new(&context.spec.venv)?;
        let path = folder.path().join("stage");
        Ok(Self {
            site: context.python()?.site_packages_under(&path),
            path,
            venv: context.spec.venv.path().to_owned(),
            _folder: folder,
        })
    }

    pub(super) fn destination(&self) -> Destination {
        Destination::Prefix(self.path.clone())
    }

    pub(super) fn read(&self) -> Site {
        Site::read(self.site.clone())
    }

    /// Returns the place in the stage of a path in the venv.
    pub(super) fn place_of(&self, path: &Path) -> PathBuf {
        prefix::counterpart(path, &self.venv, &self.path)
    }

    /// Removes the stand-ins, and returns the packages whose stand-ins uv has uninstalled.
    pub(super) fn take_stand_ins(&self, installed: &Site) -> Result<Vec<PackageName>> {
        let mut uninstalled = Vec::new();
        for dist in installed.dists.iter().filter(|dist| dist.has_metadata()) {
            let folder = self.place_of(&dist.folder);
            if folder.join(STAND_IN_MARK).exists() {
                files::remove(&folder)?;
            } else {
                uninstalled.push(dist.name.clone());
            }
        }
        Ok(uninstalled)
    }
}

/// Has uv take the packages of `installed` to be in the folder `site`. It then resolves as it would
/// in the venv, and all that it can uninstall is links to their metadata.
pub(super) fn add_stand_ins(installed: &Site, site: &Path) -> Result<()> {
    for dist in installed.dists.iter().filter(|dist| dist.has_metadata()) {
        let name = files::name_of(&dist.folder);
        let folder = site.join(name);
        files::create_dir(&folder)?;
        let mut rows = format!("{name}/RECORD,,\n{name}/{STAND_IN_MARK},,\n");
        for part in [
            "METADATA",
            "WHEEL",
            "INSTALLER",
            "direct_url.json",
            "uv_cache.json",
            "uv_build.json",
        ] {
            if dist.folder.join(part).is_file() {
                symlink(dist.folder.join(part), folder.join(part))
                    .or_could_not("write", &folder)?;
                rows += &format!("{name}/{part},,\n");
            }
        }
        fs::write(folder.join(STAND_IN_MARK), "").or_could_not("write", &folder)?;
        fs::write(folder.join("RECORD"), rows).or_could_not("write", &folder)?;
    }
    Ok(())
}

/// Makes the scripts of the packages in `site` start the venv's Python. They may have been written
/// for a stage, for the venv's old place, or for its old Python.
pub(super) fn point_scripts_at_venv(context: &ApplyContext, site: &Site) -> Result<()> {
    let venv = &context.spec.venv;
    let config = context.snapshot.layout.config.as_ref();
    let is_relocatable = config.is_some_and(|config| config.is_relocatable);
    for script in scripts::starting_a_venv(&prefix::root_of(&site.path).join("bin"), venv) {
        let text = script.text_in(venv, is_relocatable);
        if text == script.text {
            continue;
        }
        files::write_program_atomically(&script.path, text.as_bytes())?;
        for dist in &site.dists {
            if let Ok(mut entries) = record::read(&dist.folder)
                && update_row(&mut entries, &script, &text)
            {
                write_record(&dist.folder, &entries)?;
            }
        }
    }
    Ok(())
}

/// Gives a script's row the hash of its new text, and returns false if there is no such row. A
/// script that was edited keeps its old row, so that the audit still reports it.
pub(super) fn update_row(entries: &mut [Entry], script: &Script, new_text: &str) -> bool {
    let path = format!("{SCRIPT_PREFIX}{}", files::name_of(&script.path));
    let old_hash = Some(digest::of_bytes(script.text.as_bytes()));
    for entry in entries {
        if entry.path == path && entry.sha256 == old_hash {
            entry.sha256 = Some(digest::of_bytes(new_text.as_bytes()));
            entry.size = Some(new_text.len() as u64);
            return true;
        }
    }
    false
}
