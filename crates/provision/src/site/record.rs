//! RECORD: the list of a package's files, with their sizes and hashes.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use torchup_base::digest::Digest;
use torchup_base::{IoContext, Result, files};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Relative to site-packages; a script's begins with `../`.
    pub(crate) path: String,
    pub(crate) sha256: Option<Digest>,
    pub(crate) size: Option<u64>,
}

/// The error says what is wrong with the file. Bytecode is left out: Python rewrites and removes it at will.
pub(crate) fn read(dist_info: &Path) -> std::result::Result<Vec<Entry>, &'static str> {
    parse(&std::fs::read(dist_info.join("RECORD")).map_err(|_| "is missing")?)
        .ok_or("is cut short or garbled")
}

fn parse(bytes: &[u8]) -> Option<Vec<Entry>> {
    bytes.ends_with(b"\n").then_some(())?;
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes);
    let (mut row, mut entries) = (csv::StringRecord::new(), Vec::new());
    while reader.read_record(&mut row).ok()? {
        let (path, hash, size) = (
            row.get(0).filter(|path| !path.is_empty())?,
            row.get(1)?,
            row.get(2)?,
        );
        if path.ends_with('/')
            || (path.ends_with(".pyc") && (hash.is_empty() || path.contains("__pycache__/")))
        {
            continue;
        }
        let size = if size.is_empty() {
            None
        } else {
            Some(size.parse().ok()?)
        };
        entries.push(Entry {
            path: path.to_owned(),
            sha256: hash.strip_prefix("sha256=").and_then(decode),
            size,
        });
    }
    Some(entries)
}

/// Some tools write padding, or hex.
fn decode(text: &str) -> Option<Digest> {
    let mut digest = [0; 32];
    let is_whole = match text.len() {
        64 => hex::decode_to_slice(text, &mut digest).is_ok(),
        _ => URL_SAFE_NO_PAD.decode_slice(text.trim_end_matches('='), &mut digest) == Ok(32),
    };
    is_whole.then_some(digest)
}

pub(crate) fn write(dist_info: &Path, entries: &[Entry]) -> Result<()> {
    let path = dist_info.join("RECORD");
    files::write_atomically(&path, &to_bytes(entries).or_could_not("write", &path)?)
}

fn to_bytes(entries: &[Entry]) -> std::io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for entry in entries {
        let hash = entry
            .sha256
            .map(|digest| format!("sha256={}", URL_SAFE_NO_PAD.encode(digest)));
        let size = entry.size.map(|size| size.to_string());
        writer.write_record([
            &entry.path,
            &hash.unwrap_or_default(),
            &size.unwrap_or_default(),
        ])?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: &str = "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU";

    #[test]
    fn reads_quoted_paths_and_leaves_out_bytecode() {
        let text = format!(
            "\"a,b.py\",sha256={EMPTY},0\r\na/__pycache__/b.cpython-312.pyc,,\r\nx.dist-info/RECORD,,\r\n"
        );
        let entries = parse(text.as_bytes()).unwrap();
        assert_eq!(
            entries[0],
            Entry {
                path: "a,b.py".into(),
                sha256: Some(torchup_base::digest::of_bytes(b"")),
                size: Some(0)
            }
        );
        assert_eq!(entries.len(), 2);
    }

    #[test]
    fn every_cut_inside_a_row_is_noticed() {
        let row = format!("a.py,sha256={EMPTY},120\n");
        assert!(parse(row.as_bytes()).is_some());
        assert!((0..row.len()).all(|end| parse(&row.as_bytes()[..end]).is_none()));
    }

    #[test]
    fn property_what_is_read_is_written_and_read_the_same() {
        let seed = format!(
            "\"a,b.py\",sha256={EMPTY},0\n../../../bin/x,sha256={},12\r\nx.dist-info/RECORD,,\n",
            "ab".repeat(32)
        );
        torchup_mutate::check(&[&seed], |bytes| {
            // A byte order mark counts only at the very start.
            let Some(entries) = parse(bytes).filter(|entries| {
                entries
                    .first()
                    .is_some_and(|first| !first.path.starts_with('\u{feff}'))
            }) else {
                return;
            };
            assert_eq!(parse(&to_bytes(&entries).unwrap()).unwrap(), entries);
        });
    }
}
