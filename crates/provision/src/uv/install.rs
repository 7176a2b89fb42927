//! One resolution by uv, in which only torch and its companions come from a torch index.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::process::Finished;
use torchup_base::{ErrorKind, Result, Scratch};
use torchup_host::resources;
use torchup_profile::builds;

use super::client::{Uv, file_url};
use crate::package_set::{FromTorchIndex, Masked, NamedRequirement, PackageSet};

/// With more cores than this, uv's own number of download streams is left alone.
const MAX_CORES_FOR_FEW_STREAMS: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct InstallRequest {
    pub(crate) python: PathBuf,
    pub(crate) packages: PackageSet,
    /// The text of a `pylock.toml` that holds the set's locked packages.
    pub(crate) pylock: Option<String>,
    pub(crate) constraints: Vec<String>,
    pub(crate) reinstall: Vec<PackageName>,
    pub(crate) upgrade: Vec<PackageName>,
    pub(crate) destination: Destination,
    pub(crate) platform: Option<TargetPlatform>,
    pub(crate) no_deps: bool,
    pub(crate) no_cache: bool,
    pub(crate) dry_run: bool,
    pub(crate) compile_bytecode: bool,
}

#[derive(Clone, Default)]
pub(crate) enum Destination {
    /// The packages go into the environment of the request's Python.
    #[default]
    Venv,
    /// They go into a folder that is laid out like a venv.
    Prefix(PathBuf),
    /// They go directly into a folder.
    Target(PathBuf),
}

/// Another machine to resolve for.
#[derive(Clone)]
pub(crate) struct TargetPlatform {
    /// The platform as uv names it.
    pub(crate) name: String,
    pub(crate) python_minor: u64,
    pub(crate) macos_version: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Install,
    Compile,
}

impl InstallRequest {
    pub(crate) fn new(python: &Path, packages: PackageSet) -> Self {
        Self {
            python: python.to_owned(),
            packages,
            ..Self::default()
        }
    }
}

