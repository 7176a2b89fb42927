//! What torchup has stored in its cache, all of which it can make again.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Serialize;

use crate::{Result, Scratch, Settings, files};

const PARTS: [(&str, &str); 10] = [
    ("uv", "the uv that torchup fetched"),
    ("wheels", "built extensions"),
    ("native", "the native probe"),
    ("images", "Apptainer's images"),
    ("stamps", "which files of each venv have been hashed"),
    ("results", "the last result of each check"),
    ("logs", "the last 50 logs"),
    ("tmp", "work under way"),
    ("shell", "the start-up files of `torchup shell`"),
    ("rust", "Rust, where bootstrap.sh took it from conda-forge"),
];

#[derive(Serialize)]
pub struct Part {
    pub name: &'static str,
    pub content: &'static str,
    pub bytes: u64,
}

/// Empty ones too.
pub fn parts(settings: &Settings) -> Vec<Part> {
    PARTS
        .into_iter()
        .map(|(name, content)| Part {
            name,
            content,
            bytes: size(&settings.cache_dir().join(name)),
        })
        .collect()
}

fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => files::list(path).iter().map(|entry| size(entry)).sum(),
        found => found.map_or(0, |found| found.blocks() * 512),
    }
}

impl Part {
    /// Leaves the folders in which another torchup is at work. Gives the bytes that are gone.
    pub fn clear(&self, settings: &Settings) -> Result<u64> {
        let folder = settings.cache_dir().join(self.name);
        match self.name {
            "tmp" => Scratch::remove_abandoned(&folder),
            _ => files::remove(&folder)?,
        }
        Ok(self.bytes.saturating_sub(size(&folder)))
    }
}
