//! `torchup up`: resolves the environment, enters its container, provisions it and checks it.

mod container;
pub(crate) mod report;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use torchup_base::{Result, files};
use torchup_launch::container::require_linux;
use torchup_provision::{Bundle, Event, Lock, Provisioner, Request, StepReport, StepStatus};
use torchup_venv::Receipt;
use torchup_verify::{Check, CheckId, Options, Summary, Verdict, VerifyTarget};
use tracing::info;

use self::container::Limits;
use self::report::{Activation, NextSteps, UpEnding, UpReport};
use crate::checks::{run_checks, venv_target};
use crate::context::Context;
use crate::environment::options::{EnvOptions, InstallOptions};
use crate::environment::purpose::Purpose;
use crate::environment::resolver::{Environment, Location, Resolver};

pub struct UpOptions {
    pub env: EnvOptions,
    pub install: InstallOptions,
    /// A file from `torchup lock`, which decides every version.
    pub lock: Option<PathBuf>,
    /// A folder or an archive from `torchup bundle`, which holds a lock and its files.
    pub bundle: Option<PathBuf>,
    pub dry_run: bool,
    /// Whether the checks run at the end.
    pub verify: bool,
    /// Whether every file is hashed, and not only those that look touched.
    pub deep: bool,
}

/// Brings a venv to what its profile asks for.
///
/// Once the steps have begun, an error is returned inside the report, beside what was done.
pub fn up(context: &Context, options: &UpOptions) -> Result<UpReport> {
    let install = &options.install;
    let mut resolver = Resolver::new(context, &options.env, Purpose::Build(install))?;
    let check_options = Options::from_settings(context.settings)?;
    let wheelhouse = install.find_wheelhouse(context.settings)?;
    // A bad host file is refused before a bundle is opened, which can take minutes.
    resolver.host()?;
    let bundle = match &options.bundle {
        Some(path) => Some(open_bundle(context, path)?),
        None => None,
    };
    let lock = choose_lock(context, options, bundle.as_ref(), &mut resolver)?;
    let environment = resolver.resolve()?;
    let limits = Limits {
        dry_run: options.dry_run || install.is_for_another_machine(),
        offline: install.is_offline(context.settings) || bundle.is_some(),
    };

    if let Location::Container(request) = &environment.location {
        if install.is_for_another_machine() {
            require_linux(&environment.host)?;
        } else {
            let mut files = Vec::new();
            files.extend(wheelhouse.clone());
            files.extend(options.lock.clone());
            files.extend(options.bundle.clone());
            container::pull_and_enter(context, &environment, request, &files, limits)?;
        }
    }

    let container = environment.container.as_ref();
    // What an image holds cannot be seen from outside it, so it counts as another machine.
    let is_outside_container = matches!(environment.location, Location::Container(_));
    let request = Request {
        host_is_remote: install.is_for_another_machine() || is_outside_container,
        torch_build: environment.resolved.torch_build.clone(),
        skip: environment.resolved.skipped.clone(),
        offline: limits.offline,
        wheelhouse: match &bundle {
            Some(bundle) => Some(bundle.wheelhouse.clone()),
            None => wheelhouse,
        },
        dry_run: limits.dry_run,
        will_verify: options.verify,
        deep: options.deep,
        container: container.map(|request| request.to_record(context.settings)),
        lock: lock.as_ref(),
        ..Request::new(
            context.settings,
            environment.profile(),
            &environment.host,
            environment.venv,
        )
    };
    let run = UpRun {
        context,
        environment: &environment,
        limits,
        verify: options.verify,
    };
    run.provision_and_check(request, check_options)
}

fn open_bundle(context: &Context, path: &Path) -> Result<Bundle> {
    let reporter = context.reporter;
    reporter.begin_activity("bundle", "checking its files");
    let bundle = Bundle::open(&context.settings.expand_home(path), context.settings);
    reporter.end_activity();
    bundle
}

/// Returns the lock to install from. One on the command line also replaces the profile.
fn choose_lock(
    context: &Context,
    options: &UpOptions,
    bundle: Option<&Bundle>,
    resolver: &mut Resolver,
) -> Result<Option<Lock>> {
    let lock = if let Some(path) = &options.lock {
        Lock::read(&context.settings.expand_home(path), context.settings)?
    } else if let Some(bundle) = bundle {
        bundle.lock.clone()
    } else if resolver.keeps_venv_lock() {
        info!("The venv keeps to its lock, because no profile or torch build is named.");
        return Ok(Some(Lock::read_from_venv(
            resolver.venv(),
            context.settings,
        )?));
    } else {
        return Ok(None);
    };
    resolver.use_lock_profile(lock.profile(context.settings)?);
    Ok(Some(lock))
}

/// The part of `up` that follows once everything has been decided.
struct UpRun<'a> {
    context: &'a Context<'a>,
    environment: &'a Environment<'a>,
    limits: Limits,
    verify: bool,
}

impl UpRun<'_> {
    fn provision_and_check(&self, request: Request, check_options: Options) -> Result<UpReport> {
        let context = self.context;
        let environment = self.environment;
        let image = request.container.clone().map(|record| record.image);
        context.reporter.headline(&environment.headline());
        let container_step = container::first_step(context.settings, environment, self.limits);
        if let Some(step) = &container_step {
            context.reporter.provision_event(&Event::Finished(step));
        }

        let on_event: &dyn Fn(Event) = &|event| context.reporter.provision_event(&event);
        let mut provisioner = Provisioner::new(request, context.log, on_event)?;
        let mut checks = Vec::new();
        let mut result = provisioner.bring_up();
        if result.is_ok() && self.verify && !self.limits.dry_run {
            let target = self.verify_target(check_options);
            result = self.check_and_mend(&target, &mut provisioner, &mut checks);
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
            venv: environment.venv.path().to_owned(),
            dry_run: self.limits.dry_run,
            container: image,
            provision,
            checks,
            log: context.log.path(),
            verdict: ending.verdict(),
            error: result.err(),
            ending,
        })
    }

    fn verify_target(&self, mut options: Options) -> VerifyTarget<'_> {
        if self.environment.is_login_node {
            options.only = vec![CheckId::Libraries];
        }
        // The steps have just written a new receipt.
        let receipt = Receipt::read(self.environment.venv);
        venv_target(self.context, self.environment, receipt.as_ref(), options)
    }

    /// Runs the checks into `checks`, which keeps them if a repair then fails.
    ///
    /// A check can fail from damage that the quick audit cannot see, so a failure gets one deep audit.
    fn check_and_mend(
        &self,
        target: &VerifyTarget,
        provisioner: &mut Provisioner,
        checks: &mut Vec<Check>,
    ) -> Result<()> {
        *checks = run_checks(self.context, target)?;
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
        let job_command = if self.environment.is_login_node {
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
