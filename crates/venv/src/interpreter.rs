//! A Python interpreter, as it describes itself.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use pep440_rs::Version;
use pep508_rs::MarkerEnvironment;
use serde::{Deserialize, Serialize};
use torchup_base::process;

const DEADLINE: Duration = Duration::from_secs(30);

/// The receipt stores this, so its fields are part of that format.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Interpreter {
    /// The base interpreter, with links resolved.
    pub executable: PathBuf,
    include: PathBuf,
    pub free_threaded: bool,
    pub markers: MarkerEnvironment,
    /// The size and the modification time of the executable.
    #[serde(default)]
    stamp: Option<(u64, i64)>,
}

impl Interpreter {
    /// Starts `program` and asks it what it is. Returns `None` if it does not run as Python.
    pub fn query(program: &Path) -> Option<Self> {
        let mut command = Command::new(program);
        command.args([
            "-I",
            "-S",
            "-B",
            "-c",
            include_str!("../python/describe.py"),
        ]);
        let answer = process::capture_stdout(&mut command, DEADLINE)?;
        let mut python: Self = serde_json::from_str(answer.lines().last()?).ok()?;
        python.stamp = stamp_of(&python.executable);
        Some(python)
    }

    /// Says whether `executable` is this very interpreter, unchanged since it was asked.
    pub(crate) fn is_still_at(&self, executable: &Path) -> bool {
        self.executable == executable && self.stamp == stamp_of(executable)
    }

    pub fn version(&self) -> &Version {
        &self.markers.python_full_version().version
    }

    /// Returns the 12 of Python 3.12.
    pub fn minor(&self) -> u64 {
        self.version().release().get(1).copied().unwrap_or(0)
    }

    /// Returns the site-packages that this Python uses in the venv or the prefix at `prefix`.
    pub fn site_packages_under(&self, prefix: &Path) -> PathBuf {
        site_packages_under(prefix, self.minor(), self.free_threaded)
    }

    /// Looks on the disk for `Python.h`, which can be installed or removed at any time.
    pub fn has_headers(&self) -> bool {
        self.include.join("Python.h").is_file()
    }
}

impl fmt::Display for Interpreter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Python {} at {}",
            self.version(),
            self.executable.display()
        )
    }
}

pub(crate) fn site_packages_under(prefix: &Path, minor: u64, is_free_threaded: bool) -> PathBuf {
    let suffix = if is_free_threaded { "t" } else { "" };
    prefix.join(format!("lib/python3.{minor}{suffix}/site-packages"))
}

fn stamp_of(executable: &Path) -> Option<(u64, i64)> {
    let metadata = executable.metadata().ok()?;
    Some((metadata.len(), metadata.mtime()))
}
