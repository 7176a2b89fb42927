//! Makes one change to a venv, and checks what has come of it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;

use pep508_rs::PackageName;
use torchup_base::{Result, files};
use torchup_launch::container::require_linux;
use torchup_profile::{Device, Profile};
use torchup_provision::{Event, Provisioner, Request, StepReport, StepStatus};
use torchup_venv::Receipt;
use torchup_verify::{Check, CheckId, Options, Summary, Verdict, VerifyTarget};

use super::container::{self, Limits};
use super::report::{Activation, NextSteps, ProjectReport, UpEnding, UpReport};
use crate::checks::{changes_since_last_pass, run_checks, run_remaining_checks, venv_target};
use crate::context::Context;
use crate::environment::login_node::{has_scheduler, remember_host};
use crate::environment::options::{EnvOptions, InstallOptions};
use crate::environment::resolver::{Environment, Location};

/// What every command that changes a venv takes.
pub struct ChangeOptions {
    pub env: EnvOptions,
    pub install: InstallOptions,
    pub dry_run: bool,
    /// Whether the checks run at the end.
    pub verify: bool,
}

/// The part of such a command that follows once its environment is resolved.
pub(crate) struct ChangeRun<'a> {
    context: &'a Context<'a>,
    environment: &'a Environment<'a>,
    limits: Limits,
    is_for_another_machine: bool,
    wheelhouse: Option<PathBuf>,
    check_options: Options,
    verify: bool,
}

impl<'a> ChangeRun<'a> {
    pub(crate) fn new(
        context: &'a Context,
        environment: &'a Environment,
        options: &ChangeOptions,
    ) -> Result<Self> {
        let install = &options.install;
        Ok(Self {
            context,
            environment,
            limits: Limits {
                dry_run: options.dry_run || install.is_for_another_machine(),
                offline: install.is_offline(context.settings),
            },
            is_for_another_machine: install.is_for_another_machine(),
            wheelhouse: install.find_wheelhouse(context.settings)?,
            check_options: Options::from_settings(context.settings)?,
            verify: options.verify,
        })
    }

    /// Has the change use no network, as one from a bundle does.
    pub(crate) fn go_offline(&mut self) {
        self.limits.offline = true;
    }

    /// Enters the environment's container if it has one, and then does not return.
    /// `argument_files` are the files that the command's own arguments name.
    pub(crate) fn enter_container(&self, argument_files: &[PathBuf]) -> Result<()> {
        let Location::Container(request) = &self.environment.location else {
            return Ok(());
        };
        if self.is_for_another_machine {
            return require_linux(&self.environment.host);
        }
        let mut files = argument_files.to_vec();
        files.extend(self.wheelhouse.clone());
        container::pull_and_enter(self.context, self.environment, request, &files, self.limits)
    }

