//! SHA-256 of files and of lists of words.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

// ring is used because its assembly is fast even on processors without SHA instructions.
use ring::digest::{Context, SHA256};

use crate::error::{IoContext, Result};

/// Most of a venv's files are small, so a file's buffer is sized to it, within these bounds.
const MIN_BUFFER_BYTES: u64 = 4 << 10;
const MAX_BUFFER_BYTES: u64 = 128 << 10;

pub type Digest = [u8; 32];

pub fn of_bytes(bytes: &[u8]) -> Digest {
    let mut hasher = Context::new(&SHA256);
    hasher.update(bytes);
    finish(hasher)
}

pub fn of_file(path: &Path) -> io::Result<Digest> {
    let mut file = File::open(path)?;
    let file_bytes = file.metadata()?.len();
    let mut buffer = vec![0; file_bytes.clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES) as usize];
    let mut hasher = Context::new(&SHA256);
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(finish(hasher)),
            Ok(length) => hasher.update(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Returns a file's digest as `sha256sum` prints it.
pub fn hex_of_file(path: &Path) -> Result<String> {
    let digest = of_file(path).or_could_not("read", path)?;
    Ok(hex::encode(digest))
}

/// Returns 16 hexadecimal digits that stand for a list of words, as the name of a cached folder.
pub fn key(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    format!("{:016x}", key_number(words))
}

/// Returns the same as [`key`], as a number.
pub fn key_number(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    let mut hasher = Context::new(&SHA256);
    for word in words {
        let word = word.as_ref();
        // The length keeps ["ab", "c"] apart from ["a", "bc"].
        hasher.update(&(word.len() as u64).to_le_bytes());
        hasher.update(word);
    }
    let mut start = [0; 8];
    start.copy_from_slice(&finish(hasher)[..8]);
    u64::from_be_bytes(start)
}

fn finish(hasher: Context) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(hasher.finish().as_ref());
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_never_changes_since_it_names_what_is_cached() {
        assert_eq!(key(["ab", "c"]), "43ee655579de01ca");
    }
}
