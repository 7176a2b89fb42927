//! Moves files and folders in such a way that a move which was cut off can be made again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use torchup_base::{Error, IoContext, Result, digest, files};

use super::saved::SavedFiles;

/// Makes moves, and remembers each so that it can take them all back.
pub(super) struct Mover<'a> {
    saved: &'a SavedFiles<'a>,
    done: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Mover<'a> {
    pub(super) fn new(saved: &'a SavedFiles<'a>) -> Self {
        Self {
            saved,
            done: Vec::new(),
        }
    }

    /// Takes something out of the venv. Once `to` is there, the move counts as made, because
    /// `from` may hold the successor by then.
    pub(super) fn move_out(&mut self, from: &Path, to: &Path) -> Result<()> {
        if exists(to) {
            return Ok(());
        }
        let part = with_suffix(to, ".part");
        if exists(from) {
            if !exists(&part) && self.rename(from, to)? {
                return Ok(());
            }
            self.move_in(from, &part)?;
        }
        if exists(&part) {
            self.rename(&part, to)?;
        }
        Ok(())
    }

    /// Brings something to `to`. Once `from` is gone, the move counts as made. Folders are merged,
    /// and anything else that has appeared at `to` is saved.
    pub(super) fn move_in(&mut self, from: &Path, to: &Path) -> Result<()> {
        let Ok(source) = from.symlink_metadata() else {
            return Ok(());
        };
        if exists(to) && !(source.is_dir() && to.is_dir()) {
            if is_same_file(from, to) {
                return files::remove(from);
            }
            self.move_in(to, &self.saved.free_place_for(to)?)?;
        }
        if !exists(to) && self.rename(from, to)? {
            return Ok(());
        }

        if !source.is_dir() {
            move_by_copy(from, to).or_could_not("write", to)?;
            self.done.push((from.to_owned(), to.to_owned()));
            return Ok(());
        }
        if !exists(to) {
            fs::create_dir(to)
                .and_then(|()| fs::set_permissions(to, source.permissions()))
                .or_could_not("create", to)?;
        }
        for child in files::list(from) {
            self.move_in(&child, &to.join(child.file_name().unwrap_or_default()))?;
        }
        fs::remove_dir(from).or_could_not("remove", from)
    }

    /// Takes back every move, the last first.
    pub(super) fn undo(self) -> Result<()> {
        let mut back = Self::new(self.saved);
        for (from, to) in self.done.iter().rev() {
            back.move_in(to, from)?;
        }
        Ok(())
    }

    /// Returns false where the kernel will not rename: between file systems, and for a folder that
    /// came with a container's image.
    fn rename(&mut self, from: &Path, to: &Path) -> Result<bool> {
        if let Some(parent) = to.parent() {
            files::create_dir(parent)?;
        }
        match fs::rename(from, to) {
            Ok(()) => {
                self.done.push((from.to_owned(), to.to_owned()));
                Ok(true)
            }
            Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => Ok(false),
            Err(cause) => Err(Error::io(
                &format!("move {} to", from.display()),
                to,
                &cause,
            )),
        }
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.to_owned();
    path.as_mut_os_string().push(suffix);
    path
}

/// Says whether two links have one target, or two files the same contents.
pub(super) fn is_same_file(a: &Path, b: &Path) -> bool {
    if let (Ok(a), Ok(b)) = (a.read_link(), b.read_link())
        && a == b
    {
        return true;
    }
    // Opening a named pipe would wait for ever.
    if !a.is_file() || !b.is_file() {
        return false;
    }
    match (digest::of_file(a), digest::of_file(b)) {
        (Ok(a), Ok(b)) => a == b,
        _ => false,
    }
}

/// The copy keeps the file's time, by which Python judges bytecode and torchup an install.
fn move_by_copy(from: &Path, to: &Path) -> io::Result<()> {
    if let Ok(target) = from.read_link() {
        symlink(target, to)?;
    } else {
        let draft = with_suffix(to, ".torchup-draft");
        fs::copy(from, &draft)?;
        let copy = File::open(&draft)?;
        copy.set_modified(from.metadata()?.modified()?)?;
        fs::rename(draft, to)?;
    }
    fs::remove_file(from)
}
