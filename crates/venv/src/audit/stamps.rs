//! A stamp says that one file, in one exact state, was read and found sound.
//!
//! Any write changes the state, so a stamp never has to be withdrawn. Stamps are only a cache:
//! where they are lost or garbled, the files are read again.

use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::{Settings, digest};

use crate::venv::Venv;

/// The shared stamps cover about ten environments with torch.
const MAX_SHARED_STAMPS: usize = 250_000;

/// The two stamps of one sound file.
#[derive(Clone, Copy)]
pub(super) struct FileStamp {
    /// It covers the change time, which no write can avoid.
    pub(super) exact: u64,
    /// It leaves the change time out, and so still fits once the file has another hard link.
    pub(super) shared: u64,
}

/// The stamps of one venv.
#[derive(Clone, Default)]
pub struct Stamps {
    /// These are in sorted order.
    exact: Vec<u64>,
    /// Only an audit gives these. They are stored for all venvs together.
    shared: Vec<u64>,
}

impl Stamps {
    /// Returns the file in torchup's cache that holds the stamps of `venv`.
    pub fn file(venv: &Venv, settings: &Settings) -> PathBuf {
        let key = digest::key([venv.path().as_os_str().as_encoded_bytes()]);
        settings.cache_dir().join("stamps").join(key)
    }

    pub fn read(venv: &Venv, settings: &Settings) -> Self {
        Self::new(Vec::new(), read_numbers(&Self::file(venv, settings)))
    }

    /// `others` are the exact stamps of files that have no recorded hash.
    pub(super) fn new(files: Vec<FileStamp>, others: Vec<u64>) -> Self {
        let mut exact = others;
        exact.extend(files.iter().map(|stamp| stamp.exact));
        exact.sort_unstable();
        Self {
            exact,
            shared: files.iter().map(|stamp| stamp.shared).collect(),
        }
    }

    /// Returns a copy that also has the exact stamps of `files`. Any older stamp of such a file stays
    /// in it, and matches nothing.
    pub(super) fn extended_with(&self, files: &[FileStamp]) -> Self {
        let mut stamps = self.clone();
        stamps.exact.extend(files.iter().map(|stamp| stamp.exact));
        stamps.exact.sort_unstable();
        stamps
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        to_bytes(&self.exact)
    }

    pub(super) fn contains(&self, stamp: u64) -> bool {
        self.exact.binary_search(&stamp).is_ok()
    }
}

/// The files that were found sound in any venv, the latest first.
///
/// uv links one file of its cache into every venv, and each new link moves the change time. These
/// stamps recognise such a file by its inode, its size and its modification time.
#[derive(Clone, Default)]
pub struct SharedStamps(Vec<u64>);

impl SharedStamps {
    pub fn file(settings: &Settings) -> PathBuf {
        settings.cache_dir().join("stamps/shared")
    }

    pub fn read(settings: &Settings) -> Self {
        Self(read_numbers(&Self::file(settings)))
    }

    /// Puts the files of an audit in front, and forgets the oldest if there are too many.
    pub fn add(&mut self, stamps: &Stamps) {
        let mut new = stamps.shared.clone();
        new.sort_unstable();
        self.0.retain(|old| new.binary_search(old).is_err());
        new.append(&mut self.0);
        new.truncate(MAX_SHARED_STAMPS);
        self.0 = new;
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        to_bytes(&self.0)
    }

    pub(super) fn into_sorted(mut self) -> Vec<u64> {
        self.0.sort_unstable();
        self.0
    }
}

fn read_numbers(file: &Path) -> Vec<u64> {
    let Ok(bytes) = fs::read(file) else {
        return Vec::new();
    };
    let (words, _) = bytes.as_chunks();
    words.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

fn to_bytes(numbers: &[u64]) -> Vec<u8> {
    numbers
        .iter()
        .flat_map(|number| number.to_le_bytes())
        .collect()
}
