//! `--record`: an entry for a lab notebook in Markdown.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;
use torchup_base::text::human_bytes;
use torchup_base::{Error, ErrorKind, IoContext, Result, dirs, redact};
use torchup_host::Image;
use torchup_profile::tracks;

use crate::{Check, Status, VerifyTarget};

pub struct Notebook {
    path: PathBuf,
    file: File,
}

impl Notebook {
    /// Opened before the checks, so that a wrong path costs no time.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options()
            .append(true)
            .create(true)
            .open(path)
            .map_err(|cause| {
                Error::bad_input(
                    ErrorKind::BadArguments,
                    format!("cannot append to {}: {cause}", path.display()),
                    "give --record another file",
                )
            })?;
        Ok(Self {
            path: path.into(),
            file,
        })
    }

    pub fn append(mut self, subject: &VerifyTarget, checks: &[Check]) -> Result<()> {
        let is_new = self.file.metadata().is_ok_and(|file| file.len() == 0);
        let text = format!(
            "{}{}",
            if is_new { "" } else { "\n" },
            entry(subject, checks)
        );
        self.file
            .write_all(redact(&text).as_bytes())
            .or_could_not("append to", &self.path)
    }
}

fn entry(subject: &VerifyTarget, checks: &[Check]) -> String {
    let metrics = |id| {
        checks
            .iter()
            .find(|check| check.id.as_str() == id)
            .map(|check| Value::Object(check.metrics.clone()))
            .unwrap_or_default()
    };
    let (device, train, libraries) = (metrics("device"), metrics("train"), metrics("libraries"));
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
    let rows = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let stack = [
        ("torch", "torch"),
        ("CUDA", "cuda"),
        ("ROCm", "rocm"),
        ("driver", "driver"),
    ]
    .map(|(name, key)| Some(format!("{name} {}", text(&device[key])?)));
    let of_libraries = rows(&libraries["libraries"])
        .into_iter()
        .filter(|row| row["name"] != "torch" || device.is_null());
    let of_libraries = of_libraries.filter_map(|row| {
        Some(format!(
            "{} {}",
            text(&row["name"])?,
            text(&row["version"])?
        ))
    });
    let support = subject
        .profile
        .and_then(|profile| tracks::status(profile.track.as_ref()?));
    let facts = [
        (
            "Track",
            Some(
                subject
                    .profile
                    .map_or("none".into(), |profile| profile.name()),
            ),
        ),
        (
            "Support",
            Some(support.map_or("unknown".into(), |status| status.to_string())),
        ),
        ("Python", Some(subject.python.display().to_string())),
        (
            "Device",
            list(
                rows(&device["devices"])
                    .iter()
                    .filter_map(|row| text(&row["name"]))
                    .collect(),
            ),
        ),
        ("Precision", text(&train["dtype"])),
        (
            "Versions",
            list(stack.into_iter().flatten().chain(of_libraries).collect()),
        ),
        ("Container image", Some(container_image())),
        (
            "Peak memory",
            train["peak_memory_bytes"].as_u64().map(human_bytes),
        ),
        (
            "Training time",
            train["train_seconds"]
                .as_f64()
                .map(|seconds| format!("{seconds:.1} s")),
        ),
    ];
    let verdict = [Status::Fail, Status::Warn, Status::Pass]
        .into_iter()
        .find(|&status| checks.iter().any(|check| check.status == status))
        .unwrap_or(Status::Skip);
    let mut entry = format!(
        "## {}: torchup verify, {verdict}\n\n",
        crate::clock::current_date()
    );
    entry.extend(facts.map(|(name, value)| {
        format!(
            "- {name}: {}\n",
            plain(value.as_deref().unwrap_or("not measured"))
        )
    }));
    entry += "\n| check | status | detail |\n|---|---|---|\n";
    entry.extend(checks.iter().map(|check| {
        format!(
            "| {} | {} | {} |\n",
            check.id,
            check.status,
            plain(&check.detail)
        )
    }));
    entry
}

/// In a container that torchup did not start, only some engines and images leave the name behind.
fn container_image() -> String {
    let of_podman = || {
        let facts = std::fs::read_to_string("/run/.containerenv").ok()?;
        facts
            .lines()
            .find_map(|line| line.strip_prefix("image="))
            .map(|name| name.trim_matches('"').to_owned())
    };
    let of_ngc = || {
        dirs::env_text("NVIDIA_PYTORCH_VERSION")
            .map(|version| format!("NGC PyTorch {version}, by NVIDIA_PYTORCH_VERSION"))
    };
    let ours = Image::current(torchup_base::Settings::of_process()).map(|image| {
        [Some(image.name), image.digest]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", ")
    });
    let named = ours
        .or_else(|| dirs::env_text("APPTAINER_CONTAINER"))
        .or_else(of_podman)
        .or_else(of_ngc);
    named.unwrap_or_else(|| {
        if torchup_host::is_container(torchup_base::Settings::of_process()) {
            "unknown, in a container"
        } else {
            "none"
        }
        .into()
    })
}

/// A path or an error's text must not become markup.
fn plain(text: &str) -> String {
    text.chars()
        .flat_map(|c| {
            [
                "\\`*<[|".contains(c).then_some('\\'),
                Some(if c.is_control() { ' ' } else { c }),
            ]
        })
        .flatten()
        .collect()
}
