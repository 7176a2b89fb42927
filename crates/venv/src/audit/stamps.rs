//! A stamp says that one file, in one exact state, was read and found sound.
//!
//! Any write changes the state, so a stamp never has to be withdrawn. Stamps are only a cache:
//! where they are lost or garbled, the files are read again.

use std::fs;
use std::path::PathBuf;

use torchup_base::{Settings, digest};

use crate::venv::Venv;

/// The stamps of one venv, in sorted order.
#[derive(Clone, Default)]
pub struct Stamps(Vec<u64>);

impl Stamps {
    /// Returns the file in torchup's cache that holds the stamps of `venv`.
    pub fn file(venv: &Venv, settings: &Settings) -> PathBuf {
        let key = digest::key([venv.path().as_os_str().as_encoded_bytes()]);
        settings.cache_dir().join("stamps").join(key)
    }

    pub fn read(venv: &Venv, settings: &Settings) -> Self {
        let Ok(bytes) = fs::read(Self::file(venv, settings)) else {
            return Self::default();
        };
        let (words, _) = bytes.as_chunks();
        words.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0
            .iter()
            .flat_map(|stamp| stamp.to_le_bytes())
            .collect()
    }

    pub(super) fn contains(&self, stamp: u64) -> bool {
        self.0.binary_search(&stamp).is_ok()
    }
}

impl FromIterator<u64> for Stamps {
    fn from_iter<T: IntoIterator<Item = u64>>(stamps: T) -> Self {
        let mut stamps: Vec<u64> = stamps.into_iter().collect();
        stamps.sort_unstable();
        Self(stamps)
    }
}
