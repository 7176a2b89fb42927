//! All that a machine without a network needs: a lock, its files, the extensions' sources, their build tools, and uv.
//!
//! `bundle.json` lists each file with its hash. It is written last, so a bundle without it is incomplete.

mod gather;
mod open;

use std::path::{Path, PathBuf};

pub use gather::bundle;
pub use open::Bundle;
use serde::{Deserialize, Serialize};
use torchup_base::{IoContext, Result, digest};

const FORMAT: u32 = 1;
const MANIFEST: &str = "bundle.json";
const LOCK: &str = "pylock.toml";
const WHEELS: &str = "wheels";
const SOURCES: &str = "sources";

#[derive(Deserialize, Serialize)]
pub struct Manifest {
    format: u32,
    /// What the target must have itself.
    pub needs: Vec<String>,
    files: Vec<Entry>,
}

#[derive(PartialEq, Eq, Deserialize, Serialize)]
struct Entry {
    path: PathBuf,
    size: u64,
    sha256: String,
}

impl Manifest {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|entry| entry.size).sum()
    }
}

impl Entry {
    fn of(root: &Path, path: &Path) -> Result<Self> {
        let file = root.join(path);
        let sha256 = digest::hex_of_file(&file)?;
        Ok(Self {
            path: path.into(),
            size: file.metadata().or_could_not("read", &file)?.len(),
            sha256,
        })
    }
}
