//! One installed package, as its dist-info folder describes it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pep440_rs::Version;
use pep508_rs::{ExtraName, PackageName};
use serde_json::Value;
use torchup_base::{files, redact};
use torchup_profile::Requirement;

#[derive(Clone, Debug)]
pub(crate) struct Dist {
    pub(crate) name: PackageName,
    pub(crate) version: Version,
    pub(crate) folder: PathBuf,
    /// Its line in a requirements file, where it does not come from an index: `NAME @ URL` or `-e URL`.
    pub(crate) direct: Option<String>,
    /// When its INSTALLER file was written, which is among the last things that an installer does.
    pub(crate) installed_ms: Option<i64>,
    /// `None` where METADATA is unreadable.
    requires: Option<Vec<String>>,
}

pub(crate) fn modified_ms(file: &Path) -> Option<i64> {
    file.metadata()
        .ok()
        .map(|file| file.mtime() * 1000 + file.mtime_nsec() / 1_000_000)
}

impl Dist {
    /// The name and version come from the folder's name, which outlasts any damage inside it.
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let (name, version) = files::name_of(folder)
            .strip_suffix(".dist-info")?
            .rsplit_once('-')?;
        let name: PackageName = name.parse().ok().filter(|_| folder.is_dir())?;
        Some(Self {
            version: version.parse().ok()?,
            direct: direct_line(&name, folder),
            installed_ms: modified_ms(&folder.join("INSTALLER")),
            requires: requires_dist(folder),
            folder: folder.to_owned(),
            name,
        })
    }

    /// A package of another environment, of which only the metadata is known.
    pub(crate) fn inherited(name: PackageName, version: Version, requires: Vec<String>) -> Self {
        Self {
            name,
            version,
            folder: PathBuf::new(),
            direct: None,
            installed_ms: None,
            requires: Some(requires),
        }
    }

    /// What a system's or conda's installer leaves in place of a dist-info: `NAME-VERSION-py3.12.egg-info`.
    pub(crate) fn of_egg_info(path: &Path) -> Option<Self> {
        let name = files::name_of(path)
            .strip_suffix(".egg-info")?
            .split('-')
            .next()?
            .parse()
            .ok()?;
        let metadata = std::fs::read_to_string(path.join("PKG-INFO"))
            .or_else(|_| std::fs::read_to_string(path))
            .ok()?;
        let version = metadata
            .lines()
            .find_map(|line| line.strip_prefix("Version:"))?
            .trim()
            .parse()
            .ok()?;
        Some(Self::inherited(name, version, Vec::new()))
    }

    /// Those of extras stay, if they can be read.
    pub(crate) fn retain_requirements(&mut self, keep: impl Fn(&Requirement) -> bool) {
        let stays = |line: &String| {
            line.parse()
                .is_ok_and(|need| line.contains("extra ==") || keep(&need))
        };
        self.requires
            .iter_mut()
            .for_each(|lines| lines.retain(stays));
    }

    pub(crate) fn requirement_lines(&self) -> &[String] {
        self.requires.as_deref().unwrap_or_default()
    }

    pub(crate) fn has_metadata(&self) -> bool {
        self.requires.is_some()
    }

    /// uv can remove only such a one.
    pub(crate) fn is_readable(&self) -> bool {
        self.has_metadata() && super::record::read(&self.folder).is_ok()
    }

    /// Its requirements, markers not yet evaluated. With no `extras`, those of extras are not even parsed.
    pub(crate) fn requirements(&self, extras: &[ExtraName]) -> Vec<Requirement> {
        let lines = self
            .requires
            .iter()
            .flatten()
            .filter(|line| !extras.is_empty() || !line.contains("extra =="));
        lines.filter_map(|line| line.parse().ok()).collect()
    }
}

fn requires_dist(folder: &Path) -> Option<Vec<String>> {
    let lines = BufReader::new(File::open(folder.join("METADATA")).ok()?)
        .split(b'\n')
        .map_while(Result::ok);
    let (mut requires, mut has_version) = (Vec::new(), false);
    for line in lines.take_while(|line| !line.is_empty() && line != b"\r") {
        has_version |= line.starts_with(b"Version:");
        requires.extend(
            line.strip_prefix(b"Requires-Dist:")
                .map(|value| String::from_utf8_lossy(value).trim().to_owned()),
        );
    }
    has_version.then_some(requires)
}

/// From `direct_url.json` (PEP 610).
fn direct_line(name: &PackageName, folder: &Path) -> Option<String> {
    let json: Value =
        serde_json::from_slice(&std::fs::read(folder.join("direct_url.json")).ok()?).ok()?;
    let mut url = json["url"]
        .as_str()
        .filter(|url| !url.contains(char::is_control))?
        .to_owned();
    if let Some(vcs) = json["vcs_info"]["vcs"].as_str() {
        let revision = json["vcs_info"]["commit_id"]
            .as_str()
            .or(json["vcs_info"]["requested_revision"].as_str());
        url = format!(
            "{vcs}+{url}{}",
            revision
                .map(|revision| format!("@{revision}"))
                .unwrap_or_default()
        );
    }
    if let Some(subdirectory) = json["subdirectory"].as_str() {
        url = format!("{url}#subdirectory={subdirectory}");
    }
    Some(redact(&if json["dir_info"]["editable"] == true {
        format!("-e {url}")
    } else {
        format!("{name} @ {url}")
    }))
}
