//! Keeps a shared venv open to its other users when it is changed under a strict umask.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use torchup_venv::Venv;
use walkdir::WalkDir;

/// Gives `top`, which was just made, and all that is under it the access that others have to the
/// venv's `bin`. No access is ever taken away, because uv's cache may share the files.
pub(crate) fn open_like_the_venv(venv: &Venv, top: &Path) {
    open(venv, top, |metadata| !metadata.is_symlink());
}

/// Does the same for the folders alone. It is for hard links, which share their modes with the
/// venv's own files.
pub(crate) fn open_folders_like_the_venv(venv: &Venv, top: &Path) {
    open(venv, top, Metadata::is_dir);
}

fn open(venv: &Venv, top: &Path, should_open: fn(&Metadata) -> bool) {
    let (Ok(bin), Ok(metadata)) = (venv.bin().metadata(), top.metadata()) else {
        return;
    };
    // If the umask has taken nothing from `top`, it has taken nothing from the rest either.
    if lacking_bits(&bin, &metadata) == 0 {
        return;
    }
    for entry in WalkDir::new(top).into_iter().flatten() {
        if let Ok(metadata) = entry.metadata()
            && should_open(&metadata)
        {
            let mode = metadata.mode() | lacking_bits(&bin, &metadata);
            // Only a file's owner may set its mode, and some file systems have none.
            let _ = fs::set_permissions(entry.path(), Permissions::from_mode(mode));
        }
    }
}

fn lacking_bits(bin: &Metadata, file: &Metadata) -> u32 {
    let is_executable = file.mode() & 0o100 != 0;
    let bits_of_others = if is_executable { 0o077 } else { 0o066 };
    bin.mode() & bits_of_others & !file.mode()
}
