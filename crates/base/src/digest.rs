//! SHA-256 of files and of lists of words.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

// ring, since its assembly is also fast on processors without SHA instructions.
use ring::digest::{Context, SHA256};

use crate::{IoContext, Result};

pub type Digest = [u8; 32];

fn finish(hasher: Context) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(hasher.finish().as_ref());
    digest
}

pub fn of_bytes(bytes: &[u8]) -> Digest {
    let mut hasher = Context::new(&SHA256);
    hasher.update(bytes);
    finish(hasher)
}

pub fn of_file(path: &Path) -> io::Result<Digest> {
    let mut file = File::open(path)?;
    let mut buffer = vec![0; file.metadata()?.len().clamp(1 << 12, 1 << 17) as usize];
    let mut hasher = Context::new(&SHA256);
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(finish(hasher)),
            Ok(read) => hasher.update(&buffer[..read]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

pub fn hex_of_file(path: &Path) -> Result<String> {
    of_file(path).map(hex::encode).or_could_not("read", path)
}

/// A short name for a list of words, for a folder in the cache.
pub fn key(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Context::new(&SHA256);
    for word in words {
        hasher.update(&(word.as_ref().len() as u64).to_le_bytes());
        hasher.update(word.as_ref());
    }
    hex::encode(&finish(hasher)[..8])
}
