//! uv, which resolves and installs: getting it, running it, and reading what it says.

pub(crate) mod failure;
mod indexes;
pub(crate) mod install;
pub(crate) mod obtain;
mod progress;
pub(crate) mod wheelhouse;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub(crate) use indexes::Indexes;
use pep440_rs::Version;
use torchup_base::process::{self, Finished};
use torchup_base::{Result, dirs};
use torchup_host::resources;

use crate::job::Job;

/// How long a server may stay silent on a first request.
pub(crate) const PATIENCE_SECONDS: u64 = 12;
pub(crate) const NETWORK_FIX: &str = "check the network, the proxy and the index settings (UV_DEFAULT_INDEX), or use `--offline --wheelhouse DIR`";

/// Settings that would undo torchup's own choices or delete the user's files. All other `UV_*` settings hold.
const OVERRULED: [&str; 9] = [
    "UV_TORCH_BACKEND",
    "UV_VENV_CLEAR",
    "UV_VENV_SEED",
    "UV_SYSTEM_PYTHON",
    "UV_PYTHON",
    "UV_NO_SOURCES",
    "VIRTUAL_ENV",
    "PYTHONHOME",
    "PYTHONPATH",
];

#[derive(Clone, Debug)]
pub(crate) struct Uv {
    pub(crate) path: PathBuf,
    pub(crate) version: Version,
}

impl Uv {
    /// `None` if it does not run.
    fn at(path: PathBuf) -> Option<Self> {
        let answer = process::capture_stdout(
            Command::new(&path).arg("--version"),
            Duration::from_secs(30),
        )?;
        Some(Self {
            version: answer.split_whitespace().nth(1)?.parse().ok()?,
            path,
        })
    }
}

/// `uv ARGS`, under the job's settings.
pub(crate) fn command(job: &Job, args: &[&str]) -> Result<Command> {
    let mut command = Command::new(&job.uv()?.path);
    command
        .arg("--color=never")
        .args(job.request.offline.then_some("--offline"))
        .args(args)
        .env("UV_NO_WRAP", "1")
        .env("GIT_TERMINAL_PROMPT", "0");
    for name in OVERRULED {
        command.env_remove(name);
    }
    if let Some(url) = job.indexes().only_in_pip_settings() {
        command.env("UV_DEFAULT_INDEX", url);
    }
    Ok(command)
}

/// `uv pip VERB` for the interpreter `python`, with packages from the wheelhouse or the index.
pub(crate) fn pip(job: &Job, verb: &str, python: &Path) -> Result<Command> {
    let mut command = command(job, &["pip", verb])?;
    command.arg("--python").arg(python);
    if let Some(wheelhouse) = &job.request.wheelhouse {
        command.arg("--find-links").arg(file_url(wheelhouse));
        if job.request.offline {
            command.arg("--no-index");
        }
    }
    Ok(command)
}

/// uv splits some paths on its command line at spaces or commas; a URL has neither.
pub(crate) fn file_url(path: &Path) -> String {
    url::Url::from_file_path(path).map_or_else(
        |()| path.display().to_string(),
        |url| url.as_str().replace(',', "%2C"),
    )
}

/// Runs a tool, with live progress, and gives its output whatever its status.
pub(crate) fn attempt(job: &Job, command: &mut Command) -> Result<Finished> {
    let mut progress = progress::Tracker::new(job);
    process::run_logged(command, None, job.log, &mut |activity| {
        progress.hear(activity)
    })
}

/// `doing` completes "could not …".
pub(crate) fn run(job: &Job, command: &mut Command, doing: &str) -> Result<Finished> {
    let finished = attempt(job, command)?;
    if finished.succeeded() {
        Ok(finished)
    } else {
        Err(failure::explain(job, &finished, doing))
    }
}

pub(crate) fn uninstall(job: &Job, names: &[impl ToString]) -> Result<()> {
    let mut command = command(job, &["pip", "uninstall", "--python"])?;
    command
        .arg(job.venv().python())
        .args(names.iter().map(ToString::to_string));
    run(job, &mut command, "remove packages").map(drop)
}

/// For a command that fetches only an index's pages. By itself uv waits two minutes for a silent server.
pub(crate) fn impatient(command: &mut Command) -> &mut Command {
    for (name, value) in [
        ("UV_HTTP_TIMEOUT", PATIENCE_SECONDS),
        ("UV_HTTP_RETRIES", 1),
    ] {
        if dirs::env_text(name).is_none() {
            command.env(name, value.to_string());
        }
    }
    command
}

/// uv unpacks as it downloads, the largest wheels first. On a few cores its 50 streams only starve torch's, which ends last.
pub(crate) fn with_few_streams(command: &mut Command) -> &mut Command {
    const MOST_CORES: usize = 4;
    let (cores, name) = (resources::cores(), "UV_CONCURRENT_DOWNLOADS");
    let is_chosen = || {
        dirs::env_text(name).is_some()
            || indexes::uv_settings()
                .iter()
                .any(|file| file.get("concurrent-downloads").is_some())
    };
    if cores <= MOST_CORES && !is_chosen() {
        command.env(name, (3 * cores.max(2)).to_string());
    }
    command
}

pub fn cache_dir() -> PathBuf {
    dirs::env_path("UV_CACHE_DIR")
        .and_then(|path| std::path::absolute(path).ok())
        .unwrap_or_else(|| dirs::xdg("XDG_CACHE_HOME", ".cache").join("uv"))
}
