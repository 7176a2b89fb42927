//! One installed package, as its dist-info folder describes it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pep440_rs::Version;
use pep508_rs::{ExtraName, PackageName};
use serde_json::Value;
use torchup_base::{files, public_requirement};
use torchup_profile::Requirement;

/// A line of METADATA that holds this belongs to an extra.
const EXTRA_MARKER: &str = "extra ==";

#[derive(Clone, Debug)]
pub struct Dist {
    pub name: PackageName,
    pub version: Version,
    /// Its dist-info folder. The path is empty if only the metadata is known.
    pub folder: PathBuf,
    /// Its line in a requirements file, `NAME @ URL` or `-e URL`, if it is not from an index.
    pub direct: Option<String>,
    /// When its INSTALLER file was written, which is among the last things that an installer does.
    pub installed_ms: Option<i64>,
    /// The `Requires-Dist` lines, or `None` if METADATA cannot be read.
    requires: Option<Vec<String>>,
}

impl Dist {
    /// Reads a dist-info folder. The name and the version come from the folder's own name, which
    /// outlasts any damage inside it.
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let stem = files::name_of(folder).strip_suffix(".dist-info")?;
        if !folder.is_dir() {
            return None;
        }
        let (name, version) = stem.rsplit_once('-')?;
        let name: PackageName = name.parse().ok()?;
        Some(Self {
            version: version.parse().ok()?,
            direct: direct_line(&name, folder),
            installed_ms: modified_ms(&folder.join("INSTALLER")),
            requires: requires_dist(folder),
            folder: folder.to_owned(),
            name,
        })
    }

    /// Describes a package of which only the metadata is known.
    pub fn from_metadata(name: PackageName, version: Version, requires: Vec<String>) -> Self {
        Self {
            name,
            version,
            folder: PathBuf::new(),
            direct: None,
            installed_ms: None,
            requires: Some(requires),
        }
    }

    /// Reads `NAME-VERSION-py3.12.egg-info`, which conda and system packages leave in place of a
    /// dist-info. It is either a folder or a single file.
    pub(crate) fn from_egg_info(path: &Path) -> Option<Self> {
        let stem = files::name_of(path).strip_suffix(".egg-info")?;
        let name = stem.split('-').next()?.parse().ok()?;
        let metadata = fs::read_to_string(path.join("PKG-INFO"))
            .or_else(|_| fs::read_to_string(path))
            .ok()?;
        let version = metadata
            .lines()
            .find_map(|line| line.strip_prefix("Version:"))?;
        Some(Self::from_metadata(
            name,
            version.trim().parse().ok()?,
            Vec::new(),
        ))
    }

    /// Drops the requirements that `keep` rejects or that cannot be parsed. Those of extras stay.
    pub(crate) fn retain_requirements(&mut self, keep: impl Fn(&Requirement) -> bool) {
        if let Some(lines) = &mut self.requires {
            lines.retain(|line| match line.parse() {
                Ok(requirement) => line.contains(EXTRA_MARKER) || keep(&requirement),
                Err(_) => false,
            });
        }
    }

    pub fn requirement_lines(&self) -> &[String] {
        self.requires.as_deref().unwrap_or_default()
    }

    pub fn has_metadata(&self) -> bool {
        self.requires.is_some()
    }

    /// Returns its requirements, whose markers the caller must still evaluate. Without `extras`,
    /// those of extras are not even parsed, because a package can have hundreds.
    pub fn requirements(&self, extras: &[ExtraName]) -> Vec<Requirement> {
        self.requirement_lines()
            .iter()
            .filter(|line| !extras.is_empty() || !line.contains(EXTRA_MARKER))
            .filter_map(|line| line.parse().ok())
            .collect()
    }
}

/// Returns a file's modification time in milliseconds.
pub(crate) fn modified_ms(file: &Path) -> Option<i64> {
    let metadata = file.metadata().ok()?;
    Some(metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000)
}

fn requires_dist(folder: &Path) -> Option<Vec<String>> {
    let file = File::open(folder.join("METADATA")).ok()?;
    let mut requires = Vec::new();
    let mut has_version = false;
    for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
        // An empty line ends the headers. The description after it can be very long.
        if line.is_empty() || line == b"\r" {
            break;
        }
        if line.starts_with(b"Version:") {
            has_version = true;
        } else if let Some(value) = line.strip_prefix(b"Requires-Dist:") {
            requires.push(String::from_utf8_lossy(value).trim().to_owned());
        }
    }
    if has_version { Some(requires) } else { None }
}

/// Turns `direct_url.json` (PEP 610) into a line of a requirements file, without credentials.
fn direct_line(name: &PackageName, folder: &Path) -> Option<String> {
    let bytes = fs::read(folder.join("direct_url.json")).ok()?;
    let json: Value = serde_json::from_slice(&bytes).ok()?;
    let mut url = json["url"].as_str()?.to_owned();
    if url.contains(char::is_control) {
        return None;
    }

    let vcs_info = &json["vcs_info"];
    if let Some(vcs) = vcs_info["vcs"].as_str() {
        url = format!("{vcs}+{url}");
        let commit = vcs_info["commit_id"].as_str();
        if let Some(revision) = commit.or(vcs_info["requested_revision"].as_str()) {
            url += &format!("@{revision}");
        }
    }
    if let Some(subdirectory) = json["subdirectory"].as_str() {
        url += &format!("#subdirectory={subdirectory}");
    }

    if json["dir_info"]["editable"] == true {
        Some(public_requirement(&format!("-e {url}")))
    } else {
        Some(public_requirement(&format!("{name} @ {url}")))
    }
}
