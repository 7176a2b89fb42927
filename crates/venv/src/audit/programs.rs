//! Finds the programs that have lost their run bit.
//!
//! RECORD holds no modes, and healthy wheels ship many scripts that are not executable. So `up`
//! writes down which files are programs, and little is guessed beyond that list.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rayon::prelude::*;

use crate::site::record::{Entry, SCRIPT_PREFIX};
use crate::site::{Dist, modified_ms};
use crate::venv::Venv;

const OWNER_MAY_RUN: u32 = 0o100;
/// An installer may still set a file's mode this long after it has written INSTALLER.
const INSTALL_SLACK_MS: i64 = 50;
/// Most of a venv's files end in one of these, and none of them is ever run.
const NEVER_RUN: [&str; 7] = [".h", ".hpp", ".cuh", ".pyi", ".json", ".so", ".dylib"];

/// The files that were programs with a run bit when the receipt was last written.
#[derive(Default)]
pub struct KnownPrograms {
    /// Each line has a file's hash and its path, so it says nothing about another release's file.
    lines: HashSet<String>,
    paths: HashSet<String>,
    written_ms: Option<i64>,
}

#[derive(PartialEq, Eq)]
enum Content {
    MachineCode,
    Script,
    Other,
}

impl KnownPrograms {
    pub(crate) fn read(venv: &Venv) -> Self {
        let file = venv.programs_file();
        let Ok(text) = fs::read_to_string(&file) else {
            return Self::default();
        };
        let mut known = Self {
            written_ms: modified_ms(&file),
            ..Self::default()
        };
        for line in text.lines() {
            if let Some((_, path)) = line.split_once(' ') {
                known.paths.insert(path.to_owned());
                known.lines.insert(line.to_owned());
            }
        }
        known
    }

    /// Returns the text of the list for the packages in `site`, whose rows are `records`.
    pub fn text_for(site: &Path, records: &[Option<Vec<Entry>>]) -> String {
        let entries: Vec<&Entry> = records.iter().flatten().flatten().collect();
        let mut lines: Vec<String> = entries
            .into_par_iter()
            .filter(|entry| is_runnable_program(site, entry))
            .map(|entry| line_for(entry) + "\n")
            .collect();
        lines.sort();
        lines.concat()
    }

    fn lists(&self, entry: &Entry) -> bool {
        self.paths.contains(&entry.path) && self.lines.contains(&line_for(entry))
    }

    /// Says whether the list was written after this package was installed.
    fn covers(&self, dist: &Dist) -> bool {
        self.written_ms.is_some() && self.written_ms >= dist.installed_ms
    }
}

fn line_for(entry: &Entry) -> String {
    let hash = hex::encode(entry.sha256.unwrap_or_default());
    format!("{hash} {}", entry.path)
}

fn is_runnable_program(site: &Path, entry: &Entry) -> bool {
    if entry.path.starts_with("../") || is_never_run(&entry.path) {
        return false;
    }
    let path = site.join(&entry.path);
    match path.metadata() {
        Ok(metadata) if metadata.is_file() && metadata.mode() & OWNER_MAY_RUN != 0 => {
            read_content(&path) != Content::Other
        }
        _ => false,
    }
}

/// Says whether one of a package's files is a program that has lost its run bit.
pub(super) fn has_lost_run_bit(
    site: &Path,
    dist: &Dist,
    entry: &Entry,
    known: &KnownPrograms,
) -> bool {
    let is_certain = entry.path.starts_with(SCRIPT_PREFIX) || known.lists(entry);
    if !is_certain && !is_in_program_folder(&entry.path) {
        return false;
    }
    let path = site.join(&entry.path);
    let Ok(metadata) = path.metadata() else {
        return false;
    };
    if !metadata.is_file() || metadata.mode() & OWNER_MAY_RUN != 0 || !is_inside_venv(site, &path) {
        return false;
    }
    if is_certain {
        return true;
    }
    match read_content(&path) {
        // A hard link carries a lost bit into uv's cache, so even a fresh install can lack it.
        Content::MachineCode => true,
        Content::Script => {
            path.extension().is_none()
                && !known.covers(dist)
                && was_touched_since_install(&metadata, dist)
        }
        Content::Other => false,
    }
}

fn is_in_program_folder(path: &str) -> bool {
    let Some((folder, _)) = path.rsplit_once('/') else {
        return false;
    };
    if !folder.ends_with("/bin") && !folder.ends_with("/libexec") {
        return false;
    }
    let is_sample = folder
        .split('/')
        .any(|part| matches!(part, "test" | "tests" | "templates" | "node_modules"));
    !is_sample && !is_never_run(path)
}

fn is_never_run(path: &str) -> bool {
    path.contains(".so.") || NEVER_RUN.iter().any(|ending| path.ends_with(ending))
}

/// A link may lead into the user's checkout, where the modes are the user's own affair.
fn is_inside_venv(site: &Path, path: &Path) -> bool {
    let root = site.ancestors().nth(3).unwrap_or(site);
    match (path.canonicalize(), root.canonicalize()) {
        (Ok(path), Ok(root)) => path.starts_with(root),
        _ => false,
    }
}

/// A change of mode moves the inode's change time.
fn was_touched_since_install(metadata: &Metadata, dist: &Dist) -> bool {
    let changed_ms = metadata.ctime() * 1000 + metadata.ctime_nsec() / 1_000_000;
    dist.installed_ms
        .is_some_and(|installed_ms| changed_ms > installed_ms + INSTALL_SLACK_MS)
}

fn read_content(path: &Path) -> Content {
    let mut head = [0; 18];
    let Ok(mut file) = File::open(path) else {
        return Content::Other;
    };
    if file.read(&mut head).is_err() {
        return Content::Other;
    }
    match head {
        [b'#', b'!', ..] => Content::Script,
        // This is ELF. Its types 2 and 3 can be run, whereas an object file cannot.
        [0x7f, b'E', b'L', b'F', .., 2 | 3, 0] => Content::MachineCode,
        // These are Mach-O for one processor and for several. A Java class starts like the latter,
        // but has a large version where this has a small count.
        [0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 1..=4, ..] => {
            Content::MachineCode
        }
        _ => Content::Other,
    }
}
