//! A folder on the venv's own file system, from which files can be renamed into the venv.

use std::path::{Path, PathBuf};

use torchup_base::{IoContext, Result, files};
use torchup_venv::Venv;

use super::journal::Journal;

/// It is removed on drop, unless a journal still needs its files.
pub(crate) struct WorkFolder {
    path: PathBuf,
    venv: Venv,
}

impl WorkFolder {
    /// The caller must hold the venv's lock.
    pub(crate) fn new(venv: &Venv) -> Result<Self> {
        let parent = Self::parent(venv);
        files::create_dir(&parent)?;
        let folder = tempfile::Builder::new()
            .prefix("step-")
            .tempdir_in(&parent)
            .or_could_not("create a folder in", &parent)?;
        Ok(Self {
            path: folder.keep(),
            venv: venv.clone(),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes what killed runs have left. What cannot be removed now is tried again next time.
    pub(super) fn remove_all(venv: &Venv) {
        // An earlier release leaves this folder empty, and a run with nothing to do changes nothing.
        if !files::list(&Self::parent(venv)).is_empty() {
            let _ = files::remove(&Self::parent(venv));
        }
        for file in files::list(&venv.state_dir()) {
            // These are the drafts of files that were being written.
            if files::name_of(&file).starts_with(".tmp") {
                let _ = files::remove(&file);
            }
        }
    }

    fn parent(venv: &Venv) -> PathBuf {
        venv.state_dir().join("tmp")
    }
}

impl Drop for WorkFolder {
    fn drop(&mut self) {
        if !Journal::exists(&self.venv) {
            // The next run removes what is left, and the parent stays while it holds another folder.
            let _ = files::remove(&self.path);
            let _ = std::fs::remove_dir(Self::parent(&self.venv));
        }
    }
}
