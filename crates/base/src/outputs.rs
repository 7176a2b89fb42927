//! The one rule for a file that the user asks torchup to write outside a venv and the cache.
//!
//! An output replaces only what torchup itself wrote there. A file of another kind is refused, and
//! one of torchup's that has been edited since is saved. A link is followed, and stays a link.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};
use crate::error_kind::ErrorKind;
use crate::{digest, files};

/// The kernel follows this many links in a row.
const MAX_LINKS: usize = 40;
/// No text that torchup writes is longer than this.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// A kind of text file that torchup writes whole. Its last line is a comment with a checksum of
/// the rest, by which a later run tells whether it has been edited.
pub struct TextFormat {
    /// What such a file is called in an error, as in "a lock of torchup's".
    pub description: &'static str,
    /// The option that names the file.
    pub option: &'static str,
    /// What begins and what ends a comment in this format.
    pub comment: (&'static str, &'static str),
    /// Says whether a text is of this format, edited or not.
    pub recognise: fn(&str) -> bool,
}

impl TextFormat {
    /// Fails if [`Self::write`] would refuse `path`. Call this before any long work.
    pub fn validate(&self, path: &Path) -> Result<()> {
        self.read_previous(path)?;
        Ok(())
    }

    /// Writes `text` to `path`. Returns the place of the old file's copy, if it had to be saved.
    pub fn write(&self, path: &Path, text: &str) -> Result<Option<PathBuf>> {
        let previous = self.read_previous(path)?;
        let mut body = text.to_owned();
        if !body.ends_with('\n') {
            body.push('\n');
        }
        let mut saved = None;
        if !previous.trim().is_empty() && previous != body && !self.is_unedited(&previous) {
            saved = Some(save_copy(path)?);
        }
        replace(path, self.with_checksum(&body).as_bytes())?;
        Ok(saved)
    }

    /// Returns the text that is at `path` now. It is empty if there is no file.
    fn read_previous(&self, path: &Path) -> Result<String> {
        let Ok(metadata) = path.metadata() else {
            resolve(path)?;
            return Ok(String::new());
        };
        let mut text = String::new();
        // Reading a pipe or a device could block for ever.
        if metadata.is_file()
            && metadata.len() <= MAX_TEXT_BYTES
            && let Ok(mut file) = File::open(path)
            && file.read_to_string(&mut text).is_ok()
            && (text.trim().is_empty() || (self.recognise)(&text))
        {
            return Ok(text);
        }
        Err(refusal(path, self.description, self.option))
    }

    fn with_checksum(&self, body: &str) -> String {
        let (start, end) = self.comment;
        let checksum = digest::key([body]);
        format!("{body}{start}Written by torchup, with the checksum {checksum}{end}\n")
    }

    fn is_unedited(&self, text: &str) -> bool {
        match text.trim_end().rfind('\n') {
            Some(end) => self.with_checksum(&text[..=end]) == text,
            None => false,
        }
    }
}

/// Returns the error for an output whose place is taken by something that is not `description`.
pub fn refusal(path: &Path, description: &str, option: &str) -> Error {
    Error::bad_input(
        ErrorKind::BadArguments,
        format!(
            "{} is there, and is not {description}; nothing was touched",
            path.display()
        ),
        format!("give {option} another name, or move that away"),
    )
}

/// Returns the warning for something of the user's that an output has displaced.
pub fn saved_warning(path: &Path, saved: &Path) -> String {
    format!(
        "{} may hold something that torchup did not write, so it is saved as {}",
        path.display(),
        saved.display()
    )
}

/// Returns the absolute path that a write to `path` reaches. Unlike `canonicalize`, it also follows
/// a link to a file that does not exist yet.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let mut place = files::absolute(path);
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&place) else {
            return Ok(place);
        };
        place.pop();
        place.push(target);
    }
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        format!("{} is a link that leads in a circle", path.display()),
        "remove that link, or choose another name",
    ))
}

/// Replaces the file that `path` leads to in one step, and keeps its mode. The caller must have
/// made sure that nothing of the user's is lost.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let file = resolve(path)?;
    let previous = file.metadata();
    files::write_atomically(&file, contents)?;
    if let Ok(previous) = previous {
        // Some file systems have no modes, and the output is still good there.
        let _ = fs::set_permissions(&file, previous.permissions());
    }
    Ok(())
}

/// Copies the file that `path` leads to beside itself, and returns the copy's path.
pub fn save_copy(path: &Path) -> Result<PathBuf> {
    let file = resolve(path)?;
    let copy = unused_name_for_saving(&file);
    fs::copy(&file, &copy).or_could_not("write", &copy)?;
    Ok(copy)
}

/// Returns the first of `PATH.saved`, `PATH.saved-2` and so on that is not taken.
pub fn unused_name_for_saving(path: &Path) -> PathBuf {
    let mut suffix = ".saved".to_owned();
    let mut number = 1;
    loop {
        let mut name = path.as_os_str().to_owned();
        name.push(&suffix);
        if fs::symlink_metadata(&name).is_err() {
            return name.into();
        }
        number += 1;
        suffix = format!(".saved-{number}");
    }
}