    /// Returns the request of a plain `up`.
    pub(crate) fn request(&self) -> Request<'a> {
        let environment = self.environment;
        let settings = self.context.settings;
        // What an image holds cannot be seen from outside it, so it counts as another machine.
        let is_outside_container = matches!(environment.location, Location::Container(_));
        Request {
            host_is_remote: self.is_for_another_machine || is_outside_container,
            gpu_is_absent: environment.is_for_absent_gpu,
            torch_build: environment.resolved.torch_build.clone(),
            skip: environment.resolved.skipped.clone(),
            offline: self.limits.offline,
            wheelhouse: self.wheelhouse.clone(),
            dry_run: self.limits.dry_run,
            will_verify: self.verify,
            container: environment
                .container
                .as_ref()
                .map(|request| request.to_record(settings)),
            ..Request::new(
                settings,
                environment.profile(),
                &environment.host,
                environment.venv,
            )
        }
    }

    /// Once the steps have begun, an error is returned inside the report, beside what was done.
    pub(crate) fn provision_and_check(&self, request: Request) -> Result<UpReport> {
        let context = self.context;
        let environment = self.environment;
        let image = request.container.clone().map(|record| record.image);
        context.reporter.headline(&environment.headline());
        let container_step = container::first_step(context.settings, environment, self.limits);
        if let Some(step) = &container_step {
            context.reporter.provision_event(&Event::Finished(step));
        }

        let on_event: &dyn Fn(Event) = &|event| context.reporter.provision_event(&event);
        let early_target = self.verify_target(environment.profile());
        let early_checks = OnceLock::new();
        let log = context.log;
        let check_early = |inherited: &[PathBuf]| {
            let target = VerifyTarget {
                inherited: inherited.to_vec(),
                ..early_target.clone()
            };
            // A check that cannot start now reports that when it runs in its turn.
            early_checks
                .get_or_init(|| torchup_verify::run_early(&target, log).unwrap_or_default());
        };
        let mut provisioner = Provisioner::new(request, context.log, on_event)?;
        if self.verify {
            provisioner.set_meanwhile(&check_early);
        }
        let mut checks = Vec::new();
        let mut since_last_pass = None;
        let mut result = provisioner.bring_up();
        if result.is_ok() && !self.limits.dry_run {
            result = self.record_absent_gpu();
        }
        if result.is_ok() && self.verify && !self.limits.dry_run {
            let mut profile = environment.profile().clone();
            if provisioner.has_found_torch() {
                profile.torch.get_or_insert_default();
            }
            let target = self.verify_target(&profile);
            if let Some(early) = early_checks.get()
                && provisioner.has_only_added_since_meanwhile()
            {
                checks.clone_from(early);
            }
            result = self.check_and_mend(&target, &mut provisioner, &mut checks);
            if Summary::from_checks(&checks).verdict == Verdict::Failed {
                since_last_pass = changes_since_last_pass(environment.venv);
            } else if result.is_ok() && !environment.is_login_node && !environment.is_for_absent_gpu
            {
                provisioner.record_pass();
            }
        }

        let mut provision = provisioner.report();
        if let Some(step) = container_step {
            provision.steps.insert(0, step);
        }
        let ending = match result {
            Ok(()) => self.ending(&provision.steps, &checks),
            Err(_) => UpEnding::Stopped,
        };
        Ok(UpReport {
            track: environment.profile().name(),
            project: ProjectReport::new(environment.profile()),
            venv: environment.venv.path().to_owned(),
            dry_run: self.limits.dry_run,
            container: image,
            provision,
            checks,
            since_last_pass,
            fails_if_planned: false,
            log: context.log.path(),
            verdict: ending.verdict(),
            error: result.err(),
            ending,
        })
    }

    /// Keeps the GPU that the venv is built for, until the venv is built for something else here.
    fn record_absent_gpu(&self) -> Result<()> {
        let environment = self.environment;
        let file = environment.venv.host_file();
        if environment.device() == Some(Device::Cpu) || environment.container.is_some() {
            return files::remove(&file);
        }
        if environment.is_for_absent_gpu {
            return remember_host(&file, &environment.host);
        }
        Ok(())
    }

    /// `profile` is the environment's, with the torch that its packages have turned out to need.
    fn verify_target<'t>(&'t self, profile: &'t Profile) -> VerifyTarget<'t> {
        let mut options = self.check_options.clone();
        if self.environment.is_login_node || self.environment.is_for_absent_gpu {
            options.only = vec![CheckId::Libraries];
        }
        // The steps may have just written a new receipt.
        let receipt = Receipt::read(self.environment.venv);
        let Environment { host, resolved, .. } = self.environment;
        VerifyTarget {
            profile: Some(profile),
            device: profile
                .torch
                .as_ref()
                .map(|torch| torch.device_on(host, resolved.torch_build.as_ref())),
            ..venv_target(self.context, self.environment, receipt.as_ref(), options)
        }
    }

    /// Adds the remaining checks to `checks`, which keeps them if a repair then fails.
    ///
    /// A check can fail from damage that the quick audit cannot see, so a failure gets one deep audit.
    fn check_and_mend(
        &self,
        target: &VerifyTarget,
        provisioner: &mut Provisioner,
        checks: &mut Vec<Check>,
    ) -> Result<()> {
        *checks = run_remaining_checks(self.context, target, std::mem::take(checks))?;
        if Summary::from_checks(checks).verdict != Verdict::Failed {
            return Ok(());
        }
        let reporter = self.context.reporter;
        reporter.status("\nA check failed: hashing every file.");
        let has_repaired = provisioner.look_deeper(suspects(checks))?;
        if has_repaired {
            *checks = run_checks(self.context, target)?;
        } else {
            reporter.status("Every file is intact, so the cause lies elsewhere.");
        }
        target.rule_out_damage(checks);
        Ok(())
    }

    /// Returns the ending of a run that met no error.
    fn ending(&self, steps: &[StepReport], checks: &[Check]) -> UpEnding {
        if self.limits.dry_run {
            let planned = steps
                .iter()
                .filter(|step| step.status == StepStatus::Planned);
            return UpEnding::Planned {
                steps: planned.count(),
            };
        }
        if !self.verify {
            return UpEnding::Unverified {
                verify_command: self.command("verify"),
                next: self.next_steps(),
            };
        }
        let summary = Summary::from_checks(checks);
        match summary.verdict {
            Verdict::Failed => UpEnding::ChecksFailed { summary },
            Verdict::Trains | Verdict::NotProven => UpEnding::ChecksPassed {
                summary,
                next: self.next_steps(),
            },
        }
    }

    fn next_steps(&self) -> NextSteps {
        let is_login_node = self.environment.is_login_node
            || (self.environment.is_for_absent_gpu && has_scheduler(self.context.settings));
        let job_command = if is_login_node {
            Some(self.command("job"))
        } else {
            None
        };
        let activation = match self.environment.container {
            Some(_) => Activation::Command(self.command("shell")),
            None => Activation::Script(self.activation_script()),
        };
        NextSteps {
            job_command,
            activation,
        }
    }

    /// Returns the venv's script for the user's shell.
    fn activation_script(&self) -> PathBuf {
        let shell = self.context.settings.path("SHELL");
        let name = match shell.as_deref().map(files::name_of) {
            Some("fish") => "activate.fish",
            Some("csh" | "tcsh") => "activate.csh",
            _ => "activate",
        };
        self.environment.venv.bin().join(name)
    }

    fn command(&self, verb: &str) -> String {
        self.environment.venv.command(verb)
    }
}

/// Returns the packages that the failed checks point at.
fn suspects(checks: &[Check]) -> BTreeSet<PackageName> {
    let mut names = BTreeSet::new();
    for check in checks {
        names.extend(check.suspects.iter().cloned());
    }
    names
}
