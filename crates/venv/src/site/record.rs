//! RECORD: the list of a package's files, with their sizes and hashes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use torchup_base::digest::Digest;
use torchup_base::files;

use crate::damage::Problem;

/// The path of a console script in RECORD begins with this.
pub const SCRIPT_PREFIX: &str = "../../../bin/";

/// One row of a RECORD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The file's path, relative to site-packages.
    pub path: String,
    pub sha256: Option<Digest>,
    pub size: Option<u64>,
}

impl Entry {
    /// Returns the first part of its path, which is a name directly in site-packages, or `..`.
    pub fn top_level(&self) -> &str {
        match self.path.split_once('/') {
            Some((top, _)) => top,
            None => &self.path,
        }
    }
}

/// Reads the RECORD in a dist-info folder. Folders are left out. So is bytecode, because Python
/// rewrites and removes it at will.
pub fn read(dist_info: &Path) -> Result<Vec<Entry>, Problem> {
    let bytes = fs::read(dist_info.join("RECORD")).map_err(|_| Problem::Missing)?;
    let mut entries = parse(&bytes).ok_or(Problem::RecordGarbled)?;
    make_relative(&mut entries, dist_info);
    let site = dist_info.parent().unwrap_or(dist_info);
    entries.retain(|entry| !is_folder(site, entry));
    Ok(entries)
}

/// poetry writes absolute paths. This turns those inside the venv into the usual ones.
fn make_relative(entries: &mut [Entry], dist_info: &Path) {
    if !entries.iter().any(|entry| entry.path.starts_with('/')) {
        return;
    }
    let site = site_at_install(entries, dist_info);
    for entry in entries {
        // The root of a venv lies three folders above its site-packages.
        for (depth, folder) in site.ancestors().take(4).enumerate() {
            if let Ok(rest) = Path::new(&entry.path).strip_prefix(folder) {
                entry.path = format!("{}{}", "../".repeat(depth), rest.display());
                break;
            }
        }
    }
}

/// Returns site-packages as the installer spelled it, which RECORD's row for itself shows. The venv
/// may have been moved since, or be reached through a link.
fn site_at_install(entries: &[Entry], dist_info: &Path) -> PathBuf {
    let own_row = format!("/{}/RECORD", files::name_of(dist_info));
    for entry in entries {
        if let Some(site) = entry.path.strip_suffix(&own_row) {
            return PathBuf::from(site);
        }
    }
    dist_info.parent().unwrap_or(dist_info).to_owned()
}

/// virtualenv lists folders, and `__pycache__` folders even where it has not made them.
fn is_folder(site: &Path, entry: &Entry) -> bool {
    if entry.sha256.is_some() || entry.size.is_some() {
        return false;
    }
    match files::name_of(Path::new(&entry.path)) {
        "__pycache__" => true,
        "RECORD" => false,
        _ => site.join(&entry.path).is_dir(),
    }
}

/// Reads the rows of a RECORD. Returns `None` if it is cut short or garbled.
pub fn parse(bytes: &[u8]) -> Option<Vec<Entry>> {
    // A file that was cut inside its last number would otherwise read as whole. Older releases of
    // virtualenv end with a row that has no number, and no line end.
    if !bytes.ends_with(b"\n") && !bytes.ends_with(b",,") {
        return None;
    }
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes);
    let mut row = csv::StringRecord::new();
    let mut entries = Vec::new();
    while reader.read_record(&mut row).ok()? {
        let path = row.get(0).filter(|path| !path.is_empty())?;
        let hash = row.get(1)?;
        let size = row.get(2)?;
        let is_bytecode =
            path.ends_with(".pyc") && (hash.is_empty() || path.contains("__pycache__/"));
        if is_bytecode || path.ends_with('/') {
            continue;
        }
        entries.push(Entry {
            path: path.to_owned(),
            sha256: hash.strip_prefix("sha256=").and_then(decode_hash),
            size: match size {
                "" => None,
                digits => Some(digits.parse().ok()?),
            },
        });
    }
    Some(entries)
}

/// The standard asks for base64 without padding, but some tools write padding, or hex.
fn decode_hash(text: &str) -> Option<Digest> {
    let mut digest = [0; 32];
    let is_whole = if text.len() == 64 {
        hex::decode_to_slice(text, &mut digest).is_ok()
    } else {
        URL_SAFE_NO_PAD.decode_slice(text.trim_end_matches('='), &mut digest) == Ok(32)
    };
    if is_whole { Some(digest) } else { None }
}

/// Returns the contents of a RECORD with these rows.
pub fn to_bytes(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for entry in entries {
        let hash = match entry.sha256 {
            Some(digest) => format!("sha256={}", URL_SAFE_NO_PAD.encode(digest)),
            None => String::new(),
        };
        let size = match entry.size {
            Some(size) => size.to_string(),
            None => String::new(),
        };
        writer.write_record([&entry.path, &hash, &size])?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is the hash of an empty file.
    const EMPTY: &str = "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU";

    #[test]
    fn reads_quoted_paths_and_leaves_out_bytecode() {
        let text = format!(
            "\"a,b.py\",sha256={EMPTY},0\r\na/__pycache__/b.cpython-312.pyc,,\r\nx.dist-info/RECORD,,\r\n"
        );
        let entries = parse(text.as_bytes()).unwrap();
        let first = Entry {
            path: "a,b.py".into(),
            sha256: Some(torchup_base::digest::of_bytes(b"")),
            size: Some(0),
        };
        assert_eq!(entries[0], first);
        assert_eq!(entries.len(), 2);
    }

    #[test]
    fn absolute_rows_become_relative_even_in_a_venv_that_was_moved() {
        let text = "/old/lib/python3.12/site-packages/x.pth,,\n/old/bin/x,,\n/etc/x,,\n\
            /old/lib/python3.12/site-packages/x-1.dist-info/RECORD,,\n";
        let mut entries = parse(text.as_bytes()).unwrap();
        let dist_info = Path::new("/new/lib/python3.12/site-packages/x-1.dist-info");
        make_relative(&mut entries, dist_info);
        let paths: Vec<&str> = entries.iter().map(|entry| entry.path.as_str()).collect();
        assert_eq!(
            paths,
            ["x.pth", "../../../bin/x", "/etc/x", "x-1.dist-info/RECORD"]
        );
    }

    #[test]
    fn every_cut_inside_a_row_is_noticed() {
        let row = format!("a.py,sha256={EMPTY},120\n");
        assert!(parse(row.as_bytes()).is_some());
        for end in 0..row.len() {
            assert!(parse(&row.as_bytes()[..end]).is_none());
        }
    }

    #[test]
    fn property_what_is_read_is_written_and_read_the_same() {
        let seed = format!(
            "\"a,b.py\",sha256={EMPTY},0\n../../../bin/x,sha256={},12\r\nx.dist-info/RECORD,,\n",
            "ab".repeat(32)
        );
        torchup_mutate::check(&[&seed], |bytes| {
            let Some(entries) = parse(bytes) else { return };
            let Some(first) = entries.first() else { return };
            // The reader drops a byte order mark at the very start, and nowhere else.
            if !first.path.starts_with('\u{feff}') {
                assert_eq!(parse(&to_bytes(&entries).unwrap()).unwrap(), entries);
            }
        });
    }
}
