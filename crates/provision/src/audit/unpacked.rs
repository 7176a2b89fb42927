//! Tells the large files that uv has only just unpacked. It has checked each against its wheel's CRC-32, and nothing
//! can have damaged them since, so hashing them would add a tenth to a cold install and find nothing.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::stamps::State;

/// Smaller files are hashed all the same, which costs little and finds a wheel whose own RECORD is wrong.
const LEAST_BYTES: u64 = 1 << 20;
/// The cache's and this venv's. A copy may be of an old file, and through a third link it may have been edited.
const LINKS: u64 = 2;

/// The time that one run of uv took, by the file system's own clock, which on a cluster is a server's.
#[derive(Clone, Default)]
pub(crate) struct Unpacked(Range<Duration>);

impl Unpacked {
    pub(crate) fn during<T>(folder: &Path, install: impl FnOnce() -> T) -> (T, Self) {
        let now = || Some(State::of(&rustix::fs::fstat(tempfile::tempfile_in(folder).ok()?).ok()?).modified);
        let (start, outcome, end) = (now(), install(), now());
        (outcome, start.zip(end).map(|(start, end)| Self(start..end)).unwrap_or_default())
    }

    pub(super) fn contains(&self, file: &State) -> bool {
        file.size >= LEAST_BYTES && file.links == LINKS && file.modified > self.0.start && file.modified <= self.0.end
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_large_new_file_with_two_links_counts() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let state = |name: &str| State::of(&rustix::fs::stat(path(name)).unwrap());
        let write = |name: &str, bytes: u64, links: u64| {
            std::thread::sleep(Duration::from_millis(20));
            fs::write(path(name), vec![0; bytes as usize]).unwrap();
            (1..links).for_each(|link| fs::hard_link(path(name), path(&format!("{name}{link}"))).unwrap());
        };
        write("old", LEAST_BYTES, 2);
        let ((), unpacked) = Unpacked::during(folder.path(), || {
            write("new", LEAST_BYTES, 2);
            write("small", LEAST_BYTES - 1, 2);
            write("copied", LEAST_BYTES, 1);
            write("shared", LEAST_BYTES, 3);
        });
        write("later", LEAST_BYTES, 2);
        let names = ["old", "new", "small", "copied", "shared", "later"];
        assert_eq!(Vec::from_iter(names.into_iter().filter(|name| unpacked.contains(&state(name)))), ["new"]);
    }
}
