//! `torchup doctor`: examines any environment from the driver up, and changes nothing.

mod bug_report;
mod facts;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::text::shell_word;
use torchup_base::{Error, ErrorKind, Layer, Result, files};
use torchup_failures::{Diagnosis, Finding};
use torchup_host::Host;
use torchup_launch::container::CommandKind;
use torchup_venv::audit::Depth;
use torchup_venv::environment::{InspectedEnvironment, Package};
use torchup_venv::{Venv, inspect_environment};
use torchup_verify::{Status, StoredResult};
use tracing::info;

use crate::container;
use crate::context::Context;
use crate::environment::options::EnvOptions;
use crate::environment::purpose::Purpose;
use crate::environment::resolver::{Location, Resolver};
use crate::facts::Fact;
use crate::interpreter::find_interpreter;
use crate::output::Report;

pub struct DoctorOptions {
    pub venv: Option<PathBuf>,
    /// An interpreter to examine in place of a venv's.
    pub python: Option<PathBuf>,
    /// Whether every file is hashed, and not only those written since their install.
    pub deep: bool,
    /// Whether a block for a bug report is made.
    pub markdown: bool,
}

/// The result of `torchup doctor`. Its `findings` are the faults.
#[derive(Serialize, JsonSchema)]
pub struct DoctorReport {
    pub python: PathBuf,
    pub host: Host,
    /// This is empty if the environment could not be read.
    pub packages: Vec<Package>,
    /// The last result of each check that has run with this interpreter.
    pub last_checks: Vec<StoredResult>,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The block for a bug report, which `--markdown` asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub markdown: Option<String>,
    #[serde(skip)]
    pub facts: Vec<Fact>,
    /// The command that runs the checks on this environment.
    #[serde(skip)]
    pub verify_command: String,
}

impl Report for DoctorReport {
    fn is_negative(&self) -> bool {
        !self.diagnosis.findings.is_empty()
    }
}

/// Fails only for a wrong argument. Whatever keeps the environment from being read is a finding.
pub fn doctor(context: &Context, options: &DoctorOptions) -> Result<DoctorReport> {
    let python = choose_interpreter(context, options)?;
    let host = context.host();
    // An interpreter lies at VENV/bin/python.
    let env_options = EnvOptions {
        venv: python.ancestors().nth(2).map(Path::to_owned),
        ..EnvOptions::default()
    };
    let resolver = Resolver::new(context, &env_options, Purpose::Diagnose);
    let verify_command = match &resolver {
        Ok(resolver) if resolver.receipt().is_some() => resolver.venv().command("verify"),
        _ => format!("torchup verify --python {}", shell_word(&python)),
    };
    let profile = resolver
        .as_ref()
        .ok()
        .and_then(Resolver::profile_for_variables);
    let inspection = resolver.and_then(|resolver| inspect(context, &resolver, &python, options));

    let environment = inspection.as_ref().ok();
    let mut diagnosis = torchup_diagnose::examine(host, environment, context.settings);
    if let Err(error) = &inspection {
        diagnosis.add_fault(Finding::from(error));
    }
    let last_checks = torchup_verify::last_results(context.settings, &python, profile.as_ref());
    if let Some(finding) = unresolved_failures(&last_checks, &verify_command) {
        diagnosis.add_fault(finding);
    }

    let facts = facts::describe(context, &python, environment, &last_checks);
    let markdown = if options.markdown {
        Some(bug_report::markdown(context.settings, &facts, &diagnosis))
    } else {
        None
    };
    let packages = match inspection {
        Ok(environment) => environment.packages,
        Err(_) => Vec::new(),
    };
    Ok(DoctorReport {
        python,
        host: host.clone(),
        packages,
        last_checks,
        diagnosis,
        markdown,
        facts,
        verify_command,
    })
}

/// Returns `--python`; else the venv's interpreter; else, without `--venv`, the python3 on PATH.
fn choose_interpreter(context: &Context, options: &DoctorOptions) -> Result<PathBuf> {
    if let Some(given) = &options.python {
        // A venv whose Python is gone is a finding and no wrong argument, so a dead link will do.
        let path = files::absolute(given);
        if path.is_symlink() {
            return Ok(path);
        }
        return find_interpreter(context.settings, given);
    }
    let venv = Venv::at(options.venv.as_deref(), context.settings)?;
    if venv.bin().is_dir() {
        return Ok(venv.python());
    }
    let problem = format!("there is no environment at {}", venv.path().display());
    if options.venv.is_some() {
        return Err(Error::bad_input(
            ErrorKind::NoVenv,
            problem,
            "check its path, or name its interpreter with --python",
        ));
    }
    match find_interpreter(context.settings, Path::new("python3")) {
        Ok(python) => {
            info!("The python3 on PATH is examined, because {problem}.");
            Ok(python)
        }
        // The missing venv then becomes a finding, and the driver is still examined.
        Err(_) => Ok(venv.python()),
    }
}

/// Reads the environment. A venv that was built in a container works only there, so this enters
/// that container first, and then does not return.
fn inspect(
    context: &Context,
    resolver: &Resolver,
    python: &Path,
    options: &DoctorOptions,
) -> Result<InspectedEnvironment> {
    if resolver.may_need_container() {
        let environment = resolver.resolve()?;
        if let Location::Container(request) = &environment.location {
            container::enter(context, &environment, request, &[], CommandKind::Torchup)?;
        }
    }
    let depth = if options.deep {
        Depth::Full
    } else {
        Depth::Glance
    };
    inspect_environment(python, context.host(), context.settings, depth)
}

/// Returns the finding for the last layer, the training step. A failed check counts until it passes.
fn unresolved_failures(results: &[StoredResult], verify_command: &str) -> Option<Finding> {
    let failed: Vec<&StoredResult> = results
        .iter()
        .filter(|result| result.check.status == Status::Fail)
        .collect();
    let first = failed.first()?;
    let ids: Vec<&str> = failed
        .iter()
        .map(|result| result.check.id.as_str())
        .collect();
    let ids = ids.join(",");
    let cause = format!(
        "{ids} failed when last checked, on {}: {}",
        first.date, first.check.detail
    );
    let fix = format!(
        "check again with `{verify_command} --only {ids}`. The fix was: {}",
        first.check.fix.as_deref().unwrap_or("")
    );
    Some(Finding::new(
        ErrorKind::CheckFailed,
        Layer::TrainingStep,
        cause,
        fix,
    ))
}
