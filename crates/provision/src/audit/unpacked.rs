//! Tells the files that uv has only just unpacked. It has checked each against its wheel's CRC-32, and nothing can have
//! damaged them since, so hashing them would add a fifth to a cold install and find nothing.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::stamps::State;

/// A smaller install is hashed all the same, which costs nothing and finds a wheel whose own RECORD is wrong.
const LEAST_BYTES: u64 = 16 << 20;
/// The cache's and this venv's. A copy may be of an old file, and through a third link it may have been edited.
const LINKS: u64 = 2;

/// The time that one run of uv took, by the file system's own clock, which on a cluster is a server's.
#[derive(Clone, Default)]
pub(crate) struct Unpacked(Range<Duration>);

impl Unpacked {
    pub(crate) fn during<T>(folder: &Path, install: impl FnOnce() -> T) -> (T, Self) {
        let now = || {
            Some(State::of(&rustix::fs::fstat(tempfile::tempfile_in(folder).ok()?).ok()?).modified)
        };
        let (start, outcome, end) = (now(), install(), now());
        (
            outcome,
            start
                .zip(end)
                .map(|(start, end)| Self(start..end))
                .unwrap_or_default(),
        )
    }

    /// The inodes that need no hash. `files` has a file once for each package that owns it.
    pub(super) fn among<'a>(&self, files: impl Iterator<Item = &'a State>) -> HashSet<u64> {
        let (mut owners, mut bytes) = (HashMap::<u64, u32>::new(), 0);
        for file in files.filter(|file| {
            file.links == LINKS && self.0.start < file.modified && file.modified <= self.0.end
        }) {
            *owners.entry(file.inode).or_default() += 1;
            bytes += file.size;
        }
        // Of two owners, only the hash says whose it is.
        owners
            .into_iter()
            .filter(|&(_, owners)| owners == 1 && bytes >= LEAST_BYTES)
            .map(|(inode, _)| inode)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_new_file_with_two_links_and_one_owner_counts() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let state = |name: &str| State::of(&rustix::fs::stat(path(name)).unwrap());
        let write = |name: &str, bytes: u64, links: u64| {
            std::thread::sleep(Duration::from_millis(20));
            fs::File::create(path(name))
                .unwrap()
                .set_len(bytes)
                .unwrap();
            (1..links).for_each(|link| {
                fs::hard_link(path(name), path(&format!("{name}{link}"))).unwrap()
            });
        };
        write("old", 1, 2);
        let ((), unpacked) = Unpacked::during(folder.path(), || {
            write("large", LEAST_BYTES, 2);
            write("small", 1, 2);
            write("twice", 1, 2);
            write("copied", 1, 1);
            write("shared", 1, 3);
        });
        write("later", 1, 2);
        let files = [
            "old", "large", "small", "twice", "twice", "copied", "shared", "later",
        ]
        .map(state);
        assert_eq!(
            unpacked.among(files.iter()),
            [state("large").inode, state("small").inode].into()
        );
        assert!(unpacked.among([state("small")].iter()).is_empty());
    }
}
