//! Keeps whatever a run replaces or moves, in `VENV/.torchup/saved/N/` under its path in the venv.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use torchup_base::{IoContext, Result, files};
use torchup_venv::Venv;

use crate::events::Event;
use crate::modes;

pub(super) struct SavedFiles<'a> {
    venv: Venv,
    events: &'a dyn Fn(Event),
    /// The folder is made when the first file is saved.
    folder: OnceCell<PathBuf>,
}

impl<'a> SavedFiles<'a> {
    pub(super) fn new(venv: &Venv, events: &'a dyn Fn(Event)) -> Self {
        Self {
            venv: venv.clone(),
            events,
            folder: OnceCell::new(),
        }
    }

    /// Returns this run's folder, if anything has been saved.
    pub(super) fn folder(&self) -> Option<PathBuf> {
        self.folder.get().cloned()
    }

    /// Saves a copy of a file with its mode, and leaves the file where it is.
    pub(super) fn copy(&self, path: &Path) -> Result<()> {
        let place = self.free_place_for(path)?;
        fs::copy(path, &place).or_could_not("save a copy of", path)?;
        File::open(&place)
            .and_then(|copy| copy.sync_data())
            .or_could_not("write", &place)
    }

    /// Returns a place for `path` at which nothing is yet, in a folder that exists.
    pub(super) fn free_place_for(&self, path: &Path) -> Result<PathBuf> {
        let folder = match self.folder.get() {
            Some(folder) => folder,
            None => {
                let folder = self.create_folder()?;
                (self.events)(Event::Saved(&folder));
                self.folder.get_or_init(|| folder)
            }
        };
        let mut place = match path.strip_prefix(self.venv.path()) {
            Ok(relative) => folder.join(relative),
            Err(_) => folder.join(files::name_of(path)),
        };
        // A link that was saved earlier must not lead this file out of the folder.
        let above = place
            .ancestors()
            .skip(1)
            .take_while(|above| above != folder);
        if above
            .into_iter()
            .any(|above| above.is_symlink() || above.is_file())
        {
            place = folder.join(path.file_name().unwrap_or_default());
        }
        while place.symlink_metadata().is_ok() {
            place.as_mut_os_string().push("~");
        }
        if let Some(parent) = place.parent() {
            files::create_dir(parent)?;
        }
        Ok(place)
    }

    fn create_folder(&self) -> Result<PathBuf> {
        let parent = self.venv.saved_dir();
        if !parent.exists() {
            files::create_dir(&parent)?;
            modes::open_like_the_venv(&self.venv, &parent);
        }
        let mut last = 0;
        for folder in files::list(&parent) {
            if let Ok(number) = files::name_of(&folder).parse::<u32>() {
                last = last.max(u64::from(number));
            }
        }
        let folder = parent.join((last + 1).to_string());
        files::create_dir(&folder)?;
        Ok(folder)
    }
}
