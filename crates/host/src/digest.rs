//! SHA-256 of files and of lists of words.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest as _, Sha256};

pub type Digest = [u8; 32];

pub fn of_bytes(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

pub fn of_file(path: &Path) -> io::Result<Digest> {
    let mut file = File::open(path)?;
    let mut buffer = vec![0; file.metadata()?.len().clamp(1 << 12, 1 << 17) as usize];
    let mut hasher = Sha256::new();
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(hasher.finalize().into()),
            Ok(read) => hasher.update(&buffer[..read]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// A short name for a list of words, for a folder in the cache.
pub fn key(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for word in words {
        hasher.update((word.as_ref().len() as u64).to_le_bytes());
        hasher.update(word);
    }
    hex::encode(&hasher.finalize()[..8])
}
