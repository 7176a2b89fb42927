//! Finds corrupt `.pyc` files. No RECORD has their hashes, yet Python trusts one whose header fits its source.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, statat};

use super::marshal;
use super::stamps::{Stamps, State};
use crate::site::record::Entry;

const HEADER_BYTES: usize = 16;

/// The corrupt files, and stamps for the sound ones.
pub(super) fn check(
    site: &Path,
    entries: &[&Entry],
    minor: u64,
    known: &Stamps,
) -> (Vec<String>, Vec<u64>) {
    let Ok(root) = File::open(site) else {
        return Default::default();
    };
    let sources = entries.iter().filter(|entry| entry.path.ends_with(".py"));
    let folders: HashSet<_> = sources
        .map(|entry| &entry.path[..entry.path.rfind('/').map_or(0, |slash| slash + 1)])
        .collect();
    let tag = format!(".cpython-3{minor}.");
    let check_folder = |folder: &str| -> Option<Vec<Result<u64, String>>> {
        let cache = format!("{folder}__pycache__");
        let mut listing = Dir::new(
            openat(
                &root,
                cache.as_str(),
                OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .ok()?,
        )
        .ok()?;
        let names = listing
            .by_ref()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned));
        let names: Vec<_> = names
            .filter(|name| name.ends_with(".pyc") && name.contains(&tag))
            .collect();
        let verdicts = names.iter().filter_map(|name| {
            let state =
                State::of(&statat(listing.fd().ok()?, name.as_str(), AtFlags::empty()).ok()?);
            let stamp = state.stamp(&[0; 32]);
            if known.contains(stamp) {
                return Some(Ok(stamp));
            }
            state.wait_until_settled();
            let path = format!("{cache}/{name}");
            let bytes = std::fs::read(site.join(&path)).ok()?;
            Some(if is_sound(&bytes, minor) {
                Ok(stamp)
            } else {
                Err(path)
            })
        });
        Some(verdicts.collect())
    };
    let verdicts: Vec<_> = Vec::from_iter(folders)
        .into_par_iter()
        .filter_map(check_folder)
        .flatten_iter()
        .collect();
    let mut corrupt: Vec<_> = verdicts
        .iter()
        .filter_map(|verdict| verdict.clone().err())
        .collect();
    corrupt.sort();
    (corrupt, verdicts.into_iter().flatten().collect())
}

fn is_sound(bytes: &[u8], minor: u64) -> bool {
    bytes.get(2..4) == Some(b"\r\n")
        && bytes
            .get(HEADER_BYTES..)
            .is_some_and(|body| marshal::is_one_code_object(body, minor))
}
