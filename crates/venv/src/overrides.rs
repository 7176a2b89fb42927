//! An unmet requirement that uv has accepted holds only while the settings behind it do.
//!
//! The receipt keeps the descriptions of such requirements in one set. One more entry in that set
//! is a fingerprint of uv's settings at the time.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use pep508_rs::PackageName;
use torchup_base::{Settings, digest};
use torchup_profile::Requirement;

use crate::graph::URL_DEMAND;
use crate::uv_config;
use crate::venv::Venv;

const FINGERPRINT_PREFIX: &str = "under uv's settings ";
/// Each of these variables holds the paths of requirements files, separated by spaces.
const FILE_VARIABLES: [&str; 2] = ["UV_OVERRIDE", "UV_EXCLUDE"];
/// These keys of uv's settings, or of their `pip` table, can make uv leave a requirement unmet.
const CONFIG_KEYS: [&str; 4] = [
    "no-deps",
    "override-dependencies",
    "exclude-dependencies",
    "dependency-metadata",
];
/// Requirements files can include each other, even in a circle.
const MAX_FILES: usize = 32;

/// What decides which requirements uv leaves unmet.
#[derive(Clone, Copy)]
pub enum Basis<'a> {
    /// A lock was resolved long ago, and a project's settings are part of its profile. So no other
    /// setting matters.
    Lock,
    Settings(&'a Settings),
}

impl<'a> Basis<'a> {
    pub fn new(settings: &'a Settings, is_locked: bool) -> Self {
        if is_locked {
            Self::Lock
        } else {
            Self::Settings(settings)
        }
    }

    /// Returns the entry that ties the other entries of the set to this basis.
    pub fn fingerprint(self) -> String {
        format!("{FINGERPRINT_PREFIX}{}", digest::key(self.words()))
    }

    /// Returns those of a receipt's entries that still hold.
    pub fn still_accepted(self, recorded: &BTreeSet<String>) -> BTreeSet<String> {
        // That two URLs mean the same depends on no setting.
        let mut about_urls = recorded.clone();
        about_urls.retain(|entry| entry.contains(URL_DEMAND));
        if about_urls.len() == recorded.len() {
            return about_urls;
        }
        let holds = match recorded
            .iter()
            .find(|entry| entry.starts_with(FINGERPRINT_PREFIX))
        {
            Some(fingerprint) => *fingerprint == self.fingerprint(),
            // Older receipts have no fingerprint, so any such setting is taken to be the cause.
            None => !self.words().is_empty(),
        };
        if holds { recorded.clone() } else { about_urls }
    }

    /// Lists the settings that matter. Where they stand does not, so no path is among the words.
    fn words(self) -> Vec<String> {
        let Self::Settings(settings) = self else {
            return vec!["lock".to_owned()];
        };
        let mut words = Vec::new();
        if settings.flag("UV_NO_DEPS") {
            words.push("UV_NO_DEPS".to_owned());
        }
        for variable in FILE_VARIABLES {
            let mut texts = Vec::new();
            for file in settings.text(variable).unwrap_or("").split_whitespace() {
                read_with_includes(Path::new(file), &mut texts);
            }
            words.extend(texts.iter().map(|text| format!("{variable}: {text}")));
        }
        for config in uv_config::discover(settings) {
            for table in [Some(&config.table), config.table.get("pip")]
                .into_iter()
                .flatten()
            {
                for key in CONFIG_KEYS {
                    if let Some(value) = table.get(key) {
                        words.push(format!("{key} = {value}"));
                    }
                }
            }
        }
        words
    }
}

fn read_with_includes(file: &Path, texts: &mut Vec<String>) {
    if texts.len() >= MAX_FILES {
        return;
    }
    // What is not a file may be a URL, of which only the address can be compared.
    if !file.is_file() {
        texts.push(file.display().to_string());
        return;
    }
    let text = fs::read_to_string(file).unwrap_or_default();
    texts.push(text.clone());
    for line in text.lines() {
        let mut words = line.split_whitespace();
        if let (Some("-r" | "--requirement"), Some(name)) = (words.next(), words.next()) {
            let folder = file.parent().unwrap_or(file);
            read_with_includes(&folder.join(name), texts);
        }
    }
}

/// Returns the packages that the project around a venv overrides or excludes. `uv sync` follows
/// those settings, and leaves no receipt that would say so.
pub(crate) fn named_by_project(venv: &Venv) -> BTreeSet<PackageName> {
    let mut names = BTreeSet::new();
    let Some(folder) = venv.path().parent() else {
        return names;
    };
    for config in uv_config::of_project(folder) {
        for key in ["override-dependencies", "exclude-dependencies"] {
            let Some(toml::Value::Array(values)) = config.table.get(key) else {
                continue;
            };
            for text in values.iter().filter_map(toml::Value::as_str) {
                if let Ok(requirement) = text.parse::<Requirement>() {
                    names.insert(requirement.name.clone());
                }
            }
        }
    }
    names
}
