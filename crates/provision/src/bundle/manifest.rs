//! `bundle.json`, which lists each file with its hash. It is written last, so a bundle without it
//! is incomplete.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use torchup_base::{IoContext, Result, digest};

pub(super) const FORMAT: u32 = 1;
pub(super) const MANIFEST: &str = "bundle.json";
pub(super) const LOCK: &str = "pylock.toml";
pub(super) const PROGRAM: &str = "torchup";
pub(super) const WHEELS: &str = "wheels";
pub(super) const SOURCES: &str = "sources";

#[derive(Deserialize, Serialize)]
pub struct Manifest {
    pub(super) format: u32,
    /// What the target must have itself.
    pub needs: Vec<String>,
    pub(super) files: Vec<BundledFile>,
}

#[derive(PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct BundledFile {
    /// The file's path, relative to the bundle's root.
    pub(super) path: PathBuf,
    pub(super) size: u64,
    pub(super) sha256: String,
}

impl Manifest {
    /// Returns `None` unless `file` is a manifest.
    pub(super) fn read(file: &Path) -> Option<Self> {
        // Opening a pipe could block for ever.
        if !file.is_file() {
            return None;
        }
        Self::from_reader(File::open(file).ok()?)
    }

    pub(super) fn from_reader(reader: impl Read) -> Option<Self> {
        serde_json::from_reader(BufReader::new(reader)).ok()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    pub(super) fn find(&self, folder: &str, name: &str) -> Option<&BundledFile> {
        let path = Path::new(folder).join(name);
        self.files.iter().find(|file| file.path == path)
    }
}

impl BundledFile {
    /// Describes `file`, which has or will have `path` in the bundle.
    pub(super) fn describe(path: &Path, file: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            sha256: digest::hex_of_file(file)?,
            size: file.metadata().or_could_not("read", file)?.len(),
        })
    }
}
