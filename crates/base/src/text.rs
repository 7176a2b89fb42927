//! Text in and out: files as people save them, and figures and paths as people read them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// The most that is read of a profile or a host file.
pub const MAX_INPUT_BYTES: u64 = 1 << 20;

/// Reads a user's file as UTF-8 or UTF-16, without its byte order mark and with `\n` line ends.
/// `what` names the sort of file, as in "profile".
pub fn read_input(path: &Path, what: &str, kind: ErrorKind) -> Result<String> {
    read_input_up_to(path, what, kind, MAX_INPUT_BYTES)
}

pub fn read_input_up_to(
    path: &Path,
    what: &str,
    kind: ErrorKind,
    max_bytes: u64,
) -> Result<String> {
    let refuse = |problem: String, fix: &str| {
        Error::bad_input(kind.clone(), format!("{}{problem}", path.display()), fix)
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|cause| {
            refuse(
                format!(": cannot read this {what}: {cause}"),
                "check the path",
            )
        })?;
    if bytes.len() as u64 > max_bytes {
        return Err(refuse(
            format!(": a {what} may be {} at most", human_bytes(max_bytes)),
            "check that this is the right file",
        ));
    }
    decode(&bytes).map_err(|line| {
        refuse(
            format!(":{line}: this is not UTF-8 text"),
            "save the file as UTF-8",
        )
    })
}

/// The error is the line on which decoding stopped.
fn decode(bytes: &[u8]) -> std::result::Result<String, usize> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| 1_usize)
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => std::str::from_utf8(bytes)
            .map_err(|error| line_at(bytes, error.valid_up_to()))?
            .to_owned(),
    };
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// A word as it must be typed in a POSIX shell.
pub fn shell_word(word: impl AsRef<Path>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).map_or_else(|_| word.to_string(), Into::into)
}

pub fn human_bytes(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// "1 package", "2 packages".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few items, then how many more there are.
pub fn some_of(
    items: impl IntoIterator<Item = impl ToString>,
    most: usize,
    separator: &str,
) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len().saturating_sub(most) {
        0 => items.join(separator),
        more => format!("{} and {more} more", items[..most].join(separator)),
    }
}

/// The line, from 1, that holds the byte at `offset`.
pub fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes
        .iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
}

/// To the millisecond, for a report.
pub fn rounded_seconds(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

/// "13" of "13.0".
pub fn major_of(version: &str) -> &str {
    version.split('.').next().unwrap_or_default()
}

/// What a file such as `torch/version.py` assigns to `name`, without its quotes.
pub fn python_constant<'a>(source: &'a str, name: &str) -> Option<&'a str> {
    let mut assignments = source.lines().filter_map(|line| line.split_once('='));
    let (_, value) = assignments.find(|(left, _)| {
        left.split(':')
            .next()
            .is_some_and(|left| left.trim() == name)
    })?;
    Some(value.trim().trim_matches(['\'', '"']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_what_windows_saves() {
        assert_eq!(decode(b"\xEF\xBB\xBFa\r\nb").unwrap(), "a\nb");
        assert_eq!(decode(b"\xFF\xFEa\0\r\0\n\0").unwrap(), "a\n");
        assert_eq!(decode(b"\xFE\xFF\0a").unwrap(), "a");
    }

    #[test]
    fn names_the_line_of_a_bad_byte() {
        assert_eq!(decode(b"a\nb\ncaf\xE9"), Err(3));
    }
}
