//! Checks files against their RECORD rows, in parallel, hashing only those without a stamp.

use std::fmt;
use std::fs::File;
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, statat};
use torchup_base::digest;

use super::stamps::{Stamps, State};
use super::unpacked::Unpacked;
use crate::site::record::Entry;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Missing,
    Resized { found: u64, recorded: u64 },
    Changed,
    Unreadable,
    NotExecutable,
}

pub(crate) struct Checked {
    /// By index into the entries.
    pub(crate) faults: Vec<(usize, Fault)>,
    pub(crate) stamps: Vec<u64>,
}

enum Look {
    Sound(Option<u64>),
    Faulty(Fault),
    Touched(State),
}

pub(crate) fn check(site: &Path, entries: &[&Entry], known: &Stamps) -> Checked {
    check_since(site, entries, known, &Unpacked::default(), |_| None)
}

/// A file that has not been written since the time in `since`, in milliseconds, is taken on its size alone.
pub(super) fn check_since(
    site: &Path,
    entries: &[&Entry],
    known: &Stamps,
    unpacked: &Unpacked,
    since: impl Fn(usize) -> Option<i64>,
) -> Checked {
    // Relative to an open folder, the kernel walks only the last parts of each path.
    let folder = File::open(site).ok();
    let looks: Vec<_> = entries
        .par_iter()
        .with_min_len(256)
        .map(|entry| look(folder.as_ref(), entry, known))
        .collect();
    let mut checked = Checked {
        faults: Vec::new(),
        stamps: Vec::with_capacity(entries.len()),
    };
    let mut touched = Vec::new();
    for (index, look) in looks.into_iter().enumerate() {
        match look {
            Look::Sound(stamp) => checked.stamps.extend(stamp),
            Look::Faulty(fault) => checked.faults.push((index, fault)),
            Look::Touched(state) if since(index).is_some_and(|time| !state.is_newer_than(time)) => {
            }
            Look::Touched(state) => touched.push((index, state)),
        }
    }
    let new = unpacked.among(touched.iter().map(|(_, state)| state));
    // The largest first and one at a time, so that no core is left alone with a 500 MB library at the end.
    touched.sort_by_key(|(_, state)| std::cmp::Reverse(state.size));
    let hashed: Vec<_> = touched
        .into_iter()
        .par_bridge()
        .map(|(index, state)| {
            (
                index,
                vouch(site, entries[index], state, new.contains(&state.inode)),
            )
        })
        .collect();
    for (index, outcome) in hashed {
        match outcome {
            Ok(stamp) => checked.stamps.push(stamp),
            Err(fault) => checked.faults.push((index, fault)),
        }
    }
    checked.faults.sort_by_key(|&(index, _)| index);
    checked
}

fn look(folder: Option<&File>, entry: &Entry, known: &Stamps) -> Look {
    let found =
        folder.and_then(|folder| statat(folder, entry.path.as_str(), AtFlags::empty()).ok());
    let Some(stat) =
        found.filter(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)
    else {
        return Look::Faulty(Fault::Missing);
    };
    let state = State::of(&stat);
    match (entry.size, &entry.sha256) {
        (Some(recorded), _) if recorded != state.size => Look::Faulty(Fault::Resized {
            found: state.size,
            recorded,
        }),
        _ if is_script(entry) && stat.st_mode & 0o111 == 0 => Look::Faulty(Fault::NotExecutable),
        (_, None) => Look::Sound(None),
        (_, Some(digest)) if known.contains(state.stamp(digest)) => {
            Look::Sound(Some(state.stamp(digest)))
        }
        _ => Look::Touched(state),
    }
}

fn is_script(entry: &Entry) -> bool {
    entry.path.starts_with("../../../bin/")
}

/// The file's stamp, if it is sound.
fn vouch(site: &Path, entry: &Entry, state: State, is_new: bool) -> Result<u64, Fault> {
    state.wait_until_settled();
    if let Some(recorded) = entry.sha256.filter(|_| is_new) {
        return Ok(state.stamp(&recorded));
    }
    let found = digest::of_file(&site.join(&entry.path)).map_err(|_| Fault::Unreadable)?;
    if entry.sha256 == Some(found) {
        Ok(state.stamp(&found))
    } else {
        Err(Fault::Changed)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("is missing"),
            Self::Resized { found, recorded } => write!(f, "has {found} bytes, not {recorded}"),
            Self::Changed => f.write_str("was changed"),
            Self::Unreadable => f.write_str("cannot be read"),
            Self::NotExecutable => f.write_str("is not executable"),
        }
    }
}
