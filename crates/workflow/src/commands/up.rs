//! `torchup up`: resolves the environment, enters its container, provisions it and checks it.

use std::path::{Path, PathBuf};

use torchup_base::Result;
use torchup_profile::Device;
use torchup_provision::{Bundle, Lock, Unfinished};
use torchup_verify::Options;
use tracing::info;

use super::job::HOW_TO_BUILD_FOR_NODES;
use super::rollback::finish_earlier_change;
use crate::change::report::{UpEnding, UpReport};
use crate::change::run::{ChangeOptions, ChangeRun};
use crate::context::Context;
use crate::environment::login_node::has_scheduler;
use crate::environment::options::InstallOptions;
use crate::environment::profile::ProfileSource;
use crate::environment::purpose::Purpose;
use crate::environment::resolver::{Environment, Resolver};

pub struct UpOptions {
    pub change: ChangeOptions,
    /// A file from `torchup lock`, which decides every version.
    pub lock: Option<PathBuf>,
    /// A folder or an archive from `torchup bundle`, which holds a lock and its files.
    pub bundle: Option<PathBuf>,
    /// Whether every file is hashed, and not only those that look touched.
    pub deep: bool,
    /// Whether the packages that the profile does not need are removed, the user's too.
    pub exact: bool,
    /// Whether a dry run that finds work to do ends with a negative answer.
    pub check: bool,
}

/// Says whether this machine has a scheduler and no GPU, while nobody has asked for its CPU or said
/// what the compute nodes have.
fn is_unprepared_login_node(
    context: &Context,
    environment: &Environment,
    install: &InstallOptions,
) -> bool {
    let Some(torch) = &environment.profile().torch else {
        return false;
    };
    let asks_for_cpu =
        torch.device == Some(Device::Cpu) && environment.resolved.source != ProfileSource::Detected;
    environment.host.has_no_gpu_hardware()
        && !asks_for_cpu
        && !torch.is_inherited(None)
        && !install.is_for_another_machine()
        && has_scheduler(context.settings)
}

/// Brings a venv to what its profile asks for.
pub fn up(context: &Context, options: &UpOptions) -> Result<UpReport> {
    let ChangeOptions { env, install, .. } = &options.change;
    let _lock = finish_earlier_change(context, &options.change)?;
    let mut resolver = Resolver::new(context, env, Purpose::Build(install))?;
    // Bad arguments are refused before a bundle is opened, which can take minutes.
    Options::from_settings(context.settings)?;
    install.find_wheelhouse(context.settings)?;
    resolver.host()?;
    let bundle = match &options.bundle {
        Some(path) => Some(open_bundle(context, path)?),
        None => None,
    };
    let lock = choose_lock(context, options, bundle.as_ref(), &mut resolver)?;
    let environment = resolver.resolve()?;
    let is_unnamed =
        env.venv.is_none() && !resolver.names_a_profile() && !environment.venv.is_in_project();
    if is_unnamed && torchup_project::has_project(Path::new(".")) {
        context.reporter.status(
            "This folder has a project, which is not read. `torchup up .` builds its venv.",
        );
    }

    if is_unprepared_login_node(context, &environment, install) {
        context.reporter.warning(&format!(
            "this looks like a cluster's login node, which has no GPU; {HOW_TO_BUILD_FOR_NODES}"
        ));
    }

    let mut run = ChangeRun::new(context, &environment, &options.change)?;
    if bundle.is_some() {
        run.go_offline();
    }
    run.enter_container(&[options.lock.as_slice(), options.bundle.as_slice()].concat())?;

    let mut request = run.request();
    request.deep = options.deep;
    request.lock = lock.as_ref();
    request.change.exact = options.exact;
    if options.exact {
        request.change.command = "up --exact".into();
    }
    if let Some(bundle) = &bundle {
        request.wheelhouse = Some(bundle.wheelhouse.clone());
    }
    let mut report = run.provision_and_check(request)?;
    report.fails_if_planned = options.check;
    // A change that was cut off is work to do, even if no step of the plan shows it.
    if let UpEnding::Planned { steps } = &mut report.ending
        && !install.is_for_another_machine()
        && Unfinished::read(environment.venv).is_some()
    {
        *steps = (*steps).max(1);
    }
    Ok(report)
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
