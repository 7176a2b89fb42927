//! What torchup has stored in its cache, all of which it can make again.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use crate::error::Result;
use crate::files;
use crate::scratch::Scratch;
use crate::settings::Settings;

/// Running copies of torchup have their working folders in this part.
const SCRATCH_PART: &str = "tmp";
/// So do running builds in this one.
pub const BUILDS_PART: &str = "builds";
/// The commands that were started over SSH keep their output in this one.
pub const SSH_PART: &str = "ssh";
/// Each row is the name of a folder in the cache, and what it holds.
const PARTS: [(&str, &str); 13] = [
    ("uv", "the uv that torchup fetched"),
    ("wheels", "built extensions"),
    (BUILDS_PART, "builds that were cut off, to go on from"),
    ("conda", "nvcc, where it came from conda-forge"),
    ("native", "the native probe"),
    ("images", "Apptainer's images"),
    ("stamps", "which files of each venv have been hashed"),
    ("results", "the last result of each check"),
    ("logs", "the last 50 logs"),
    (SCRATCH_PART, "work under way"),
    ("shell", "the start-up files of `torchup shell`"),
    (SSH_PART, "the output of commands that came over SSH"),
    ("rust", "Rust, where bootstrap.sh took it from conda-forge"),
];
/// `stat` counts a file's blocks in this unit, whatever the file system's own is.
const STAT_BLOCK_BYTES: u64 = 512;

/// One folder of torchup's cache.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CachePart")]
pub struct Part {
    pub name: &'static str,
    /// What the folder holds, in words.
    pub content: &'static str,
    /// The space that the folder takes on the disk.
    pub bytes: u64,
}

/// Returns every part of the cache with its size, including the parts that are empty.
pub fn parts(settings: &Settings) -> Vec<Part> {
    let cache = settings.cache_dir();
    PARTS
        .into_iter()
        .map(|(name, content)| Part {
            name,
            content,
            bytes: disk_usage(&cache.join(name)),
        })
        .collect()
}

impl Part {
    /// Removes the part, except the folders in which another torchup is at work. Returns the
    /// number of bytes that were freed.
    pub fn clear(&self, settings: &Settings) -> Result<u64> {
        let folder = settings.cache_dir().join(self.name);
        if self.name == SCRATCH_PART || self.name == BUILDS_PART {
            Scratch::remove_abandoned(&folder);
        } else {
            files::remove(&folder)?;
        }
        Ok(self.bytes.saturating_sub(disk_usage(&folder)))
    }
}

/// Returns the space that a file or a folder's files take. What cannot be read counts as nothing.
fn disk_usage(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else {
        return 0;
    };
    if metadata.is_dir() {
        files::list(path)
            .iter()
            .map(|entry| disk_usage(entry))
            .sum()
    } else {
        metadata.blocks() * STAT_BLOCK_BYTES
    }
}
