//! Checks files against their RECORD rows in parallel, and hashes only those that it must.

use std::cmp::Reverse;
use std::fs::File;
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, statat};
use torchup_base::digest;

use super::arrivals::Arrivals;
use super::file_state::FileState;
use super::stamps::{FileStamp, Stamps};
use crate::damage::Problem;
use crate::site::record::{Entry, SCRIPT_PREFIX};

pub(super) struct RecordedFile<'a> {
    pub(super) entry: &'a Entry,
    /// If the file was not written after this time, its size is enough and it is not hashed.
    pub(super) unwritten_since_ms: Option<i64>,
}

/// A file that does not match its row.
pub struct FileFault {
    /// The row's index among those that were checked.
    pub index: usize,
    pub problem: Problem,
}

pub(super) struct CheckedFiles {
    pub(super) faults: Vec<FileFault>,
    pub(super) stamps: Vec<FileStamp>,
}

/// What the file's metadata alone shows.
enum StatResult {
    Stamped(FileStamp),
    Accepted,
    Faulty(Problem),
    MustHash(FileState),
}

/// Hashes every one of these files, whatever is known of it, and returns those that do not match.
pub fn hash_all(site: &Path, entries: &[Entry]) -> Vec<FileFault> {
    find_faults(site, entries, &Stamps::default(), &Arrivals::default())
}

/// Returns the files that do not match their rows, and hashes only those of which nothing is known.
pub fn find_faults(
    site: &Path,
    entries: &[Entry],
    known: &Stamps,
    arrivals: &Arrivals,
) -> Vec<FileFault> {
    let recorded: Vec<RecordedFile> = entries
        .iter()
        .map(|entry| RecordedFile {
            entry,
            unwritten_since_ms: None,
        })
        .collect();
    check(site, &recorded, known, arrivals).faults
}

pub(super) fn check(
    site: &Path,
    recorded: &[RecordedFile],
    known: &Stamps,
    arrivals: &Arrivals,
) -> CheckedFiles {
    // Relative to an open folder, the kernel walks only the last parts of each path.
    let folder = File::open(site).ok();
    let results: Vec<StatResult> = recorded
        .par_iter()
        .with_min_len(256)
        .map(|file| stat(folder.as_ref(), file, known))
        .collect();

    let mut faults = Vec::new();
    let mut stamps = Vec::with_capacity(recorded.len());
    let mut to_hash = Vec::new();
    for (index, result) in results.into_iter().enumerate() {
        match result {
            StatResult::Stamped(stamp) => stamps.push(stamp),
            StatResult::Accepted => {}
            StatResult::Faulty(problem) => faults.push(FileFault { index, problem }),
            StatResult::MustHash(state) => to_hash.push((index, state)),
        }
    }

    let fresh_inodes = arrivals.fresh_inodes(to_hash.iter().map(|(_, state)| state));
    let trusted = arrivals.trusted_stamps(to_hash.iter().map(|(_, state)| state));

    // The largest go first and are handed out one at a time, so that no core is left alone with a
    // 500 MB library at the end.
    to_hash.sort_by_key(|(_, state)| Reverse(state.size));
    let hashed: Vec<(usize, Result<FileStamp, Problem>)> = to_hash
        .into_iter()
        .par_bridge()
        .map(|(index, state)| {
            let entry = recorded[index].entry;
            state.wait_until_settled();
            if let Some(hash) = &entry.sha256 {
                let stamps = state.stamps(hash);
                if fresh_inodes.contains(&state.inode)
                    || trusted.binary_search(&stamps.shared).is_ok()
                {
                    return (index, Ok(stamps));
                }
            }
            (index, hash_and_stamp(site, entry, state))
        })
        .collect();
    for (index, result) in hashed {
        match result {
            Ok(stamp) => stamps.push(stamp),
            Err(problem) => faults.push(FileFault { index, problem }),
        }
    }
    faults.sort_by_key(|fault| fault.index);
    CheckedFiles { faults, stamps }
}

fn stat(folder: Option<&File>, file: &RecordedFile, known: &Stamps) -> StatResult {
    let entry = file.entry;
    let Some(folder) = folder else {
        return StatResult::Faulty(Problem::Missing);
    };
    let stat = match statat(folder, entry.path.as_str(), AtFlags::empty()) {
        Ok(stat) if FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile => stat,
        _ => return StatResult::Faulty(Problem::Missing),
    };
    let state = FileState::from_stat(&stat);

    if let Some(recorded) = entry.size
        && recorded != state.size
    {
        let found = state.size;
        return StatResult::Faulty(Problem::Resized { found, recorded });
    }
    if entry.path.starts_with(SCRIPT_PREFIX) && stat.st_mode & 0o111 == 0 {
        return StatResult::Faulty(Problem::NotExecutable);
    }
    let Some(hash) = &entry.sha256 else {
        return StatResult::Accepted;
    };
    let stamp = state.stamps(hash);
    if known.contains(stamp.exact) {
        return StatResult::Stamped(stamp);
    }
    match file.unwritten_since_ms {
        Some(time) if !state.is_newer_than(time) => StatResult::Accepted,
        _ => StatResult::MustHash(state),
    }
}

fn hash_and_stamp(site: &Path, entry: &Entry, state: FileState) -> Result<FileStamp, Problem> {
    let found = digest::of_file(&site.join(&entry.path)).map_err(|_| Problem::Unreadable)?;
    if entry.sha256 == Some(found) {
        Ok(state.stamps(&found))
    } else {
        Err(Problem::Changed)
    }
}
