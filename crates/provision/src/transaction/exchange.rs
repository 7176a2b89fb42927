//! Works out the renames that take files out of a venv and bring others in, and makes them at once.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use torchup_base::{IoContext, Result, files};
use torchup_venv::Snapshot;
use torchup_venv::site::record::Entry;

use super::change::Transaction;
use super::journal::{Journal, MoveKind};
use super::moves::is_same_file;
use super::owners::Owners;
use super::work_folder::WorkFolder;
use crate::{modes, shims};

/// A larger file is saved by a rename even if it has other links.
const MAX_COPY_BYTES: u64 = 16 << 20;

/// Nothing in the venv changes until [`Exchange::commit`]. What leaves must be named before what
/// takes its place.
pub(crate) struct Exchange<'a> {
    transaction: &'a Transaction<'a>,
    pub(super) snapshot: &'a Snapshot,
    journal: Journal,
    /// The files and folders that will have left the venv.
    pub(super) gone: HashSet<PathBuf>,
    /// A first install has no use for these.
    owners: OnceCell<Owners>,
    trash: WorkFolder,
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(transaction: &'a Transaction<'a>, snapshot: &'a Snapshot) -> Result<Self> {
        Ok(Self {
            transaction,
            snapshot,
            journal: Journal::new(),
            gone: HashSet::new(),
            owners: OnceCell::new(),
            trash: WorkFolder::new(&snapshot.venv)?,
        })
    }

    pub(super) fn owners(&self) -> &Owners {
        self.owners.get_or_init(|| Owners::new(self.snapshot))
    }

    /// Takes the rows of a clean copy as proof too, for a package whose own RECORD is lost.
    pub(crate) fn trust(&mut self, entries: &[Entry]) {
        let mut owners = self
            .owners
            .take()
            .unwrap_or_else(|| Owners::new(self.snapshot));
        owners.add(&self.snapshot.site.path, entries);
        self.owners = OnceCell::from(owners);
    }

    /// Takes something out of the venv, and saves it unless it is proven to be a package's or ours.
    pub(crate) fn displace(&mut self, path: &Path) -> Result<()> {
        let is_bytecode = path
            .parent()
            .is_some_and(|folder| folder.ends_with("__pycache__"))
            && files::name_of(path).ends_with(".pyc");
        if is_bytecode
            || self.owners().is_own_copy(path)
            || shims::is_shim(&self.snapshot.venv, path)
        {
            self.discard(path)
        } else {
            self.save(path)
        }
    }

    /// Deletes something that the caller has proven to be no work of the user's.
    pub(crate) fn discard(&mut self, path: &Path) -> Result<()> {
        let place = self.trash.path().join(self.gone.len().to_string());
        self.retire(path, &place)
    }

    /// Moves something into the folder of saved files.
    pub(crate) fn save(&mut self, path: &Path) -> Result<()> {
        let Some(metadata) = self.occupant(path) else {
            return Ok(());
        };
        // A file that uv's cache and other venvs share could still be written through them.
        let is_shared =
            metadata.is_file() && metadata.nlink() > 1 && metadata.len() <= MAX_COPY_BYTES;
        if is_shared && fs::File::open(path).is_ok() {
            self.transaction.saved.copy(path)?;
            return self.discard(path);
        }
        let place = self.transaction.saved.free_place_for(path)?;
        self.take_out(MoveKind::Save, path, &place)
    }

    /// Moves a package's own files to `place`, which lies in `.torchup`.
    pub(super) fn retire(&mut self, path: &Path, place: &Path) -> Result<()> {
        if self.occupant(path).is_none() {
            return Ok(());
        }
        self.take_out(MoveKind::Retire, path, place)
    }

    fn take_out(&mut self, kind: MoveKind, path: &Path, place: &Path) -> Result<()> {
        self.journal.add(&self.snapshot.venv, kind, path, place);
        self.gone.insert(path.to_owned());
        remove_bytecode_of(path)
    }

    /// Returns what is at `path`, unless it is leaving.
    fn occupant(&self, path: &Path) -> Option<Metadata> {
        if path.ancestors().any(|above| self.gone.contains(above)) {
            return None;
        }
        path.symlink_metadata().ok()
    }

    /// Brings everything in a prefix into the venv. A folder that the venv lacks takes one rename,
    /// and a file that the venv has already is left alone.
    pub(crate) fn place(&mut self, prefix: &Path) -> Result<()> {
        modes::open_like_the_venv(&self.snapshot.venv, prefix);
        self.merge_folder(prefix, self.snapshot.venv.path())
    }

    fn merge_folder(&mut self, from: &Path, to: &Path) -> Result<()> {
        for child in files::list(from) {
            self.merge(&child, &to.join(child.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn merge(&mut self, from: &Path, to: &Path) -> Result<()> {
        let new = from.symlink_metadata().or_could_not("read", from)?;
        if let Some(old) = self.occupant(to) {
            // Any other link is saved and not followed, because it may lead into a checkout.
            let is_folder = old.is_dir() || (self.is_frame(to) && to.is_dir());
            if new.is_dir() && is_folder {
                return self.merge_folder(from, to);
            }
            let is_one_file = old.dev() == new.dev() && old.ino() == new.ino();
            let has_lost_its_run_bit = is_executable(&new) && !is_executable(&old);
            if is_one_file || (!has_lost_its_run_bit && is_same_file(from, to)) {
                return Ok(());
            }
            self.displace(to)?;
        }
        if let Ok(old) = to.symlink_metadata()
            && old.is_file()
            && new.is_file()
        {
            take_over_mode(from, &new, &old).or_could_not("write", from)?;
        }
        remove_bytecode_of(to)?;
        self.journal
            .add(&self.snapshot.venv, MoveKind::Place, from, to);
        Ok(())
    }

    /// Says whether a folder is `bin`, site-packages or one above that. These never leave, and may
    /// be links to another disk.
    pub(super) fn is_frame(&self, folder: &Path) -> bool {
        let snapshot = self.snapshot;
        let mut other_sites = snapshot.other_sites.iter();
        snapshot.venv.bin().starts_with(folder)
            || snapshot.site.path.starts_with(folder)
            || other_sites.any(|(_, site)| site.path.starts_with(folder))
    }

    /// Makes all the renames or, after an error, none.
    pub(crate) fn commit(self) -> Result<()> {
        if self.journal.is_empty() {
            return Ok(());
        }
        self.transaction.begin()?;
        self.journal
            .run(&self.transaction.venv, &self.transaction.saved)
    }
}

fn is_executable(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.mode() & 0o100 != 0
}

/// Lets the same people read and write a file as could its predecessor.
fn take_over_mode(file: &Path, new: &Metadata, old: &Metadata) -> std::io::Result<()> {
    let mut mode = old.mode() & 0o666;
    // A file that not even its owner could read was damaged, and its mode is not worth keeping.
    if mode & 0o400 == 0 || mode == new.mode() & 0o666 {
        return Ok(());
    }
    if is_executable(new) {
        mode |= (mode & 0o444) >> 2;
    }
    // The file must first stop sharing its mode with uv's cache.
    let copy = file.with_file_name(".torchup-copy");
    fs::copy(file, &copy)?;
    fs::set_permissions(&copy, Permissions::from_mode(mode))?;
    fs::rename(copy, file)
}

/// Python judges a `.pyc` by its source's size and time, which an edit can leave as they were.
fn remove_bytecode_of(source: &Path) -> Result<()> {
    let Some(stem) = files::name_of(source).strip_suffix(".py") else {
        return Ok(());
    };
    let prefix = format!("{stem}.cpython-");
    for file in files::list(&source.with_file_name("__pycache__")) {
        let name = files::name_of(&file);
        if name.starts_with(&prefix) && name.ends_with(".pyc") {
            files::remove(&file)?;
        }
    }
    Ok(())
}
