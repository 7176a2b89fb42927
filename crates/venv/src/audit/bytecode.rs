//! Finds corrupt `.pyc` files. No RECORD has their hashes, yet Python trusts any whose header fits
//! its source.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, statat};

use super::file_state::FileState;
use super::files::RecordedFile;
use super::marshal;
use super::stamps::Stamps;

const HEADER_BYTES: usize = 16;
/// Bytecode has no recorded hash, so its stamp is made with this one.
const NO_HASH: [u8; 32] = [0; 32];

#[derive(Default)]
pub(super) struct CheckedBytecode {
    /// The corrupt files, relative to site-packages.
    pub(super) corrupt: Vec<String>,
    /// The stamps of the sound files.
    pub(super) stamps: Vec<u64>,
}

/// Checks the bytecode of Python 3.`minor` in every folder that holds a recorded source file.
pub(super) fn check(
    site: &Path,
    recorded: &[RecordedFile],
    minor: u64,
    known: &Stamps,
) -> CheckedBytecode {
    let mut all = CheckedBytecode::default();
    let Ok(root) = File::open(site) else {
        return all;
    };
    // Each folder keeps its last slash, so that site-packages itself is the empty string.
    let mut folders = HashSet::new();
    for file in recorded {
        let path = &file.entry.path;
        if path.ends_with(".py") {
            let end = path.rfind('/').map_or(0, |slash| slash + 1);
            folders.insert(&path[..end]);
        }
    }

    let results: Vec<CheckedBytecode> = folders
        .into_par_iter()
        .filter_map(|folder| check_folder(site, &root, folder, minor, known))
        .collect();
    for result in results {
        all.corrupt.extend(result.corrupt);
        all.stamps.extend(result.stamps);
    }
    all.corrupt.sort();
    all
}

/// `root` is `site`, opened. Returns `None` if the folder has no `__pycache__`.
fn check_folder(
    site: &Path,
    root: &File,
    folder: &str,
    minor: u64,
    known: &Stamps,
) -> Option<CheckedBytecode> {
    let cache = format!("{folder}__pycache__");
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut listing = Dir::new(openat(root, cache.as_str(), flags, Mode::empty()).ok()?).ok()?;
    let tag = format!(".cpython-3{minor}.");
    let mut names = Vec::new();
    for entry in listing.by_ref().flatten() {
        if let Ok(name) = entry.file_name().to_str()
            && name.ends_with(".pyc")
            && name.contains(&tag)
        {
            names.push(name.to_owned());
        }
    }

    // Python may remove a file at any moment, so one that has gone is no fault.
    let mut checked = CheckedBytecode::default();
    for name in names {
        let Ok(stat) = statat(listing.fd().ok()?, name.as_str(), AtFlags::empty()) else {
            continue;
        };
        let state = FileState::from_stat(&stat);
        let stamp = state.stamp(&NO_HASH);
        if known.contains(stamp) {
            checked.stamps.push(stamp);
            continue;
        }
        state.wait_until_settled();
        let path = format!("{cache}/{name}");
        match fs::read(site.join(&path)) {
            Ok(bytes) if is_sound(&bytes, minor) => checked.stamps.push(stamp),
            Ok(_) => checked.corrupt.push(path),
            Err(_) => {}
        }
    }
    Some(checked)
}

fn is_sound(bytes: &[u8], minor: u64) -> bool {
    let Some((header, body)) = bytes.split_at_checked(HEADER_BYTES) else {
        return false;
    };
    // The magic number of every version of Python ends in these two bytes.
    &header[2..4] == b"\r\n" && marshal::is_one_code_object(body, minor)
}
