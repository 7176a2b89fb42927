//! Runs one probe in a process of its own, so that a crash or a hang fails only its check.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use torchup_host::dirs::{self, Scratch};
use torchup_host::{Log, Result, files, process};

use crate::Subject;
use crate::checks::{CHECKS, Definition, Needs};

/// Generous: a first import of torch from a network file system can take minutes.
const DEADLINE_SECONDS: u64 = 600;

const SUPPORT: [(&str, &str); 4] = [
    ("run_probe.py", include_str!("../python/run_probe.py")),
    ("torchup_probes/__init__.py", include_str!("../python/torchup_probes/__init__.py")),
    ("torchup_probes/common.py", include_str!("../python/torchup_probes/common.py")),
    ("torchup_probes/experts.py", include_str!("../python/torchup_probes/experts.py")),
];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Measured(Value),
    /// Measured through a link, after it had failed from the environment's own path.
    #[serde(skip)]
    OnlyWithoutSpaces(Value),
    NotApplicable(String),
    Error {
        stage: Stage,
        message: String,
    },
    /// The process ended without an answer.
    #[serde(skip)]
    Died(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Import,
    Device,
    Measure,
}

/// The probes, written to a folder. It is also their working folder, so a `torch.py` in the user's changes nothing.
pub(crate) struct Probes {
    folder: Scratch,
    lock_file: PathBuf,
}

impl Probes {
    pub(crate) fn unpack() -> Result<Self> {
        let in_cache = Scratch::new().ok().filter(|folder| !has_space(folder.path()));
        let folder = in_cache.map_or_else(|| Scratch::under(&std::env::temp_dir()), Ok)?;
        files::create_dir(&folder.path().join("torchup_probes"))?;
        let probes = CHECKS.iter().map(|check| (format!("torchup_probes/{}.py", check.id), check.source));
        for (name, source) in SUPPORT.map(|(name, source)| (name.to_owned(), source)).into_iter().chain(probes) {
            folder.write(&name, source)?;
        }
        Ok(Self { lock_file: folder.write("device.lock", "")?, folder })
    }

    pub(crate) fn run(&self, check: &Definition, subject: &Subject, log: &Log) -> Answer {
        let answer = self.run_with(&subject.python, check, subject, log);
        let failed_in_compiler =
            matches!(&answer, Answer::Error { message, .. } if message.contains("CppCompileError"));
        let second_try = failed_in_compiler.then(|| self.link_without_spaces(&subject.python)).flatten();
        match second_try.map(|python| self.run_with(&python, check, subject, log)) {
            Some(Answer::Measured(measurements)) => Answer::OnlyWithoutSpaces(measurements),
            _ => answer,
        }
    }

    /// The same interpreter by a path that has no spaces, where its own has some.
    fn link_without_spaces(&self, python: &Path) -> Option<PathBuf> {
        let link = self.folder.path().join("venv");
        std::os::unix::fs::symlink(python.parent()?.parent().filter(|prefix| has_space(prefix))?, &link).ok()?;
        Some(link.join("bin").join(python.file_name()?))
    }

    fn run_with(&self, python: &Path, check: &Definition, subject: &Subject, log: &Log) -> Answer {
        let folder = self.folder.path();
        let answer_file = folder.join(format!("{}.json", check.id));
        let request = json!({
            "device": subject.device.filter(|_| check.needs != Needs::AnyLibrary),
            "libraries": subject.libraries(),
            "alone": check.needs == Needs::TorchAlone,
            "lock_file": self.lock_file.to_string_lossy(),
        });
        let mut command = Command::new(python);
        command.current_dir(folder).args(["run_probe.py", check.id, &request.to_string()]).arg(&answer_file);
        command.env_remove("PYTHONHOME").env("PATH", dirs::path_with(python.parent().unwrap_or(Path::new("/"))));
        // A kernel from a warm cache would pass on a machine that can no longer compile.
        command.env("TORCHINDUCTOR_CACHE_DIR", folder.join("inductor")).env("TRITON_CACHE_DIR", folder.join("triton"));
        command.env("TORCHINDUCTOR_COMPILE_THREADS", "1");
        // Threads that spin while they wait starve the probes beside them.
        command.env("OMP_WAIT_POLICY", "PASSIVE");

        let seconds = dirs::env_text("TORCHUP_CHECK_TIMEOUT")
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or(DEADLINE_SECONDS);
        let finished = match process::run(&mut command, Some(Duration::from_secs(seconds)), &mut |_| {}) {
            Ok(finished) => finished,
            Err(error) => return Answer::Died(error.message.clone()),
        };
        let written = std::fs::read_to_string(&answer_file).unwrap_or_default();
        log.line(&format!("--- check {}: {}\n{}\n{written}", check.id, finished.ending, finished.lines.join("\n")));
        serde_json::from_str(&written).ok().filter(|_| finished.succeeded()).unwrap_or_else(|| {
            // After a signal, Python's last words are a stack, of which the top frame says where.
            let frame = finished
                .lines
                .iter()
                .map(|line| line.trim())
                .find(|line| line.starts_with("File \"") && !line.contains("<frozen"));
            let said =
                if matches!(finished.ending, process::Ending::Signal(_)) { frame } else { finished.tail(1).pop() };
            Answer::Died(format!(
                "Python {}{}",
                finished.ending,
                said.map(|line| format!(": {line}")).unwrap_or_default()
            ))
        })
    }
}

/// torch.compile for the CPU does not quote the paths on its compiler's command line.
fn has_space(path: &Path) -> bool {
    path.to_string_lossy().contains([' ', '\'', '"'])
}
