//! Keeps whatever a run replaces or moves, in `VENV/.torchup/saved/N/` under its path in the venv.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::{IoContext, Result, files};
use torchup_venv::Venv;

use crate::events::{Event, StepReporter};

/// A larger file is linked instead of copied, which takes no space.
const MAX_COPY_BYTES: u64 = 16 << 20;

pub(crate) struct SavedFiles {
    venv: Venv,
    /// The folder is made when the first file is saved.
    folder: OnceCell<PathBuf>,
}

impl SavedFiles {
    pub(crate) fn new(venv: &Venv) -> Self {
        Self {
            venv: venv.clone(),
            folder: OnceCell::new(),
        }
    }

    /// Returns this run's folder, if anything has been saved.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        self.folder.get().cloned()
    }

    /// Saves a file and leaves it where it is. Does nothing where there is no file.
    pub(crate) fn copy(&self, path: &Path, reporter: &StepReporter) -> Result<()> {
        let Ok(metadata) = path.metadata() else {
            return Ok(());
        };
        if !metadata.is_file() || !self.is_in_venv(path) {
            return Ok(());
        }
        let place = self.free_place_for(path, reporter)?;
        if metadata.len() > MAX_COPY_BYTES {
            return files::link_or_copy(path, &place);
        }
        // This must be a real copy, because the original may share its contents with uv's cache
        // and with other venvs.
        files::write_atomically(&place, &fs::read(path).or_could_not("read", path)?)
    }

    pub(crate) fn move_aside(&self, path: &Path, reporter: &StepReporter) -> Result<()> {
        files::rename(path, &self.free_place_for(path, reporter)?)
    }

    /// A RECORD can name any path, and torchup touches none outside the venv.
    pub(crate) fn is_in_venv(&self, path: &Path) -> bool {
        self.relative_to_venv(path).is_some()
    }

    fn relative_to_venv(&self, path: &Path) -> Option<PathBuf> {
        let venv = self.venv.path().canonicalize().ok()?;
        let folder = path.parent()?.canonicalize().ok()?;
        Some(folder.strip_prefix(venv).ok()?.join(path.file_name()?))
    }

    fn free_place_for(&self, path: &Path, reporter: &StepReporter) -> Result<PathBuf> {
        let folder = match self.folder.get() {
            Some(folder) => folder,
            None => {
                let folder = self.create_folder()?;
                reporter.send(Event::Saved(&folder));
                self.folder.get_or_init(|| folder)
            }
        };
        let mut place = match self.relative_to_venv(path) {
            Some(relative) => folder.join(relative),
            None => folder.join(files::name_of(path)),
        };
        while place.symlink_metadata().is_ok() {
            place.as_mut_os_string().push("~");
        }
        Ok(place)
    }

    fn create_folder(&self) -> Result<PathBuf> {
        let parent = self.venv.state_dir().join("saved");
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
