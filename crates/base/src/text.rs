//! Text in and out: files as people save them, and figures and paths as people read them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, Result};
use crate::error_kind::ErrorKind;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A profile or a host file may be this large at most.
pub const MAX_INPUT_BYTES: u64 = MIB;

/// Reads a user's file as UTF-8 or UTF-16, without its byte order mark and with `\n` line ends.
///
/// `what` names the sort of file, as in "profile", and `kind` is the kind of any error.
pub fn read_input(path: &Path, what: &str, kind: ErrorKind) -> Result<String> {
    read_input_up_to(path, what, kind, MAX_INPUT_BYTES)
}

/// Does the same as [`read_input`], with another limit on the file's size.
pub fn read_input_up_to(
    path: &Path,
    what: &str,
    kind: ErrorKind,
    max_bytes: u64,
) -> Result<String> {
    let file = path.display();
    // One byte more than the limit shows that a file is too large, even one without an end.
    let bytes = match read_start(path, max_bytes + 1) {
        Ok(bytes) => bytes,
        Err(cause) => {
            let message = format!("{file}: cannot read this {what}: {cause}");
            return Err(Error::bad_input(kind, message, "check the path"));
        }
    };
    if bytes.len() as u64 > max_bytes {
        let message = format!("{file}: a {what} may be {} at most", human_bytes(max_bytes));
        let fix = "check that this is the right file";
        return Err(Error::bad_input(kind, message, fix));
    }
    match decode(&bytes) {
        Ok(text) => Ok(text),
        Err(Undecodable { line }) => {
            let message = format!("{file}:{line}: this is not UTF-8 text");
            Err(Error::bad_input(kind, message, "save the file as UTF-8"))
        }
    }
}

fn read_start(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Decoding stopped on this line.
#[derive(Debug, PartialEq, Eq)]
struct Undecodable {
    line: usize,
}

fn decode(bytes: &[u8]) -> std::result::Result<String, Undecodable> {
    // The decoder converts UTF-16, and passes everything else through unchecked.
    let mut utf8 = Vec::with_capacity(bytes.len());
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
        .read_to_end(&mut utf8)
        .map_err(|_| Undecodable { line: 1 })?;
    let text = str::from_utf8(&utf8).map_err(|error| Undecodable {
        line: line_at(&utf8, error.valid_up_to()),
    })?;
    // The decoder puts U+FFFD in the place of broken UTF-16. Only in UTF-8 is one surely the user's.
    if let Some(offset) = text.find(char::REPLACEMENT_CHARACTER)
        && str::from_utf8(bytes).is_err()
    {
        let line = line_at(&utf8, offset);
        return Err(Undecodable { line });
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Returns a word as it must be typed in a POSIX shell.
pub fn shell_word(word: impl AsRef<Path>) -> String {
    let word = word.as_ref().to_string_lossy();
    match shlex::try_quote(&word) {
        Ok(quoted) => quoted.into_owned(),
        // A word with a NUL in it cannot be typed at all.
        Err(_) => word.to_string(),
    }
}

/// Returns a size such as "610 MiB" or "31.8 GiB".
pub fn human_bytes(bytes: u64) -> String {
    if bytes < MIB {
        format!("{} KiB", bytes / KIB)
    } else if bytes < GIB {
        format!("{} MiB", bytes / MIB)
    } else {
        format!("{:.1} GiB", bytes as f64 / GIB as f64)
    }
}

/// Returns "1 package" or "2 packages".
pub fn count(number: usize, noun: &str) -> String {
    if number == 1 {
        format!("1 {noun}")
    } else {
        format!("{number} {noun}s")
    }
}

/// Joins the first `most` items, and says how many more there are, as in "a, b and 3 more".
pub fn some_of(
    items: impl IntoIterator<Item = impl ToString>,
    most: usize,
    separator: &str,
) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() <= most {
        return items.join(separator);
    }
    let more = items.len() - most;
    format!("{} and {more} more", items[..most].join(separator))
}

/// Returns the number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(bytes: &[u8], offset: usize) -> usize {
    let before = &bytes[..offset.min(bytes.len())];
    1 + before.iter().filter(|&&byte| byte == b'\n').count()
}

/// Rounds a time to the millisecond, for a report.
pub fn rounded_seconds(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

/// Returns "13" for "13.0".
pub fn major_of(version: &str) -> &str {
    match version.split_once('.') {
        Some((major, _)) => major,
        None => version,
    }
}

/// Returns what a file such as `torch/version.py` assigns to `name`, without its quotes.
pub fn python_constant<'a>(source: &'a str, name: &str) -> Option<&'a str> {
    for line in source.lines() {
        let Some((target, value)) = line.split_once('=') else {
            continue;
        };
        let assigned_name = match target.split_once(':') {
            Some((assigned_name, _annotation)) => assigned_name,
            None => target,
        };
        if assigned_name.trim() == name {
            return Some(value.trim().trim_matches(['\'', '"']));
        }
    }
    None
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
    fn decodes_the_shortest_files() {
        for empty in [&b""[..], b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF"] {
            assert_eq!(decode(empty).unwrap(), "", "{empty:?}");
        }
        assert_eq!(decode(b"a").unwrap(), "a");
        assert_eq!(decode("\u{fffd}".as_bytes()).unwrap(), "\u{fffd}");
    }

    #[test]
    fn names_the_line_of_a_bad_byte() {
        assert_eq!(decode(b"a\nb\ncaf\xE9"), Err(Undecodable { line: 3 }));
        assert_eq!(decode(b"\xEF\xBB\xBFa\n\xE9"), Err(Undecodable { line: 2 }));
        let lone_surrogate = b"\xFF\xFEa\0\n\0\x00\xD8a\0";
        assert_eq!(decode(lone_surrogate), Err(Undecodable { line: 2 }));
    }

    #[test]
    fn reads_an_annotated_python_constant() {
        let source = "__version__ = '2.9.0'\ncuda: Optional[str] = \"13.0\"";
        assert_eq!(python_constant(source, "cuda"), Some("13.0"));
        assert_eq!(python_constant(source, "hip"), None);
    }
}
