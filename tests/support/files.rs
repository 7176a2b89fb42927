//! The repository's paths, and helpers that list, copy and compare folders.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

/// The program under test.
pub(crate) const TORCHUP: &str = env!("CARGO_BIN_EXE_torchup");
/// The root of the repository.
pub(crate) const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/fixtures").join(name)
}

/// Returns the sorted entries of a folder. A folder that does not exist has none.
pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

pub(crate) fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn copy_tree(from: &Path, to: &Path) {
    let status = Command::new("cp").arg("-a").args([from, to]).status();
    assert!(status.unwrap().success());
}

/// Holds what changes when a file is written or replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stamp {
    Folder,
    File {
        inode: u64,
        size: u64,
        modified: std::time::SystemTime,
    },
}

/// Returns the stamp of `top` and of each path under it, except for Python's bytecode.
pub(crate) fn snapshot(top: &Path) -> BTreeMap<PathBuf, Stamp> {
    let entries = walkdir::WalkDir::new(top)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != "__pycache__");
    let mut stamps = BTreeMap::new();
    for entry in entries.flatten() {
        // The child of a killed run can still be deleting files.
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        let stamp = if metadata.is_dir() {
            Stamp::Folder
        } else {
            Stamp::File {
                inode: metadata.ino(),
                size: metadata.len(),
                modified: metadata.modified().unwrap(),
            }
        };
        stamps.insert(entry.into_path(), stamp);
    }
    stamps
}

/// Returns the `sh` blocks of a page of the manual as one script. A command that the page says
/// fails is made to succeed only if it does fail.
pub(crate) fn commands_in_page(page: &str) -> String {
    let text = std::fs::read_to_string(Path::new(ROOT).join("docs").join(page)).unwrap();
    let mut script = String::new();
    for rest in text.split("```sh\n").skip(1) {
        let (block, _) = rest.split_once("```").unwrap();
        for line in block.lines() {
            match line.split_once("# this fails") {
                Some((command, _)) => script += &format!("if {command}; then exit 1; fi\n"),
                None => script += &format!("{line}\n"),
            }
        }
    }
    assert!(script.contains("torchup"), "{page}");
    script
}
