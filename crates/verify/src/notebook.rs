//! `--record`: an entry for a lab notebook, in Markdown.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use torchup_base::text::human_bytes;
use torchup_base::{Error, ErrorKind, IoContext, Result, Settings, outputs, strip_credentials};
use torchup_host::Image;
use torchup_profile::{Profile, tracks};

use crate::check::Check;
use crate::clock::current_date;
use crate::registry::CheckId;
use crate::status::Status;
use crate::target::VerifyTarget;

/// The versions that the `device` check reports: each one's label and its key in the metrics.
const STACK_VERSIONS: [(&str, &str); 4] = [
    ("torch", "torch"),
    ("CUDA", "cuda"),
    ("ROCm", "rocm"),
    ("driver", "driver"),
];

/// A program reads a file with one of these extensions, and Markdown at its end would break it.
const DATA_EXTENSIONS: [&str; 12] = [
    "cfg", "csv", "html", "ini", "ipynb", "json", "lock", "py", "sh", "toml", "yaml", "yml",
];
/// A binary file has a zero byte within this many of its start.
const SNIFFED_BYTES: u64 = 8192;

/// A Markdown file that is open for appending.
pub struct Notebook {
    path: PathBuf,
    file: File,
}

impl Notebook {
    /// Opens the file. Do this before the checks run, so that a wrong path costs no time.
    pub fn open(path: &Path) -> Result<Self> {
        if would_be_damaged(path) {
            return Err(outputs::refusal(path, "a file of notes", "--record"));
        }
        match File::options().append(true).create(true).open(path) {
            Ok(file) => Ok(Self {
                path: path.into(),
                file,
            }),
            Err(cause) => Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("cannot append to {}: {cause}", path.display()),
                "give --record another file",
            )),
        }
    }

    /// Appends the entry for one run.
    pub fn append(mut self, target: &VerifyTarget, checks: &[Check]) -> Result<()> {
        self.append_entry(&format_entry(target, checks))
    }

    /// Appends an entry that is already formatted, such as another machine's.
    pub fn append_entry(&mut self, entry: &str) -> Result<()> {
        let mut text = entry.to_owned();
        let is_empty = self.file.metadata().is_ok_and(|file| file.len() == 0);
        if !is_empty {
            text.insert(0, '\n');
        }
        self.file
            .write_all(strip_credentials(&text).as_bytes())
            .or_could_not("append to", &self.path)
    }
}

/// Says whether `path` holds something that an entry at its end would ruin.
fn would_be_damaged(path: &Path) -> bool {
    // Reading a pipe or a terminal would block, and appending to one harms nothing.
    if !path.is_file() {
        return false;
    }
    let mut start = Vec::new();
    if let Ok(file) = File::open(path) {
        // A file that cannot be read is reported when it cannot be appended to either.
        let _ = file.take(SNIFFED_BYTES).read_to_end(&mut start);
    }
    // An entry begins like this, so such a file is a notebook whatever its name.
    if start.is_empty() || start.starts_with(b"## ") {
        return false;
    }
    let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let extension = real_path.extension().unwrap_or_default();
    start.contains(&0) || DATA_EXTENSIONS.iter().any(|data| extension == *data)
}

fn format_entry(target: &VerifyTarget, checks: &[Check]) -> String {
    let status = worst_status(checks);
    let mut entry = format!("## {}: torchup verify, {status}\n\n", current_date());
    for (name, value) in collect_facts(target, checks) {
        let value = escape_markdown(value.as_deref().unwrap_or("not measured"));
        entry += &format!("- {name}: {value}\n");
    }
    entry += "\n| check | status | detail |\n|---|---|---|\n";
    for check in checks {
        let detail = escape_markdown(&check.detail);
        entry += &format!("| {} | {} | {detail} |\n", check.id, check.status);
    }
    entry
}

fn worst_status(checks: &[Check]) -> Status {
    for status in [Status::Fail, Status::Warn, Status::Pass] {
        if checks.iter().any(|check| check.status == status) {
            return status;
        }
    }
    Status::Skip
}

