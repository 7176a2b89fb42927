//! Runs one probe in a process of its own, so that a crash or a hang fails only its check.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};
use torchup_base::Scratch;
use torchup_base::{Error, Result, files, process};
use torchup_host::resources;
use torchup_profile::Device;

use crate::VerifyTarget;
use crate::checks::{CHECKS, Definition, Needs};
use crate::transcript::Transcript;

const SUPPORT: [(&str, &str); 5] = [
    ("run_probe.py", include_str!("../python/run_probe.py")),
    (
        "torchup_probes/__init__.py",
        include_str!("../python/torchup_probes/__init__.py"),
    ),
    (
        "torchup_probes/common.py",
        include_str!("../python/torchup_probes/common.py"),
    ),
    (
        "torchup_probes/experts.py",
        include_str!("../python/torchup_probes/experts.py"),
    ),
    (
        "torchup_probes/resources.py",
        include_str!("../python/torchup_probes/resources.py"),
    ),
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
    #[serde(skip)]
    TimedOut(String),
    #[serde(skip)]
    NotBuiltYet,
    #[serde(skip)]
    Refused(Error),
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
    /// Whoever is not timed takes a shared lock on this before using the GPU.
    pub(crate) gate_file: PathBuf,
}

impl Probes {
    pub(crate) fn unpack() -> Result<Self> {
        let in_cache = Scratch::new(torchup_base::Settings::of_process())
            .ok()
            .filter(|folder| !has_space(folder.path()));
        let folder = in_cache.map_or_else(|| Scratch::under(&std::env::temp_dir()), Ok)?;
        files::create_dir(&folder.path().join("torchup_probes"))?;
        let probes = CHECKS
            .iter()
            .filter_map(|check| Some((format!("torchup_probes/{}.py", check.id), check.source?)));
        for (name, source) in SUPPORT
            .map(|(name, source)| (name.to_owned(), source))
            .into_iter()
            .chain(probes)
        {
            folder.write(&name, source)?;
        }
        Ok(Self {
            gate_file: folder.write("gate", "")?,
            folder,
        })
    }

    pub(crate) fn add(&self, name: &str, source: &str) -> Result<()> {
        files::write_atomically(&self.folder().join(name), source.as_bytes())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn run(
        &self,
        check: &Definition,
        subject: &VerifyTarget,
        log: &Transcript,
    ) -> Answer {
        let answer = self.run_with(&subject.python, check, subject, log);
        let failed_in_compiler =
            matches!(&answer, Answer::Error { message, .. } if message.contains("CppCompileError"));
        let second_try = failed_in_compiler
            .then(|| self.link_without_spaces(&subject.python))
            .flatten();
        match second_try.map(|python| self.run_with(&python, check, subject, log)) {
            Some(Answer::Measured(measurements)) => Answer::OnlyWithoutSpaces(measurements),
            _ => answer,
        }
    }

    /// The same interpreter by a path that has no spaces, where its own has some.
    fn link_without_spaces(&self, python: &Path) -> Option<PathBuf> {
        let link = self.folder().join("venv");
        std::os::unix::fs::symlink(
            python
                .parent()?
                .parent()
                .filter(|prefix| has_space(prefix))?,
            &link,
        )
        .ok()?;
        Some(link.join("bin").join(python.file_name()?))
    }

    fn run_with(
        &self,
        python: &Path,
        check: &Definition,
        subject: &VerifyTarget,
        log: &Transcript,
    ) -> Answer {
        let answer_file = self.folder().join(format!("{}.json", check.id));
        collect(
            &mut self.command(python, check, subject, &answer_file),
            "Python",
            &answer_file,
            subject,
            log,
        )
    }

    pub(crate) fn command(
        &self,
        python: &Path,
        check: &Definition,
        subject: &VerifyTarget,
        answer_file: &Path,
    ) -> Command {
        let folder = self.folder();
        // `device` starts before the timed probes, and would keep them from ever starting where one runs at a time.
        let waits = check.needs != Needs::TorchAlone && check.id != "device";
        let request = json!({
            "device": subject.device.filter(|_| !matches!(check.needs, Needs::AnyLibrary | Needs::Mlx | Needs::Ranks)).map(Device::in_torch),
            "inherited": subject.inherited,
            "libraries": subject.libraries(),
            "gate_file": waits.then(|| self.gate_file.to_string_lossy()),
            "timing_file": folder.join("timing").to_string_lossy(),
            "host_memory_bytes": resources::available_memory(torchup_base::Settings::of_process()),
            "options": subject.options,
        });
        let mut command = Command::new(python);
        subject.activate(
            command
                .current_dir(folder)
                .args(["run_probe.py", check.id, &request.to_string()])
                .arg(answer_file),
        );
        // A kernel from a warm cache would pass on a machine that can no longer compile.
        command
            .env("TORCHINDUCTOR_CACHE_DIR", folder.join("inductor"))
            .env("TRITON_CACHE_DIR", folder.join("triton"));
        command.env("TORCHINDUCTOR_COMPILE_THREADS", "1");
        // Threads that spin while they wait starve the probes beside them.
        command.env("OMP_WAIT_POLICY", "PASSIVE");
        // Images turn TF32 on, under which an fp32 product is not one.
        command.env_remove("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE");
        command
    }
}

/// Runs a probe, and reads the answer that it leaves in a file. `who` begins the sentence about its death.
pub(crate) fn collect(
    command: &mut Command,
    who: &str,
    answer_file: &Path,
    subject: &VerifyTarget,
    log: &Transcript,
) -> Answer {
    let finished = match process::run(command, Some(subject.deadline()), &mut |_| {}) {
        Ok(finished) => finished,
        Err(error) => return Answer::Died(error.message.clone()),
    };
    let id = answer_file.file_stem().unwrap_or_default().display();
    let written = std::fs::read_to_string(answer_file).unwrap_or_default();
    log.add(&format!(
        "--- check {id}: {}\n{}\n{written}",
        finished.ending,
        finished.lines.join("\n")
    ));
    answer_of(&finished, who, &written)
}

/// `written` is the text of its answer file.
pub(crate) fn answer_of(finished: &process::Finished, who: &str, written: &str) -> Answer {
    serde_json::from_str(written)
        .ok()
        .filter(|_| finished.succeeded())
        .unwrap_or_else(|| {
            let mut lines = finished.lines.iter().map(|line| line.trim());
            let said = match finished.ending {
                // After a signal, Python's last words are a stack, of which the top frame says where.
                process::Ending::Signal(_) => {
                    lines.find(|line| line.starts_with("File \"") && !line.contains("<frozen"))
                }
                // tch panics with libtorch's message on the next line.
                _ => lines
                    .skip_while(|line| !line.contains("panicked at"))
                    .nth(1)
                    .or(finished.tail(1).pop()),
            };
            let said = said.map(|line| format!(": {}", line.chars().take(300).collect::<String>()));
            let how = format!("{who} {}{}", finished.ending, said.unwrap_or_default());
            if matches!(finished.ending, process::Ending::TimedOut(_)) {
                Answer::TimedOut(how)
            } else {
                Answer::Died(how)
            }
        })
}

/// torch.compile for the CPU does not quote the paths on its compiler's command line.
fn has_space(path: &Path) -> bool {
    path.to_string_lossy().contains([' ', '\'', '"'])
}
