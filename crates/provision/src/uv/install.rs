//! One `uv pip install`: one resolution, with torch and its companions alone taken from a torch index.

use std::path::PathBuf;
use std::process::Command;

use pep508_rs::PackageName;
use torchup_base::Result;
use torchup_base::process::Finished;
use torchup_base::text::major_of;
use torchup_base::{Scratch, dirs};
use torchup_host::resources;
use torchup_profile::builds::{self, Index};

use super::{failure, file_url};
use crate::job::Job;

/// With fewer, compiling all modules takes longer than the checks would need to compile those that they import.
const CORES_FOR_BYTECODE: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Install {
    /// Lines of a requirements file.
    pub(crate) requirements: Vec<String>,
    /// Requirements to take from an index of torch's own.
    pub(crate) from_torch_index: Option<(Index, Vec<(PackageName, String)>)>,
    /// Packages to take from the job's lock, which leaves no room for the other lists.
    pub(crate) locked: Vec<PackageName>,
    pub(crate) constraints: Vec<String>,
    /// Packages to leave out, whoever requires them.
    pub(crate) excludes: Vec<PackageName>,
    pub(crate) flags: Vec<std::ffi::OsString>,
    /// The venv's where this is `None`.
    pub(crate) python: Option<PathBuf>,
}

impl Install {
    pub(crate) fn with_flags(
        mut self,
        flags: impl IntoIterator<Item = impl Into<std::ffi::OsString>>,
    ) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.requirements.is_empty() && self.from_torch_index.is_none() && self.locked.is_empty()
    }

    /// `doing` completes "could not …".
    pub(crate) fn run(mut self, job: &Job, doing: &str) -> Result<Finished> {
        let scratch = Scratch::new(torchup_base::Settings::of_process())?;
        job.progress("resolving", None);
        self.fail_early_if_unreachable(job, &scratch, doing)?;
        while self.from_torch_index.is_some() && self.redirect_companions(job, &scratch, doing)? {}
        super::run(
            job,
            super::with_few_streams(&mut self.command(job, &scratch)?),
            doing,
        )
    }

    /// Resolves without installing, and gives the text of a `pylock.toml`.
    pub(crate) fn compile(self, job: &Job, doing: &str) -> Result<String> {
        let scratch = Scratch::new(torchup_base::Settings::of_process())?;
        job.progress("resolving", None);
        let mut trial = self.clone().with_flags([
            "--target".as_ref(),
            scratch.path().join("nowhere").as_os_str(),
        ]);
        trial.fail_early_if_unreachable(job, &scratch, doing)?;
        while trial.from_torch_index.is_some() && trial.redirect_companions(job, &scratch, doing)? {
        }
        let mut command = Self {
            flags: self.flags,
            ..trial
        }
        .command_for("compile", job, &scratch)?;
        Ok(super::run(
            job,
            command.args(["--format=pylock.toml", "--generate-hashes", "--no-header"]),
            doing,
        )?
        .stdout)
    }

    /// Asks only for the index pages of the named packages, with little patience.
    fn fail_early_if_unreachable(&self, job: &Job, scratch: &Scratch, doing: &str) -> Result<()> {
        let mut named = self.clone();
        named
            .requirements
            .retain(|line| !line.contains('@') && !line.starts_with('-'));
        named
            .flags
            .retain(|flag| flag != "--no-deps" && flag != "--dry-run");
        if job.request.offline || named.is_empty() || !named.locked.is_empty() {
            return Ok(());
        }
        let finished = super::attempt(
            job,
            super::impatient(
                named
                    .command(job, scratch)?
                    .args(["--dry-run", "--no-deps"]),
            ),
        )?;
        let error = (!finished.succeeded()).then(|| failure::explain(job, &finished, doing));
        error
            .filter(|error| error.kind == torchup_base::ErrorKind::IndexUnreachable)
            .map_or(Ok(()), Err)
    }

    /// A companion that another package pulls in would come from the default index, built for another CUDA, and the
    /// Triton of a ROCm build or a nightly is not there at all. Names each such one for the torch index; true if any.
    fn redirect_companions(&mut self, job: &Job, scratch: &Scratch, doing: &str) -> Result<bool> {
        let plan = super::attempt(job, self.command(job, scratch)?.arg("--dry-run"))?;
        let Some((_, named)) = &mut self.from_torch_index else {
            return Ok(false);
        };
        let table = builds::table();
        let is_in_the_way = |name: &PackageName| {
            ["=", "{"]
                .iter()
                .any(|next| plan.mentions(&format!(" {name}{next}")))
        };
        let before = named.len();
        for name in table
            .companions
            .iter()
            .chain(&table.tritons)
            .map(|name| &name.normalized)
        {
            let must_move = if plan.succeeded() {
                name.as_ref() != "triton" && plan.mentions(&format!(" + {name}=="))
            } else {
                is_in_the_way(name)
            };
            if must_move && named.iter().all(|(other, _)| other != name) {
                named.push((name.clone(), name.to_string()));
            }
        }
        if named.len() == before && !plan.succeeded() {
            return Err(failure::explain(job, &plan, doing));
        }
        Ok(named.len() > before)
    }

    fn command(&self, job: &Job, scratch: &Scratch) -> Result<Command> {
        self.command_for("install", job, scratch)
    }

    /// Requirements go in files, which keeps credentials out of the process list.
    fn command_for(&self, verb: &str, job: &Job, scratch: &Scratch) -> Result<Command> {
        let from_file = (verb == "install").then_some("-r");
        let mut command = super::pip(
            job,
            verb,
            self.python.as_ref().unwrap_or(&job.venv().python()),
        )?;
        if let Some(lock) = job.request.lock.filter(|_| !self.locked.is_empty()) {
            command
                .env_remove("UV_NO_VERIFY_HASHES")
                .args(from_file)
                .arg(scratch.write("pylock.toml", lock.part(job, &self.locked))?);
        }
        // The macOS of MLX's wheels, where uv would assume an older one for another machine.
        if self
            .flags
            .iter()
            .any(|flag| flag.to_string_lossy().ends_with("-apple-darwin"))
        {
            command.env(
                "MACOSX_DEPLOYMENT_TARGET",
                job.request
                    .host
                    .os_version
                    .as_deref()
                    .map_or("14.0".into(), |version| format!("{}.0", major_of(version))),
            );
        }
        let mut lines = self.requirements.clone();
        if !self.constraints.is_empty() {
            // Inside the file, since the flag would replace the user's UV_CONSTRAINT.
            scratch.write("constraints.txt", self.constraints.join("\n"))?;
            lines.push("-c constraints.txt".into());
        }
        if !lines.is_empty() {
            command
                .args(from_file)
                .arg(scratch.write("requirements.txt", lines.join("\n"))?);
        }
        if let Some((index, named)) = &self.from_torch_index {
            command
                .args(from_file)
                .arg(scratch.write("pyproject.toml", project_with_index(index, named))?);
            // From this release on, naming a pre-release no longer makes uv prefer one.
            if index.is_nightly && job.uv()?.version >= pep440_rs::Version::new([0, 12, 1]) {
                command.args(
                    named
                        .iter()
                        .map(|(name, _)| format!("--prerelease-package={name}=allow")),
                );
            }
        }
        if !self.excludes.is_empty() {
            let names: Vec<_> = self.excludes.iter().map(ToString::to_string).collect();
            let ours = file_url(&scratch.write("excludes.txt", names.join("\n"))?);
            command.env(
                "UV_EXCLUDE",
                format!(
                    "{ours} {}",
                    dirs::env_text("UV_EXCLUDE").unwrap_or_default()
                )
                .trim_end(),
            );
        }
        if wants_bytecode(job)
            && dirs::env_text("UV_COMPILE_BYTECODE").is_none()
            && self.flags.is_empty()
        {
            command.env("UV_COMPILE_BYTECODE", "1");
        }
        command.args(&self.flags);
        Ok(command)
    }
}