/// Returns the label and the value of each fact. A fact that no check has measured is `None`.
fn collect_facts(target: &VerifyTarget, checks: &[Check]) -> Vec<(&'static str, Option<String>)> {
    let device = find_metrics(checks, &CheckId::Device);
    let train = find_metrics(checks, &CheckId::Train);
    let libraries = find_metrics(checks, &CheckId::Libraries);
    let track = match target.profile {
        Some(profile) => profile.name(),
        None => "none".into(),
    };
    let support = track_support(target.profile).unwrap_or_else(|| "unknown".into());
    let peak_memory = train["peak_memory_bytes"].as_u64().map(human_bytes);
    let seconds = train["train_seconds"].as_f64();
    vec![
        ("Track", Some(track)),
        ("Support", Some(support)),
        ("Python", Some(target.python.display().to_string())),
        ("Device", join_if_any(&device_names(&device))),
        ("Precision", train["dtype"].as_str().map(str::to_owned)),
        ("Versions", join_if_any(&versions(&device, &libraries))),
        ("Container image", Some(container_image(target.settings))),
        ("Peak memory", peak_memory),
        ("Training time", seconds.map(|time| format!("{time:.1} s"))),
    ]
}

/// Returns a check's metrics, or null if it did not run. A failed check may have only some of its
/// keys, so they are looked up one by one.
fn find_metrics(checks: &[Check], id: &CheckId) -> Value {
    match checks.iter().find(|check| check.id == *id) {
        Some(check) => Value::Object(check.metrics.clone()),
        None => Value::Null,
    }
}

fn track_support(profile: Option<&Profile>) -> Option<String> {
    let track = profile?.track.as_ref()?;
    Some(tracks::status(track)?.to_string())
}

fn device_names(device: &Value) -> Vec<String> {
    as_rows(&device["devices"])
        .iter()
        .filter_map(|row| row["name"].as_str())
        .map(str::to_owned)
        .collect()
}

fn versions(device: &Value, libraries: &Value) -> Vec<String> {
    let mut versions = Vec::new();
    for (label, key) in STACK_VERSIONS {
        if let Some(version) = device[key].as_str() {
            versions.push(format!("{label} {version}"));
        }
    }
    for row in as_rows(&libraries["libraries"]) {
        let is_listed_above = row["name"] == "torch" && !device.is_null();
        if !is_listed_above
            && let Some(name) = row["name"].as_str()
            && let Some(version) = row["version"].as_str()
        {
            versions.push(format!("{name} {version}"));
        }
    }
    versions
}

fn as_rows(value: &Value) -> &[Value] {
    match value {
        Value::Array(rows) => rows,
        _ => &[],
    }
}

fn join_if_any(items: &[String]) -> Option<String> {
    if items.is_empty() {
        None
    } else {
        Some(items.join(", "))
    }
}

/// Names the image that torchup runs in. In a container that torchup did not start, only some
/// engines and images leave the name behind.
fn container_image(settings: &Settings) -> String {
    if let Some(image) = Image::current(settings) {
        return match image.digest {
            Some(digest) => format!("{}, {digest}", image.name),
            None => image.name,
        };
    }
    if let Some(name) = settings.text("APPTAINER_CONTAINER") {
        return name.to_owned();
    }
    if let Some(name) = podman_image() {
        return name;
    }
    if let Some(version) = settings.text("NVIDIA_PYTORCH_VERSION") {
        return format!("NGC PyTorch {version}, by NVIDIA_PYTORCH_VERSION");
    }
    if torchup_host::is_container(settings) {
        "unknown, in a container".into()
    } else {
        "none".into()
    }
}

fn podman_image() -> Option<String> {
    let facts = fs::read_to_string("/run/.containerenv").ok()?;
    let name = facts.lines().find_map(|line| line.strip_prefix("image="))?;
    Some(name.trim_matches('"').to_owned())
}

/// Keeps a path or an error's text from being read as markup.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if "\\`*<[|".contains(character) {
            escaped.push('\\');
        }
        if character.is_control() {
            escaped.push(' ');
        } else {
            escaped.push(character);
        }
    }
    escaped
}
