//! `torchup job`.

use torchup_base::{Error, ErrorKind, Result, redact};
use torchup_launch::job::BatchJob;
use torchup_profile::{Cluster, Device, tracks};
use torchup_provision::Receipt;

use crate::args;
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

pub(crate) fn job(args: args::Job, ui: &Ui) -> Result<Outcome> {
    let (venv, named, host) = (
        args.place.venv()?,
        args.place.named_profile()?,
        tracks::detect(torchup_base::Settings::of_process()),
    );
    let receipt = Receipt::read(&venv);
    let is_built = receipt.as_ref().is_some_and(|receipt| receipt.complete);
    let selection = Selection::new(named, receipt, &host, ui)?;
    let profile = &selection.profile;
    let mut cluster = Cluster {
        gpus_per_node: u32::try_from(host.gpus.len()).ok(),
        ..Cluster::default()
    };
    cluster.overlay(&profile.cluster);
    let args::Job {
        scheduler,
        launcher,
        account,
        queue,
        walltime,
        gpus_per_node,
        ..
    } = args;
    cluster.overlay(&Cluster {
        scheduler,
        launcher,
        account,
        queue,
        walltime,
        gpus_per_node,
        ..Cluster::default()
    });
    let job = BatchJob {
        cluster,
        nodes: args.nodes,
        name: &args.name,
        // A login node has no GPU to go by.
        wants_gpus: profile
            .torch
            .as_ref()
            .is_some_and(|torch| torch.device != Some(Device::Cpu)),
        verifies: !args.no_verify && profile.torch.is_some(),
        venv: venv.path(),
        env: profile.public_env(),
        command: &args.command,
    };
    let script = job.script(torchup_base::Settings::of_process())?;
    for name in profile
        .env
        .keys()
        .filter(|name| !job.env.contains_key(*name))
    {
        ui.warning(&format!(
            "{name} holds a credential, and is left out of the script"
        ));
    }
    // Otherwise the job would find that out after hours in the queue.
    let unbuilt = format!("there is no finished venv at {}", venv.path().display());
    let build_it = format!("build it first: `{}`", venv.command("up"));
    let outcome = Outcome::default()
        .with("scheduler", script.scheduler)
        .with("script", redact(&script.text));
    match (args.submit, is_built) {
        (true, false) => return Err(Error::new(ErrorKind::NoVenv, unbuilt, build_it)),
        (true, true) => {
            let id = script.submit(torchup_base::Settings::of_process())?;
            ui.result_line(&id);
            return Ok(outcome.with("job", id));
        }
        (false, false) => ui.warning(&format!("{unbuilt}; {build_it}")),
        (false, true) => {}
    }
    ui.verbatim(&script.text);
    Ok(outcome)
}
