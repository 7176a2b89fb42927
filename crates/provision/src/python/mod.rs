//! Python interpreters: what one is, and whether it will do.

pub(crate) mod search;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use pep440_rs::Version;
use pep508_rs::MarkerEnvironment;
use serde::{Deserialize, Serialize};
use torchup_base::process;
use torchup_host::Os;

use crate::job::Job;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Interpreter {
    /// The base interpreter, with links resolved.
    pub(crate) executable: PathBuf,
    include: PathBuf,
    free_threaded: bool,
    pub(crate) markers: MarkerEnvironment,
    /// Size and modification time of the executable.
    #[serde(default)]
    stamp: Option<(u64, i64)>,
}

impl Interpreter {
    /// `None` if it does not run.
    pub(crate) fn query(program: &Path) -> Option<Self> {
        let mut command = Command::new(program);
        command.args([
            "-I",
            "-S",
            "-B",
            "-c",
            include_str!("../../python/describe.py"),
        ]);
        let answer = process::capture_stdout(&mut command, Duration::from_secs(30))?;
        let python: Self = serde_json::from_str(answer.lines().last()?).ok()?;
        Some(Self {
            stamp: stamp_of(&python.executable),
            ..python
        })
    }

    /// The interpreter behind the venv's `bin/python`. It is started only if it is not the one in the receipt.
    pub(crate) fn of_venv(job: &Job) -> Option<Self> {
        let executable = job
            .venv()
            .python()
            .canonicalize()
            .ok()
            .filter(|_| !job.request.host_is_remote)?;
        let recorded = job
            .receipt
            .as_ref()
            .and_then(|receipt| receipt.python.clone());
        recorded
            .filter(|python| {
                !job.request.deep
                    && python.executable == executable
                    && python.stamp == stamp_of(&executable)
            })
            .or_else(|| Self::query(&executable))
    }

    pub(crate) fn version(&self) -> &Version {
        &self.markers.python_full_version().version
    }

    pub(crate) fn minor(&self) -> u64 {
        self.version().release().get(1).copied().unwrap_or_default()
    }

    pub(crate) fn has_headers(&self) -> bool {
        self.include.join("Python.h").is_file()
    }

    /// Why this interpreter will not do, as the end of a sentence about it.
    pub(crate) fn objection(&self, job: &Job) -> Option<String> {
        let machine = torchup_host::canonical_arch(self.markers.platform_machine());
        // Triton and torch.compile build against the headers, as extensions do.
        let needs_headers = job.profile().torch.is_some() || !job.profile().extensions.is_empty();
        if let Some(base) = &job.base {
            (self.executable != base.python.executable)
                .then(|| "is not that of the inherited torch".into())
        } else if !job.target.python.contains(self.version()) {
            Some(format!("is not {}", job.target.python))
        } else if self.markers.implementation_name() != "cpython" || self.free_threaded {
            Some("is not a standard CPython".into())
        } else if job.request.host.os == Os::Macos && machine != job.request.host.arch {
            Some(format!(
                "is built for {machine}, and would run under Rosetta"
            ))
        } else if needs_headers && !self.has_headers() {
            Some("has no headers (Python.h)".into())
        } else {
            None
        }
    }
}

impl std::fmt::Display for Interpreter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Python {} at {}",
            self.version(),
            self.executable.display()
        )
    }
}

fn stamp_of(executable: &Path) -> Option<(u64, i64)> {
    executable
        .metadata()
        .ok()
        .map(|found| (found.len(), found.mtime()))
}
