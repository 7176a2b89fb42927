//! A folder of source files: its fingerprint, and a clean copy of it.

use std::path::Path;

use torchup_base::{Error, IoContext, Result, digest, files};
use walkdir::{DirEntry, WalkDir};

use crate::uv;

/// The tree without what builds, venvs and caches have left in it.
fn sources(root: &Path) -> impl Iterator<Item = Result<DirEntry>> {
    let caches = [torchup_base::dirs::cache(), uv::cache_dir()];
    let is_product = move |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_product_folder = || {
            (entry.depth() == 1 && matches!(&*name, "build" | "dist"))
                || name == "__pycache__"
                || name.ends_with(".egg-info")
                || entry.path().join("pyvenv.cfg").exists()
                || caches.iter().any(|cache| cache == entry.path())
        };
        if entry.file_type().is_dir() {
            is_product_folder()
        } else {
            name.contains(".cpython-") || name.ends_with(".freeze.txt")
        }
    };
    let entries = WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(move |entry| entry.depth() == 0 || !is_product(entry));
    entries.map(|entry| entry.map_err(io_error))
}

fn io_error(cause: walkdir::Error) -> Error {
    let path = cause.path().map(Path::to_owned).unwrap_or_default();
    Error::io("read", &path, &cause.into())
}

pub(crate) fn fingerprint(root: &Path) -> Result<String> {
    let mut words = Vec::new();
    for entry in sources(root) {
        let entry = entry?;
        let relative = entry.path().strip_prefix(root).unwrap_or(entry.path());
        if entry.path().is_file() && !relative.components().any(|part| part.as_os_str() == ".git") {
            words.push(relative.as_os_str().as_encoded_bytes().to_vec());
            words.push(
                digest::of_file(entry.path())
                    .or_could_not("read", entry.path())?
                    .to_vec(),
            );
        }
    }
    Ok(digest::key(words))
}

pub(super) fn copy(original: &Path, copy: &Path) -> Result<()> {
    for entry in sources(original) {
        let entry = entry?;
        let (from, kind) = (entry.path(), entry.file_type());
        let to = copy.join(from.strip_prefix(original).unwrap_or(from));
        if kind.is_dir() {
            files::create_dir(&to)?;
        } else if kind.is_file() {
            std::fs::copy(from, &to).or_could_not("copy", from)?;
        } else if let Ok(target) = from.canonicalize() {
            // A link within the tree stays within the copy.
            let target = target
                .strip_prefix(original)
                .map_or_else(|_| target.clone(), |inside| copy.join(inside));
            std::os::unix::fs::symlink(target, &to).or_could_not("write", &to)?;
        }
    }
    Ok(())
}

pub(crate) fn has_cuda_files(tree: &Path) -> bool {
    sources(tree).flatten().any(|entry| {
        entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "cu")
    })
}
