//! File operations that survive an interruption.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{IoContext, Result};

/// Replaces `path` in one step, so that a reader or a crash never sees half of it. Makes its folder.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, contents, 0o666)
}

pub fn write_program_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, contents, 0o777)
}

fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().or_could_not("write", path)
}

/// Makes a path absolute without following links. It stays as it is if the working folder is gone.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).or_could_not("create", path)
}

/// Renames within one file system, making the new folder first.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), create_dir)?;
    fs::rename(from, to).or_could_not("write", to)
}

/// Removes a file, a link or a whole folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_could_not("remove", path),
        Ok(_) => fs::remove_file(path).or_could_not("remove", path),
        Err(_) => Ok(()),
    }
}

/// A folder's entries in sorted order; none if it cannot be read.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// The last part of a path, or "" where it has none or it is not UTF-8.
pub fn name_of(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// The nearest of `path` and its parents that exists. A relative path's last parent is the current folder.
pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors()
        .find(|ancestor| ancestor.exists())
        .unwrap_or(Path::new("."))
}

/// A hard link, or a copy where the file system has none. Makes the new folder first.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), create_dir)?;
    fs::hard_link(from, to)
        .or_else(|_| fs::copy(from, to).map(drop))
        .or_could_not("write", to)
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