/// Whether to compile all modules at once, in place of each on its first import.
fn wants_bytecode(job: &Job) -> bool {
    let is_first_torch =
        job.target.torch.is_some() && !job.inherits() && job.site().torch().is_none();
    // On a cluster, hundreds of ranks would each compile every module, onto one file system.
    !job.profile().cluster.is_default()
        || (is_first_torch && job.request.will_verify && resources::cores() >= CORES_FOR_BYTECODE)
}

/// Only a project file can tie single packages to an index. `--torch-backend` does so too, but knows no mirror.
fn project_with_index(index: &Index, named: &[(PackageName, String)]) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    // An index of nightlies still holds a few old releases, which uv would prefer.
    let range = |name: &PackageName, line: &str| {
        if index.is_nightly && line == name.as_ref() {
            ">=0.dev0"
        } else {
            ""
        }
    };
    let requirements: Vec<_> = named
        .iter()
        .map(|(name, line)| quoted(&format!("{line}{}", range(name, line))))
        .collect();
    let sources: std::collections::BTreeSet<_> = named
        .iter()
        .map(|(name, _)| format!("{name} = {{ index = \"torch\" }}\n"))
        .collect();
    format!(
        "[project]\nname = \"torchup-profile\"\nversion = \"0\"\ndependencies = [{}]\n\n\
         [[tool.uv.index]]\nname = \"torch\"\nurl = {}\nexplicit = true\n\n[tool.uv.sources]\n{}",
        requirements.join(", "),
        quoted(&index.url(torchup_base::Settings::of_process())),
        String::from_iter(sources),
    )
}