/// In each method, `doing` completes the sentence "could not …".
impl Uv<'_> {
    pub(crate) fn install(&self, mut request: InstallRequest, doing: &str) -> Result<Finished> {
        let scratch = Scratch::new(self.settings())?;
        // An index usually answers at once, and then the trial in `prepare` would only cost time.
        if request.packages.from_torch_index.is_none()
            && request.pylock.is_none()
            && !self.sources.offline
        {
            self.runner.reporter.progress("resolving", None);
            let mut command = self.install_command(&request, &scratch)?;
            if let Some(finished) = self.runner.run_unless_stalled(&mut command, doing)? {
                return Ok(finished);
            }
        }
        self.prepare(&mut request, &scratch, doing)?;
        self.runner
            .run(&mut self.install_command(&request, &scratch)?, doing)
    }

    fn install_command(&self, request: &InstallRequest, scratch: &Scratch) -> Result<Command> {
        let mut command = self.command_for(Verb::Install, request, scratch)?;
        self.limit_download_streams(&mut command);
        Ok(command)
    }

    /// Resolves without installing, and returns the text of a `pylock.toml`.
    pub(crate) fn compile(&self, mut request: InstallRequest, doing: &str) -> Result<String> {
        let scratch = Scratch::new(self.settings())?;
        // The trial installs must not see the packages that the interpreter has.
        request.destination = Destination::Target(scratch.path().join("nowhere"));
        self.prepare(&mut request, &scratch, doing)?;
        request.destination = Destination::Venv;
        let mut command = self.command_for(Verb::Compile, &request, &scratch)?;
        command.args(["--format=pylock.toml", "--generate-hashes", "--no-header"]);
        Ok(self.runner.run(&mut command, doing)?.stdout)
    }

    fn prepare(&self, request: &mut InstallRequest, scratch: &Scratch, doing: &str) -> Result<()> {
        self.runner.reporter.progress("resolving", None);
        self.fail_early_if_unreachable(request, scratch, doing)?;
        self.redirect_companions(request, scratch, doing)
    }

    /// Asks only for the index pages of the named packages, with a short timeout. The real install
    /// cannot have one, because a large wheel may pause for long.
    fn fail_early_if_unreachable(
        &self,
        request: &InstallRequest,
        scratch: &Scratch,
        doing: &str,
    ) -> Result<()> {
        let mut trial = InstallRequest {
            no_deps: true,
            dry_run: true,
            ..request.clone()
        };
        trial.packages.requirements.retain(|line| {
            let is_direct = line.expose().contains('@') || line.expose().starts_with('-');
            !is_direct
        });
        if self.sources.offline || trial.packages.is_empty() || trial.pylock.is_some() {
            return Ok(());
        }
        let mut command = self.command_for(Verb::Install, &trial, scratch)?;
        let finished = self.runner.attempt(self.with_short_timeout(&mut command))?;
        if !finished.succeeded() {
            let error = self.runner.explain(&finished, doing);
            // Any other failure is left to the real install, which knows more.
            if error.kind == ErrorKind::IndexUnreachable {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Names for the torch index each companion that the resolution turns out to need.
    ///
    /// A companion that another package pulls in would come from the default index, built for
    /// another CUDA. The Triton of a ROCm build or of a nightly is not there at all.
    fn redirect_companions(
        &self,
        request: &mut InstallRequest,
        scratch: &Scratch,
        doing: &str,
    ) -> Result<()> {
        while let Some(mut from_index) = request.packages.from_torch_index.clone() {
            let trial = InstallRequest {
                dry_run: true,
                ..request.clone()
            };
            let finished =
                self.runner
                    .attempt(&mut self.command_for(Verb::Install, &trial, scratch)?)?;
            let names = companions_to_redirect(&finished, &from_index);
            if names.is_empty() {
                if finished.succeeded() {
                    break;
                }
                return Err(self.runner.explain(&finished, doing));
            }
            for name in names {
                tracing::info!(
                    "{name} must match torch's build, so it comes from {}.",
                    from_index.index.url
                );
                from_index.packages.push(NamedRequirement {
                    requirement: Masked::new(&name),
                    name,
                });
            }
            request.packages.from_torch_index = Some(from_index);
        }
        Ok(())
    }

    /// uv unpacks as it downloads, the largest wheels first. On a few cores, its 50 streams only
    /// starve torch's, which ends last.
    fn limit_download_streams(&self, command: &mut Command) {
        const VARIABLE: &str = "UV_CONCURRENT_DOWNLOADS";
        let cores = resources::cores();
        let user_has_chosen =
            self.settings().text(VARIABLE).is_some() || self.sources.indexes.limits_downloads;
        if cores <= MAX_CORES_FOR_FEW_STREAMS && !user_has_chosen {
            command.env(VARIABLE, (3 * cores.max(2)).to_string());
        }
    }

    fn command_for(
        &self,
        verb: Verb,
        request: &InstallRequest,
        scratch: &Scratch,
    ) -> Result<Command> {
        let mut command = match verb {
            Verb::Install => self.pip("install", &request.python),
            Verb::Compile => self.pip("compile", &request.python),
        };
        for file in write_input_files(request, scratch)? {
            if verb == Verb::Install {
                command.arg("-r");
            }
            command.arg(file);
        }
        if request.pylock.is_some() {
            command.env_remove("UV_NO_VERIFY_HASHES");
        }

        // From uv 0.12.1 on, naming a pre-release no longer makes uv prefer one.
        if let Some(from_index) = &request.packages.from_torch_index
            && from_index.index.nightly
            && self.program.version >= Version::new([0, 12, 1])
        {
            for package in &from_index.packages {
                command.arg(format!("--prerelease-package={}=allow", package.name));
            }
        }
        if !request.packages.excludes.is_empty() {
            let names: Vec<&str> = request
                .packages
                .excludes
                .iter()
                .map(AsRef::as_ref)
                .collect();
            let mut files = file_url(&scratch.write("excludes.txt", names.join("\n"))?);
            if let Some(users) = self.settings().text("UV_EXCLUDE") {
                files = format!("{files} {users}");
            }
            command.env("UV_EXCLUDE", files.trim_end());
        }
        if request.compile_bytecode && self.settings().text("UV_COMPILE_BYTECODE").is_none() {
            command.env("UV_COMPILE_BYTECODE", "1");
        }
        add_flags(&mut command, request);
        Ok(command)
    }
}

/// Requirements go to uv in files, which keeps credentials out of the list of processes.
fn write_input_files(request: &InstallRequest, scratch: &Scratch) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if let Some(pylock) = &request.pylock {
        files.push(scratch.write("pylock.toml", pylock)?);
    }
    let mut lines: Vec<&str> = request
        .packages
        .requirements
        .iter()
        .map(Masked::expose)
        .collect();
    if !request.constraints.is_empty() {
        // They are named inside the file, because the flag would replace the user's UV_CONSTRAINT.
        scratch.write("constraints.txt", request.constraints.join("\n"))?;
        lines.push("-c constraints.txt");
    }
    if !lines.is_empty() {
        files.push(scratch.write("requirements.txt", lines.join("\n"))?);
    }
    if let Some(from_index) = &request.packages.from_torch_index {
        files.push(scratch.write("pyproject.toml", project_with_index(from_index))?);
    }
    Ok(files)
}

fn add_flags(command: &mut Command, request: &InstallRequest) {
    for name in &request.reinstall {
        command.arg(format!("--reinstall-package={name}"));
    }
    for name in &request.upgrade {
        command.arg(format!("--upgrade-package={name}"));
    }
    match &request.destination {
        Destination::Venv => {}
        Destination::Prefix(folder) => {
            command.arg("--prefix").arg(folder);
        }
        Destination::Target(folder) => {
            command.arg("--target").arg(folder);
        }
    }
    if let Some(platform) = &request.platform {
        command.arg(format!("--python-platform={}", platform.name));
        command.arg(format!("--python-version=3.{}", platform.python_minor));
        if let Some(version) = &platform.macos_version {
            command.env("MACOSX_DEPLOYMENT_TARGET", version);
        }
    }
    if request.dry_run {
        command.arg("--dry-run");
    }
    if request.no_deps {
        command.arg("--no-deps");
    }
    if request.no_cache {
        command.arg("--no-cache");
    }
}

/// Reads a dry run's output for the companions that it would add, or that made it fail.
fn companions_to_redirect(dry_run: &Finished, from_index: &FromTorchIndex) -> Vec<PackageName> {
    let table = builds::table();
    let mut names = Vec::new();
    for companion in table.companions.iter().chain(&table.tritons) {
        let name = &companion.normalized;
        let must_move = if dry_run.succeeded() {
            // Plain Triton is the same for every build of torch.
            name.as_ref() != "triton" && dry_run.mentions(&format!(" + {name}=="))
        } else {
            // uv writes a requirement with a marker as `name{marker}==version`.
            dry_run.mentions(&format!(" {name}=")) || dry_run.mentions(&format!(" {name}{{"))
        };
        if must_move
            && from_index
                .packages
                .iter()
                .all(|package| &package.name != name)
        {
            names.push(name.clone());
        }
    }
    names
}

/// Only a project file can tie single packages to an index. `--torch-backend` does that too, but
/// it knows no mirror.
fn project_with_index(from_index: &FromTorchIndex) -> String {
    let mut dependencies = Vec::new();
    let mut sources = BTreeSet::new();
    for package in &from_index.packages {
        let mut requirement = package.requirement.expose().to_owned();
        // An index of nightlies still holds a few old releases, which uv would prefer.
        if from_index.index.nightly && requirement == package.name.as_ref() {
            requirement += ">=0.dev0";
        }
        dependencies.push(requirement);
        sources.insert(format!("{} = {{ index = \"torch\" }}\n", package.name));
    }
    format!(
        "[project]\nname = \"torchup-profile\"\nversion = \"0\"\ndependencies = {dependencies}\n\n\
         [[tool.uv.index]]\nname = \"torch\"\nurl = {url}\nexplicit = true\n\n\
         [tool.uv.sources]\n{sources}",
        dependencies = toml::Value::from(dependencies),
        url = toml::Value::from(from_index.index.url.expose()),
        sources = String::from_iter(sources),
    )
}
