//! Recognises, among the files that a change has just brought, those that need no hash.
//!
//! uv has checked each file that it has only just unpacked against its wheel's CRC-32. Hashing them
//! would add a fifth to the time of a cold install, and find nothing. A file that uv has linked from
//! its cache needs no hash if it was found sound in another venv and has not been written since.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::file_state::FileState;
use super::stamps::SharedStamps;

/// A smaller install is hashed all the same. That costs nothing, and finds a wheel whose own
/// RECORD is wrong.
const MIN_BYTES: u64 = 16 << 20;
/// A fresh file has one link in uv's cache and one in this venv. With fewer it is a copy, perhaps
/// of an old file. With more it may have been edited through another venv.
const FRESH_LINKS: u64 = 2;

/// What is known of the files that have just arrived. The default knows nothing.
#[derive(Clone, Default)]
pub struct Arrivals {
    /// The span of time during which uv was unpacking.
    start: Duration,
    end: Duration,
    /// The shared stamps, in sorted order.
    sound_elsewhere: Vec<u64>,
}

impl Arrivals {
    pub fn new(shared: SharedStamps) -> Self {
        Self {
            sound_elsewhere: shared.into_sorted(),
            ..Self::default()
        }
    }

    /// Both times must be by the file system's own clock, which on a cluster is a server's.
    pub fn set_unpacking_time(&mut self, start: SystemTime, end: SystemTime) {
        if let Ok(start) = start.duration_since(UNIX_EPOCH)
            && let Ok(end) = end.duration_since(UNIX_EPOCH)
        {
            self.start = start;
            self.end = end;
        }
    }

    /// Returns the shared stamps that can stand in for hashing `files`, in sorted order.
    pub(super) fn trusted_stamps<'a>(&self, files: impl Iterator<Item = &'a FileState>) -> &[u64] {
        if files.map(|file| file.size).sum::<u64>() < MIN_BYTES {
            return &[];
        }
        &self.sound_elsewhere
    }

    /// Returns the inodes that need no hash. `files` lists a file once for each of its owners.
    pub(super) fn fresh_inodes<'a>(
        &self,
        files: impl Iterator<Item = &'a FileState>,
    ) -> HashSet<u64> {
        let mut owner_counts: HashMap<u64, u32> = HashMap::new();
        let mut bytes = 0;
        for file in files {
            if file.links == FRESH_LINKS && self.start < file.modified && file.modified <= self.end
            {
                *owner_counts.entry(file.inode).or_default() += 1;
                bytes += file.size;
            }
        }
        if bytes < MIN_BYTES {
            return HashSet::new();
        }
        // Where two packages own a file, only its hash says whose copy it is.
        owner_counts.retain(|_, owners| *owners == 1);
        owner_counts.into_keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// Writes a file with this many links, at a later time than the one before.
    fn write(folder: &Path, name: &str, bytes: u64, links: u64) -> FileState {
        std::thread::sleep(Duration::from_millis(20));
        let path = folder.join(name);
        fs::File::create(&path).unwrap().set_len(bytes).unwrap();
        for link in 1..links {
            fs::hard_link(&path, folder.join(format!("{name}{link}"))).unwrap();
        }
        FileState::from_stat(&rustix::fs::stat(path).unwrap())
    }

    #[test]
    fn only_a_new_file_with_two_links_and_one_owner_counts() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let old = write(folder, "old", 1, 2);
        let large = write(folder, "large", MIN_BYTES, 2);
        let small = write(folder, "small", 1, 2);
        let twice = write(folder, "twice", 1, 2);
        let copied = write(folder, "copied", 1, 1);
        let shared = write(folder, "shared", 1, 3);
        let later = write(folder, "later", 1, 2);
        let mut unpacked = Arrivals::default();
        unpacked.set_unpacking_time(UNIX_EPOCH + old.modified, UNIX_EPOCH + shared.modified);

        let files = [old, large, small, twice, twice, copied, shared, later];
        assert_eq!(
            unpacked.fresh_inodes(files.iter()),
            [large.inode, small.inode].into()
        );
        assert!(unpacked.fresh_inodes([small].iter()).is_empty());
    }
}
