//! File operations that survive an interruption.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};

/// Replaces `path` in one step, so that a reader or a crash never sees half of it. The file's
/// folder is made if there is none.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, contents, 0o666).or_could_not("write", path)
}

/// Does the same as [`write_atomically`], and makes the file executable.
pub fn write_program_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, contents, 0o777).or_could_not("write", path)
}

/// A new file gets `mode`, less the user's umask. One that replaces another keeps that one's mode.
fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)?;
    if let Ok(old) = path.metadata()
        && old.is_file()
    {
        // The owner's bits are added, because a program that was not executable must become so.
        let kept = old.permissions().mode() | (mode & 0o700);
        // Some file systems have no modes, and refuse to set one.
        let _ = file.as_file().set_permissions(Permissions::from_mode(kept));
    }
    file.write_all(contents)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

/// Makes a path absolute without following links. It stays as it is if the working folder is gone.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// Makes a folder and its parents, unless they exist.
pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).or_could_not("create", path)
}

fn create_parent(path: &Path) -> Result<()> {
    match path.parent() {
        Some(parent) => create_dir(parent),
        None => Ok(()),
    }
}

/// Renames within one file system, and makes the new folder first.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    fs::rename(from, to).or_could_not("write", to)
}

/// Makes a hard link, or a copy where the file system has none. It makes the new folder first.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    if fs::hard_link(from, to).is_err() {
        fs::copy(from, to).or_could_not("write", to)?;
    }
    Ok(())
}

/// Removes a file, a link or a whole folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    if metadata.is_dir() {
        fs::remove_dir_all(path).or_could_not("remove", path)
    } else {
        fs::remove_file(path).or_could_not("remove", path)
    }
}

/// Returns a folder's entries in sorted order. A folder that cannot be read has none.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Returns the last part of a path, or "" where it has none or that part is not UTF-8.
pub fn name_of(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or("")
}

/// Returns the nearest of `path` and its parents that exists. A relative path's last parent is the
/// working folder.
pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors()
        .find(|ancestor| ancestor.exists())
        .unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_path_is_judged_by_the_folder_that_would_hold_it() {
        assert_eq!(
            nearest_existing(Path::new("no-such-folder/results")),
            Path::new(".")
        );
        assert_eq!(
            nearest_existing(Path::new("src/no-such-folder")),
            Path::new("src")
        );
        assert_eq!(
            nearest_existing(Path::new("/no-such-folder/results")),
            Path::new("/")
        );
    }
}
