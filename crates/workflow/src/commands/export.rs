//! `torchup lock` and `torchup bundle`, which write down what `up` would install.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::outputs::{self, TextFormat};
use torchup_base::{Result, files};
use torchup_host::Host;
use torchup_profile::Profile;
use torchup_provision::{Event, Lock, LockSummary, Request};

use crate::change::report::ProjectReport;
use crate::context::Context;
use crate::environment::options::{EnvOptions, InstallOptions};
use crate::environment::purpose::Purpose;
use crate::environment::resolver::Resolver;
use crate::environment::secrets::warn_of_credentials_left_out;
use crate::output::Report;

const LOCK_FORMAT: TextFormat = TextFormat {
    description: "a lock of torchup's",
    option: "-o",
    comment: ("# ", ""),
    recognise: Lock::recognise,
};

pub struct ExportOptions {
    pub env: EnvOptions,
    pub install: InstallOptions,
    pub output: PathBuf,
    /// The lock at `output` is judged, and nothing is written.
    pub check: bool,
}

/// The result of `torchup lock`.
#[derive(Serialize, JsonSchema)]
pub struct LockReport {
    /// The path that was written, as it was typed.
    pub output: PathBuf,
    #[serde(flatten)]
    pub contents: LockSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectReport>,
    /// With `--check`, the ways in which the lock is out of date. It is up to date if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outdated: Option<Vec<String>>,
}

impl LockReport {
    fn new(options: &ExportOptions, lock: &Lock, profile: &Profile) -> Self {
        Self {
            output: options.output.clone(),
            contents: lock.summary(),
            project: ProjectReport::new(profile),
            outdated: None,
        }
    }
}

impl Report for LockReport {
    fn is_negative(&self) -> bool {
        self.outdated
            .as_ref()
            .is_some_and(|reasons| !reasons.is_empty())
    }
}

/// The result of `torchup bundle`.
#[derive(Serialize, JsonSchema)]
pub struct BundleReport {
    #[serde(flatten)]
    pub lock: LockReport,
    /// The size of all its files.
    pub bytes: u64,
    /// What the target machine must have itself.
    pub needs: Vec<String>,
}

impl Report for BundleReport {}

pub fn lock(context: &Context, options: &ExportOptions) -> Result<LockReport> {
    let output = context.settings.expand_home(&options.output);
    let mut earlier = None;
    if !options.check {
        LOCK_FORMAT.validate(&output)?;
        let name = files::name_of(&output);
        let is_standard = name.starts_with("pylock.") && name.ends_with(".toml");
        if !is_standard && !output.starts_with("/dev") {
            context.reporter.warning(
                "uv and pip take a lock only under the name pylock.toml or pylock.NAME.toml",
            );
        }
    } else if output.exists() {
        earlier = Some(Lock::read(&output, context.settings)?);
    }
    // A check in CI, which has no GPU, must judge the lock for the machine that it was made for.
    let machine = match &earlier {
        Some(earlier) => earlier.machine().cloned(),
        None => machine_to_keep(context, options, &output),
    };
    let (mut lock, profile) = export(
        context,
        options,
        "lock",
        earlier.as_ref(),
        machine.as_ref(),
        |request, on_event| {
            torchup_provision::lock(request, &|| context.host(), context.log, on_event)
        },
    )?;
    let mut report = LockReport::new(options, &lock, &profile);
    if options.check {
        report.outdated = Some(match &earlier {
            Some(earlier) => earlier.differences_from(&lock),
            None => vec!["it is not written yet".into()],
        });
        return Ok(report);
    }

    // A project's lock is committed, and must work in any checkout.
    if profile.selection.is_some()
        && let Some(Ok(folder)) = files::absolute(&output).parent().map(Path::canonicalize)
    {
        lock = lock.with_paths_relative_to(&folder);
    }
    if let Some(saved) = LOCK_FORMAT.write(&output, &lock.to_toml()?)? {
        context
            .reporter
            .warning(&outputs::saved_warning(&output, &saved));
    }
    Ok(report)
}

/// Returns the GPU machine of a project's present lock, if this is another kind of machine.
/// Otherwise updating the lock on a laptop would turn it into a lock for the laptop.
fn machine_to_keep(context: &Context, options: &ExportOptions, output: &Path) -> Option<Host> {
    let is_chosen =
        options.install.is_for_another_machine() || options.install.torch_build.is_some();
    if is_chosen || options.env.project.is_none() || !output.is_file() {
        return None;
    }
    let lock = Lock::read(output, context.settings).ok()?;
    let machine = lock.machine()?;
    let this = context.host();
    let is_same_kind = machine.os == this.os && machine.arch == this.arch && !this.gpus.is_empty();
    if is_same_kind || machine.gpus.is_empty() {
        return None;
    }
    context.reporter.status(&format!(
        "The new lock is for the same machine as {} is. To lock for this one, delete that file first.",
        options.output.display()
    ));
    Some(machine.clone())
}

pub fn bundle(context: &Context, options: &ExportOptions) -> Result<BundleReport> {
    let output = files::absolute(&context.settings.expand_home(&options.output));
    let ((lock, manifest), profile) = export(
        context,
        options,
        "bundle",
        None,
        None,
        |request, on_event| {
            torchup_provision::bundle(request, &output, &|| context.host(), context.log, on_event)
        },
    )?;
    Ok(BundleReport {
        lock: LockReport::new(options, &lock, &profile),
        bytes: manifest.bytes(),
        needs: manifest.needs,
    })
}

/// Resolves the environment, and does `work` on it as an activity named `label`. Returns the
/// profile too. `machine` stands in for this machine, unless a host file is named.
fn export<T>(
    context: &Context,
    options: &ExportOptions,
    label: &str,
    earlier_lock: Option<&Lock>,
    machine: Option<&Host>,
    work: impl FnOnce(Request, &dyn Fn(Event)) -> Result<T>,
) -> Result<(T, Profile)> {
    let install = &options.install;
    let resolver = Resolver::new(context, &options.env, Purpose::Export(install))?;
    if let Some(machine) = machine {
        resolver.assume_host(machine);
    }
    let environment = resolver.resolve()?;
    let container = environment.container.as_ref();
    let is_written_for_other_machine = machine.is_some() && !options.check;
    let request = Request {
        // What an image holds cannot be seen from outside it, so it counts as another machine.
        host_is_remote: install.is_for_another_machine()
            || is_written_for_other_machine
            || container.is_some(),
        earlier_lock,
        torch_build: environment.resolved.torch_build.clone(),
        skip: environment.resolved.skipped.clone(),
        offline: install.is_offline(context.settings),
        wheelhouse: install.find_wheelhouse(context.settings)?,
        container: container.map(|request| request.to_record(context.settings)),
        ..Request::new(
            context.settings,
            environment.profile(),
            &environment.host,
            environment.venv,
        )
    };

    let reporter = context.reporter;
    reporter.headline(&environment.headline());
    warn_of_credentials_left_out(context, environment.profile(), &format!("the {label}"));
    reporter.begin_activity(label, "resolving");
    let result = work(request, &|event| reporter.provision_event(&event));
    reporter.end_activity();
    let outcome = result.map_err(|error| error.with_log(context.log.path()))?;
    Ok((outcome, environment.profile().clone()))
}
