//! One resolution by uv, in which only torch and its companions come from a torch index.

use std::collections::BTreeMap;
use std::process::Command;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::process::Finished;
use torchup_base::{Error, ErrorKind, Result, Scratch};
use torchup_host::resources;

use super::client::{Uv, file_url, is_unavailable};
use super::companions;
use super::input_files::write_input_files;
use super::leftovers::Leftovers;
use super::overruled::without_overruled_keys;
use super::request::{Destination, InstallRequest};
use crate::blame::{cite_named, packages_named};
use crate::build_isolation;
use crate::package_set::{Masked, name_in};

/// With more cores than this, uv's own number of download streams is left alone.
const MAX_CORES_FOR_FEW_STREAMS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Install,
    Compile,
}

/// In each method, `doing` completes the sentence "could not …".
impl Uv<'_> {
    pub(crate) fn install(&self, request: InstallRequest, doing: &str) -> Result<Finished> {
        self.leaving_out_unknown(request, |request| self.install_once(request, doing))
    }

    /// Resolves without installing, and returns the text of a `pylock.toml`.
    pub(crate) fn compile(&self, request: InstallRequest, doing: &str) -> Result<String> {
        self.leaving_out_unknown(request, |request| self.compile_once(request, doing))
    }

    /// Resolves, and returns the version of each package from an index. uv tries those in
    /// `preferred` first. Unlike a lock, this needs no hashes, and so downloads no wheel.
    pub(crate) fn resolve_versions(
        &self,
        request: InstallRequest,
        preferred: &str,
    ) -> Result<BTreeMap<PackageName, Version>> {
        let doing = "resolve the packages";
        let text = self.leaving_out_unknown(request, |mut request| {
            let scratch = Scratch::new(self.settings())?;
            request.destination = Destination::Target(scratch.path().join("nowhere"));
            if request.packages.from_torch_index.is_some() {
                self.prepare(&mut request, &scratch, doing)?;
            }
            request.destination = Destination::Venv;
            let mut command = self.command_for(Verb::Compile, &request, &scratch)?;
            command.args(["--no-header", "--no-annotate", "--output-file"]);
            command.arg(scratch.write("versions.txt", preferred)?);
            Ok(self
                .runner
                .run(self.with_short_timeout(&mut command), doing)?
                .stdout)
        })?;
        let mut versions = BTreeMap::new();
        for line in text.lines() {
            if let Some((name, rest)) = line.split_once("==")
                && let Some(name) = name_in(name)
                && let Ok(version) = rest.split([' ', ';']).next().unwrap_or(rest).parse()
            {
                versions.insert(name, version);
            }
        }
        Ok(versions)
    }

    /// Returns the files of the release that uv would take for one requirement, as the text of a
    /// `pylock.toml`. It builds nothing.
    pub(crate) fn find_files(&self, request: InstallRequest, doing: &str) -> Result<String> {
        let scratch = Scratch::new(self.settings())?;
        let request = InstallRequest {
            no_deps: true,
            ..request
        };
        let mut command = self.command_for(Verb::Compile, &request, &scratch)?;
        command.args(["--no-header", "--format=pylock.toml"]);
        Ok(self
            .runner
            .run(self.with_short_timeout(&mut command), doing)?
            .stdout)
    }

    /// Does `work`, and again without each optional package that the index turns out to lack.
    fn leaving_out_unknown<T>(
        &self,
        mut request: InstallRequest,
        work: impl Fn(InstallRequest) -> Result<T>,
    ) -> Result<T> {
        let _leftovers = Leftovers::watch(&self.sources.local);
        loop {
            let error = match work(request.clone()) {
                Err(error) if !request.no_deps => error,
                outcome => return outcome,
            };
            if !self.give_up_an_optional(&mut request.packages.requirements, &error) {
                return Err(self.point_into_files(error));
            }
        }
    }

    /// Drops the optional package that uv could not find, or its version if only that is lacking.
    /// Returns false if the error is about no such package.
    fn give_up_an_optional(&self, requirements: &mut Vec<Masked>, error: &Error) -> bool {
        let text = error.excerpt.join(" ");
        for name in &self.sources.optional {
            let Some(index) = requirements
                .iter()
                .position(|line| name_in(line.expose()).as_ref() == Some(name))
            else {
                continue;
            };
            let says =
                |sentences: &[String]| sentences.iter().any(|sentence| text.contains(sentence));
            if says(&[
                format!(" {name} was not found in the "),
                format!(" there are no versions of {name} "),
            ]) {
                requirements.remove(index);
                self.runner.reporter.warn(&format!(
                    "{name} is left out, since the index has no such package"
                ));
                return true;
            }
            let lacks_version = says(&[
                format!(" there is no version of {name}="),
                format!(" only {name}<"),
                format!(" only {name}>"),
                format!(" only {name}="),
                format!(" versions of {name} are available"),
            ]);
            if lacks_version && requirements[index].expose() != name.as_ref() {
                self.runner.reporter.warn(&format!(
                    "the index has no {}, so any version is taken",
                    requirements[index]
                ));
                requirements[index] = Masked::new(name);
                return true;
            }
        }
        false
    }

    /// uv has read a copy of the requirements, so it cannot say where they stand.
    fn point_into_files(&self, error: Error) -> Error {
        let Some(cited) = cite_named(&error, &self.sources.written) else {
            return error;
        };
        if !is_unavailable(&error) {
            return error;
        }
        let mut fix = format!("loosen, correct or remove {cited}");
        if cited.contains("(track ") {
            fix += "; a package in your own profile replaces its track's";
        }
        if self.sources.offline && self.sources.wheelhouse.is_some() {
            fix = format!("add what is missing to the wheelhouse, or {fix}");
        } else if self.sources.offline {
            fix = format!("leave out --offline, or {fix}");
        }
        error.with_fix(fix)
    }

    fn install_once(&self, mut request: InstallRequest, doing: &str) -> Result<Finished> {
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

    fn compile_once(&self, mut request: InstallRequest, doing: &str) -> Result<String> {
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
        let mut moved = Vec::new();
        // Each trial can show one more package that must come from another index.
        while request.packages.from_torch_index.is_some() {
            let trial = InstallRequest {
                dry_run: true,
                ..request.clone()
            };
            let finished =
                self.runner
                    .attempt(&mut self.command_for(Verb::Install, &trial, scratch)?)?;
            let project = self.sources.project.as_ref();
            if let Some(warning) = companions::fall_back(request, &finished, &mut moved) {
                self.runner.reporter.warn(&warning);
            } else if !companions::redirect(request, &finished, project, &moved) {
                if finished.succeeded() {
                    break;
                }
                return Err(self.runner.explain(&finished, doing));
            }
        }
        Ok(())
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
            let has_source = name_in(line.expose())
                .zip(self.sources.project.as_ref())
                .is_some_and(|(name, project)| project.has_source(name.as_ref()));
            let is_direct = line.expose().contains('@') || line.expose().contains("://");
            !is_direct && !has_source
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
        let project = self.sources.project.as_ref();
        if project.is_some() {
            command.arg("--project").arg(scratch.path());
        }
        for file in write_input_files(request, project, scratch)? {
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
        if !request.may_build_with_any_torch {
            build_isolation::forbid_torch(&mut command, self.settings(), scratch)?;
        }
        if let Some(settings) = without_overruled_keys(self.settings()) {
            command.env("UV_CONFIG_FILE", scratch.write("user-uv.toml", settings)?);
        }
        command.envs(&request.build_variables);
        add_flags(&mut command, request);
        Ok(command)
    }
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
    if request.no_build {
        command.arg("--no-build");
    }
    if request.no_wheels {
        command.arg("--no-binary=:all:");
    }
    if request.no_build_isolation {
        command.arg("--no-build-isolation");
    }
    if request.no_cache {
        command.arg("--no-cache");
    }
}

/// Drops the constraints on the packages that uv's error names, or all if it names none of them.
pub(crate) fn relax(constraints: &mut Vec<String>, error: &Error) {
    let named = packages_named(error);
    let count = constraints.len();
    constraints.retain(|line| name_in(line).is_none_or(|name| !named.contains(&name)));
    if constraints.len() == count {
        constraints.clear();
    }
}
