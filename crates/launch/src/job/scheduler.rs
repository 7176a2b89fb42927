//! Chooses the scheduler and the launcher, and hands a script to the scheduler.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use torchup_base::{Error, ErrorKind, Result, Scratch, Settings, process};
use torchup_profile::{Launcher, Scheduler};

const SUBMIT_DEADLINE: Duration = Duration::from_secs(300);

fn submit_program(scheduler: Scheduler) -> &'static str {
    match scheduler {
        Scheduler::Pbs => "qsub",
        Scheduler::Slurm => "sbatch",
    }
}

fn scheduler_name(scheduler: Scheduler) -> &'static str {
    match scheduler {
        Scheduler::Pbs => "PBS",
        Scheduler::Slurm => "Slurm",
    }
}

fn launcher_name(launcher: Launcher) -> &'static str {
    match launcher {
        Launcher::Mpiexec => "mpiexec",
        Launcher::Srun => "srun",
        Launcher::Torchrun => "torchrun",
    }
}

/// Returns the scheduler that is on PATH.
pub fn find_scheduler(settings: &Settings) -> Option<Scheduler> {
    // Slurm is tried first, because it often comes with a `qsub` too.
    [Scheduler::Slurm, Scheduler::Pbs]
        .into_iter()
        .find(|&scheduler| settings.which(submit_program(scheduler)).is_some())
}

/// Returns the requested scheduler, or else the one that is on PATH.
pub(super) fn choose_scheduler(
    settings: &Settings,
    requested: Option<Scheduler>,
) -> Result<Scheduler> {
    if let Some(scheduler) = requested {
        let name = scheduler_name(scheduler);
        tracing::info!("The scheduler is {name}, because --scheduler or the profile names it.");
        return Ok(scheduler);
    }
    if let Some(scheduler) = find_scheduler(settings) {
        let name = scheduler_name(scheduler);
        let program = submit_program(scheduler);
        tracing::info!("The scheduler is {name}, because {program} is on PATH.");
        return Ok(scheduler);
    }
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        "there is neither sbatch nor qsub on PATH",
        "give `--scheduler pbs` or `--scheduler slurm`",
    ))
}

/// Returns the program that usually starts processes on the nodes of this scheduler's jobs.
pub(super) fn default_launcher(scheduler: Scheduler) -> Launcher {
    match scheduler {
        Scheduler::Pbs => Launcher::Mpiexec,
        Scheduler::Slurm => Launcher::Srun,
    }
}

/// Returns the requested launcher, or else the scheduler's usual one.
pub(super) fn choose_launcher(
    scheduler: Scheduler,
    requested: Option<Launcher>,
) -> Result<Launcher> {
    let Some(launcher) = requested else {
        let launcher = default_launcher(scheduler);
        tracing::info!(
            "The launcher is {}, because that is the usual one under {}.",
            launcher_name(launcher),
            scheduler_name(scheduler)
        );
        return Ok(launcher);
    };
    if scheduler == Scheduler::Pbs && launcher == Launcher::Srun {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            "srun launches only under Slurm",
            "use `--launcher mpiexec` or `--launcher torchrun`",
        ));
    }
    let name = launcher_name(launcher);
    tracing::info!("The launcher is {name}, because --launcher or the profile names it.");
    Ok(launcher)
}

/// Submits a script, and returns the job's id.
pub(super) fn submit(
    settings: &Settings,
    scheduler: Scheduler,
    script: &str,
    secrets: &BTreeMap<String, String>,
) -> Result<String> {
    let scratch = Scratch::new(settings)?;
    let name = submit_program(scheduler);
    let Some(program) = settings.which(name) else {
        return Err(Error::new(
            ErrorKind::NoScheduler,
            format!("there is no {name} on PATH"),
            "submit it on the cluster's login node",
        ));
    };

    let mut command = Command::new(program);
    // The scheduler passes these on to the job, whose script only names them.
    command.envs(secrets);
    if scheduler == Scheduler::Slurm {
        command.arg("--parsable");
    }
    command.arg(scratch.write("job.sh", script)?);
    let finished = process::run(&mut command, Some(SUBMIT_DEADLINE), &mut |_| {})?;
    if finished.succeeded()
        && let Some(id) = parse_job_id(&finished.stdout)
    {
        return Ok(id.to_owned());
    }
    let error = Error::new(
        ErrorKind::SubmitFailed,
        format!("{name} {}", finished.ending),
        "check the account, the queue and the shape of the nodes",
    );
    Err(error.with_excerpt(finished.tail(6)))
}

/// Reads the id from the last line, where sbatch may follow it with `;CLUSTER`.
fn parse_job_id(stdout: &str) -> Option<&str> {
    let last_line = stdout.lines().last()?;
    let id = last_line.split(';').next()?;
    Some(id.trim())
}
