//! `torchup job`: writes a batch script, and submits it if asked to.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::{Error, ErrorKind, Result, Settings};
use torchup_launch::job::BatchJob;
use torchup_profile::{Cluster, Device, Profile, Scheduler};

use crate::context::Context;
use crate::environment::options::EnvOptions;
use crate::environment::purpose::Purpose;
use crate::environment::resolver::{Environment, Resolver};
use crate::output::Report;

pub struct JobOptions {
    pub env: EnvOptions,
    /// The settings on the command line, which override those of the profile.
    pub cluster: Cluster,
    pub nodes: u32,
    pub name: String,
    /// Whether the job checks its GPUs before it runs the command.
    pub verify: bool,
    pub submit: bool,
    /// The command of each rank.
    pub command: Vec<String>,
}

/// The result of `torchup job`.
#[derive(Serialize, JsonSchema)]
pub struct JobReport {
    pub scheduler: Scheduler,
    /// The script. It holds no credentials, and names a variable where the command has one.
    pub script: String,
    /// The job's id, if it was submitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
}

impl Report for JobReport {}

pub fn job(context: &Context, options: &JobOptions) -> Result<JobReport> {
    let resolver = Resolver::new(context, &options.env, Purpose::Submit)?;
    let environment = resolver.resolve()?;
    let job = describe_job(options, &environment, context.settings);
    let script = job.script(context.settings)?;
    for name in environment.profile().env.keys() {
        if !job.env.contains_key(name) {
            context.reporter.warning(&format!(
                "{name} holds a credential, and is left out of the script"
            ));
        }
    }
    for (name, value) in &script.secrets {
        let mut warning =
            format!("the command holds a credential, so the script has ${name} in its place");
        if !options.submit && context.settings.text(name) != Some(value) {
            warning += "; export that variable before you submit the script";
        }
        context.reporter.warning(&warning);
    }

    // Otherwise the job would find that the venv is missing after hours in the queue.
    let is_built = resolver.receipt().is_some_and(|receipt| receipt.complete);
    if !is_built {
        let venv = environment.venv;
        let problem = format!("there is no finished venv at {}", venv.path().display());
        let fix = format!("build it first: `{}`", venv.command("up"));
        if options.submit {
            return Err(Error::new(ErrorKind::NoVenv, problem, fix));
        }
        context.reporter.warning(&format!("{problem}; {fix}"));
    }

    let id = if options.submit {
        Some(script.submit(context.settings)?)
    } else {
        None
    };
    Ok(JobReport {
        scheduler: script.scheduler,
        script: script.text,
        job: id,
    })
}

fn describe_job<'a>(
    options: &'a JobOptions,
    environment: &'a Environment,
    settings: &Settings,
) -> BatchJob<'a> {
    let profile = environment.profile();
    let mut cluster = Cluster {
        gpus_per_node: u32::try_from(environment.host.gpus.len()).ok(),
        ..Cluster::default()
    };
    cluster.overlay(&profile.cluster);
    cluster.overlay(&options.cluster);
    // The profile decides this, because a login node has no GPU to go by.
    let wants_gpus = match &profile.torch {
        Some(torch) => torch.device != Some(Device::Cpu),
        None => false,
    };
    BatchJob {
        cluster,
        nodes: options.nodes,
        name: &options.name,
        wants_gpus,
        verifies: options.verify && profile.torch.is_some(),
        venv: environment.venv.path(),
        env: profile.public_env(),
        command: &options.command,
        secrets: secret_variables(profile, settings),
    }
}

/// Returns the variables that hold credentials. The user's own value wins over the profile's.
fn secret_variables(profile: &Profile, settings: &Settings) -> BTreeMap<String, String> {
    let mut secrets = BTreeMap::new();
    for (name, value) in profile.variables().chain(settings.variables()) {
        // A process can be given a variable whose name no shell could expand.
        let is_shell_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !name.starts_with(|c: char| c.is_ascii_digit());
        if is_shell_name && profile.declared_variables.is_secret(name, value) {
            secrets.insert(name.to_owned(), value.to_owned());
        }
    }
    secrets
}
