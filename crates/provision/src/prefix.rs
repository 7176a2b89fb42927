//! Paths in a prefix, which is a venv or any folder that is laid out like one.

use std::path::{Component, Path, PathBuf};

use torchup_venv::site::record::Entry;

/// Returns the prefix of `PREFIX/lib/python3.X/site-packages`.
pub(crate) fn root_of(site: &Path) -> &Path {
    site.ancestors().nth(3).unwrap_or(site)
}

/// Returns the place in the prefix `to` that corresponds to `path` in the prefix `from`.
pub(crate) fn counterpart(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.join(
        path.strip_prefix(from)
            .expect("the path lies in its prefix"),
    )
}

/// Returns the file of a RECORD's row. A RECORD can name any path, so this returns `None` for one
/// outside the prefix, which torchup never touches.
pub(crate) fn file_of(site: &Path, entry: &Entry) -> Option<PathBuf> {
    let mut path = site.to_owned();
    for part in Path::new(&entry.path).components() {
        if part == Component::ParentDir {
            path.pop();
        } else if part != Component::CurDir {
            path.push(part);
        }
    }
    let root = root_of(site);
    if path.starts_with(root) && path != root && !path.starts_with(root.join(".torchup")) {
        Some(path)
    } else {
        None
    }
}

/// Says whether a row is of the package's dist-info folder.
pub(crate) fn is_metadata(entry: &Entry) -> bool {
    entry.top_level().ends_with(".dist-info")
}
