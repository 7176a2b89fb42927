//! The part of a file's metadata that changes whenever its contents do.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::Stat;
use torchup_base::digest::Digest;

use super::stamps::FileStamp;

/// These are a little longer than a tick of the clock that a file system takes its times from.
const FINE_TICK: Duration = Duration::from_millis(15);
const WHOLE_SECOND_TICK: Duration = Duration::from_millis(1100);

#[derive(Clone, Copy)]
pub(super) struct FileState {
    pub(super) size: u64,
    pub(super) inode: u64,
    pub(super) links: u64,
    pub(super) modified: Duration,
    /// The inode's change time, which no write can avoid and no user can set.
    changed: Duration,
}

impl FileState {
    #[allow(
        clippy::unnecessary_cast,
        reason = "the fields' types differ between platforms"
    )]
    pub(super) fn from_stat(stat: &Stat) -> Self {
        Self {
            size: stat.st_size as u64,
            inode: stat.st_ino as u64,
            links: stat.st_nlink as u64,
            modified: since_epoch(stat.st_mtime as i64, stat.st_mtime_nsec as u64),
            changed: since_epoch(stat.st_ctime as i64, stat.st_ctime_nsec as u64),
        }
    }

    pub(super) fn is_newer_than(&self, milliseconds: i64) -> bool {
        self.modified.as_millis() as i64 > milliseconds
    }

    /// Returns the stamp of a file in this state that was found to have the hash `content`.
    pub(super) fn stamp(&self, content: &Digest) -> u64 {
        let mut stamp = mix(self.size);
        stamp = mix(stamp ^ self.inode);
        stamp = mix(stamp ^ self.modified.as_nanos() as u64);
        stamp = mix(stamp ^ self.changed.as_nanos() as u64);
        let (words, _) = content.as_chunks();
        for &word in words {
            stamp = mix(stamp ^ u64::from_le_bytes(word));
        }
        stamp
    }

    /// Returns both stamps of a file in this state that was found to have the hash `content`.
    pub(super) fn stamps(&self, content: &Digest) -> FileStamp {
        let at_any_change_time = Self {
            changed: Duration::ZERO,
            ..*self
        };
        FileStamp {
            exact: self.stamp(content),
            shared: at_any_change_time.stamp(content),
        }
    }

    /// Waits until the file's last change lies a whole tick of the clock in the past. Another
    /// write within the same tick would leave the state as it is, and so go unnoticed.
    pub(super) fn wait_until_settled(&self) {
        let tick = if self.changed.subsec_nanos() == 0 {
            WHOLE_SECOND_TICK
        } else {
            FINE_TICK
        };
        // A change time in the future means that a server's clock is off. Waiting would not help.
        if let Ok(now) = SystemTime::now().duration_since(UNIX_EPOCH)
            && let Some(age) = now.checked_sub(self.changed)
        {
            std::thread::sleep(tick.saturating_sub(age));
        }
    }
}

fn since_epoch(seconds: i64, nanoseconds: u64) -> Duration {
    Duration::new(seconds.max(0) as u64, (nanoseconds % 1_000_000_000) as u32)
}

/// This is one step of SplitMix64. Stamps are stored, and the standard library's hasher may change
/// between versions of Rust.
fn mix(value: u64) -> u64 {
    let mut mixed = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
