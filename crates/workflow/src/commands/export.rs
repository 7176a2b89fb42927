//! `torchup lock` and `torchup bundle`, which write down what `up` would install.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::outputs::{self, TextFormat};
use torchup_base::{Result, files};
use torchup_provision::{Event, Lock, LockSummary, Request};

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
}

/// The result of `torchup lock`.
#[derive(Serialize, JsonSchema)]
pub struct LockReport {
    /// The path that was written, as it was typed.
    pub output: PathBuf,
    #[serde(flatten)]
    pub contents: LockSummary,
}

impl LockReport {
    fn new(options: &ExportOptions, lock: &Lock) -> Self {
        Self {
            output: options.output.clone(),
            contents: lock.summary(),
        }
    }
}

impl Report for LockReport {}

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
    LOCK_FORMAT.validate(&output)?;
    let lock = export(context, options, "lock", |request, on_event| {
        torchup_provision::lock(request, &|| context.host(), context.log, on_event)
    })?;
    if let Some(saved) = LOCK_FORMAT.write(&output, &lock.to_toml()?)? {
        context
            .reporter
            .warning(&outputs::saved_warning(&output, &saved));
    }
    Ok(LockReport::new(options, &lock))
}

pub fn bundle(context: &Context, options: &ExportOptions) -> Result<BundleReport> {
    let output = files::absolute(&context.settings.expand_home(&options.output));
    let (lock, manifest) = export(context, options, "bundle", |request, on_event| {
        torchup_provision::bundle(request, &output, &|| context.host(), context.log, on_event)
    })?;
    Ok(BundleReport {
        lock: LockReport::new(options, &lock),
        bytes: manifest.bytes(),
        needs: manifest.needs,
    })
}

/// Resolves the environment, and does `work` on it as an activity named `label`.
fn export<T>(
    context: &Context,
    options: &ExportOptions,
    label: &str,
    work: impl FnOnce(Request, &dyn Fn(Event)) -> Result<T>,
) -> Result<T> {
    let install = &options.install;
    let resolver = Resolver::new(context, &options.env, Purpose::Export(install))?;
    let environment = resolver.resolve()?;
    let container = environment.container.as_ref();
    let request = Request {
        // What an image holds cannot be seen from outside it, so it counts as another machine.
        host_is_remote: install.is_for_another_machine() || container.is_some(),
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
    result.map_err(|error| error.with_log(context.log.path()))
}
