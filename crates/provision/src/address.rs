//! The parts of a file's URL.

use std::path::PathBuf;

use url::Url;

/// Returns the path of a `file:` address.
pub(crate) fn local_path(url: &Url) -> Option<PathBuf> {
    if url.scheme() == "file" {
        url.to_file_path().ok()
    } else {
        None
    }
}

/// Returns the last part of an address's path.
pub(crate) fn file_name(url: &Url) -> &str {
    match url.path().rsplit_once('/') {
        Some((_, name)) => name,
        None => url.path(),
    }
}
