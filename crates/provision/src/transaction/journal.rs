//! The renames of one exchange, in `VENV/.torchup/journal.json` for as long as they are being made.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use torchup_base::{Error, ErrorKind, IoContext, Result, files};
use torchup_venv::Venv;
use walkdir::WalkDir;

use super::moves::Mover;
use super::saved::SavedFiles;
use crate::modes;

const FORMAT: u32 = 1;

#[derive(Deserialize, Serialize)]
pub(crate) struct Journal {
    format: u32,
    moves: Vec<Move>,
}

/// The paths are relative to the venv, so that a copy of it never touches the original. They are
/// stored as bytes, because a user's file need not have a name in UTF-8.
#[derive(Deserialize, Serialize)]
struct Move {
    kind: MoveKind,
    from: OsString,
    to: OsString,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum MoveKind {
    /// A package's own files go to the store, or to a folder that is deleted afterwards.
    Retire,
    /// Something goes to the folder of saved files.
    Save,
    /// Something comes into the venv.
    Place,
}

impl Journal {
    pub(super) fn new() -> Self {
        Self {
            format: FORMAT,
            moves: Vec::new(),
        }
    }

    fn path(venv: &Venv) -> PathBuf {
        venv.state_dir().join("journal.json")
    }

    /// Says whether an exchange is under way, or was cut off.
    pub(crate) fn exists(venv: &Venv) -> bool {
        Self::path(venv).exists()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    pub(super) fn add(&mut self, venv: &Venv, kind: MoveKind, from: &Path, to: &Path) {
        self.moves.push(Move {
            kind,
            from: relative(venv, from),
            to: relative(venv, to),
        });
    }

    /// Makes all the moves or, after an error, none.
    pub(super) fn run(&self, venv: &Venv, saved: &SavedFiles) -> Result<()> {
        let path = Self::path(venv);
        let json =
            serde_json::to_vec(self).map_err(|cause| Error::io("write", &path, &cause.into()))?;
        files::write_atomically(&path, &json)?;
        modes::open_like_the_venv(venv, &path);

        let mut mover = Mover::new(saved);
        let outcome = self.make_moves(venv, &mut mover);
        // If the moves cannot be taken back either, the journal stays for the next command.
        if outcome.is_ok() || mover.undo().is_ok() {
            files::remove(&path)?;
        }
        outcome
    }

    /// Makes the moves that a killed run has left unmade. Returns false if there was no such run.
    pub(super) fn finish_interrupted(venv: &Venv, saved: &SavedFiles) -> Result<bool> {
        let path = Self::path(venv);
        let Ok(metadata) = path.metadata() else {
            return Ok(false);
        };
        let written = metadata.modified().or_could_not("read", &path)?;
        let bytes = fs::read(&path).or_could_not("read", &path)?;
        // Without a readable journal, the audit still finds every file that is out of place.
        if let Ok(journal) = serde_json::from_slice::<Self>(&bytes) {
            if journal.format > FORMAT {
                let message = format!("{} is from a later torchup", path.display());
                return Err(Error::new(
                    ErrorKind::NewerReceipt,
                    message,
                    "update torchup",
                ));
            }
            journal.save_edits_since(written, venv, saved)?;
            journal.make_moves(venv, &mut Mover::new(saved))?;
        }
        files::remove(&path)?;
        Ok(true)
    }

    fn make_moves(&self, venv: &Venv, mover: &mut Mover) -> Result<()> {
        for step in &self.moves {
            let from = venv.path().join(&step.from);
            let to = venv.path().join(&step.to);
            match step.kind {
                MoveKind::Retire | MoveKind::Save => mover.move_out(&from, &to)?,
                MoveKind::Place => mover.move_in(&from, &to)?,
            }
        }
        Ok(())
    }

    /// A file was proven to be a package's own before the kill. The user may have edited it since.
    fn save_edits_since(&self, written: SystemTime, venv: &Venv, saved: &SavedFiles) -> Result<()> {
        for step in &self.moves {
            if step.kind != MoveKind::Retire
                || venv.path().join(&step.to).symlink_metadata().is_ok()
            {
                continue;
            }
            for file in files_written_since(written, &venv.path().join(&step.from)) {
                saved.copy(&file)?;
            }
        }
        Ok(())
    }
}

/// Returns the files at or below `root` that were edited or moved there after `time`.
fn files_written_since(time: SystemTime, root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut moved_folders: Vec<PathBuf> = Vec::new();
    for entry in WalkDir::new(root)
        .follow_root_links(false)
        .into_iter()
        .flatten()
    {
        let path = entry.path();
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        let is_edited = metadata.modified().is_ok_and(|modified| modified >= time);
        // `mv` and `cp -p` keep the modification time, so only the change time shows them.
        let is_moved = !is_edited && change_time(&metadata) > time;
        if metadata.is_dir() && is_moved {
            moved_folders.push(path.to_owned());
        }
        if !metadata.is_file() || files::name_of(path).ends_with(".pyc") {
            continue;
        }
        // A package's file also gets a new change time when another venv links to it.
        let is_moved_file = is_moved && metadata.nlink() == 1;
        let is_in_moved_folder = moved_folders.iter().any(|folder| path.starts_with(folder));
        if is_edited || is_moved_file || is_in_moved_folder {
            found.push(path.to_owned());
        }
    }
    found
}

fn change_time(metadata: &Metadata) -> SystemTime {
    let seconds = u64::try_from(metadata.ctime()).unwrap_or(0);
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or(0);
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds)
}

fn relative(venv: &Venv, path: &Path) -> OsString {
    path.strip_prefix(venv.path())
        .expect("an exchange stays inside the venv")
        .into()
}
