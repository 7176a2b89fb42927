//! A stamp says: this file, in this very state, was read and found sound.
//!
//! The state includes the inode's change time, which no write can avoid and no user can set.
//! Stamps are only a cache. Where they are lost or garbled, files are read again.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::Stat;
use torchup_base::{digest, dirs, files};

use crate::Venv;

/// Sorted.
#[derive(Default)]
pub(crate) struct Stamps(Vec<u64>);

impl Stamps {
    fn path(venv: &Venv) -> PathBuf {
        dirs::cache()
            .join("stamps")
            .join(digest::key([venv.path().as_os_str().as_encoded_bytes()]))
    }

    pub(crate) fn read(venv: &Venv) -> Self {
        let bytes = std::fs::read(Self::path(venv)).unwrap_or_default();
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect()
    }

    /// Failing to write costs the next run time, nothing else.
    pub(crate) fn write(&self, venv: &Venv) {
        let bytes: Vec<u8> = self
            .0
            .iter()
            .flat_map(|stamp| stamp.to_le_bytes())
            .collect();
        if std::fs::read(Self::path(venv)).unwrap_or_default() != bytes {
            let _ = files::write_atomically(&Self::path(venv), &bytes);
        }
    }

    pub(super) fn contains(&self, stamp: u64) -> bool {
        self.0.binary_search(&stamp).is_ok()
    }
}

impl FromIterator<u64> for Stamps {
    fn from_iter<T: IntoIterator<Item = u64>>(stamps: T) -> Self {
        let mut stamps = Vec::from_iter(stamps);
        stamps.sort_unstable();
        Self(stamps)
    }
}

#[derive(Clone, Copy)]
pub(super) struct State {
    pub(super) size: u64,
    pub(super) inode: u64,
    pub(super) links: u64,
    pub(super) modified: Duration,
    changed: Duration,
}

impl State {
    // The fields' types differ between platforms.
    #[allow(clippy::unnecessary_cast)]
    pub(super) fn of(stat: &Stat) -> Self {
        let time = |seconds: i64, nanos: u64| {
            Duration::new(seconds.max(0) as u64, (nanos % 1_000_000_000) as u32)
        };
        Self {
            size: stat.st_size as u64,
            inode: stat.st_ino as u64,
            links: stat.st_nlink as u64,
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as u64),
            changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as u64),
        }
    }

    pub(super) fn is_newer_than(&self, milliseconds: i64) -> bool {
        self.modified.as_millis() as i64 > milliseconds
    }

    /// `content` is what the file was found to hold.
    pub(super) fn stamp(&self, content: &digest::Digest) -> u64 {
        let own = [
            self.size,
            self.inode,
            self.modified.as_nanos() as u64,
            self.changed.as_nanos() as u64,
        ];
        // SplitMix64's finaliser: stable across Rust versions, as the standard hasher is not.
        own.into_iter()
            .chain(
                content
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(u64::from_le_bytes),
            )
            .fold(0, |state: u64, word| {
                let mixed = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
                let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
                let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
                mixed ^ (mixed >> 31)
            })
    }

    /// A write within the same tick of the file system's clock would leave the state as it is.
    pub(super) fn wait_until_settled(&self) {
        let tick = Duration::from_millis(if self.changed.subsec_nanos() == 0 {
            1100
        } else {
            15
        });
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        // A change time in the future means that a server's clock is off, and waiting would not help.
        if let Some(age) = now.checked_sub(self.changed) {
            std::thread::sleep(tick.saturating_sub(age));
        }
    }
}
