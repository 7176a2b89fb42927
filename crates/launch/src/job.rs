//! A batch script for PBS or Slurm, and submitting it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use minijinja::{Environment, context};
use torchup_base::Scratch;
use torchup_base::text::shell_word;
use torchup_base::{Error, ErrorKind, IoContext, Result, process};
use torchup_profile::{Cluster, Launcher, Scheduler};

const DEFAULT_WALLTIME: &str = "01:00:00";

pub struct Job<'a> {
    /// The profile's, with the command line's over it.
    pub cluster: Cluster,
    pub nodes: u32,
    pub name: &'a str,
    pub wants_gpus: bool,
    pub verifies: bool,
    pub venv: &'a Path,
    pub env: BTreeMap<String, String>,
    pub command: &'a [String],
}

fn bad(message: impl AsRef<str>, fix: &str) -> Error {
    Error::bad_input(ErrorKind::BadArguments, message, fix)
}

fn submitter(scheduler: Scheduler) -> &'static str {
    match scheduler {
        Scheduler::Pbs => "qsub",
        Scheduler::Slurm => "sbatch",
    }
}

impl Job<'_> {
    /// The one that is named, else the one on PATH. Slurm often comes with a `qsub` too.
    pub fn scheduler(&self) -> Result<Scheduler> {
        let on_path = || {
            [Scheduler::Slurm, Scheduler::Pbs]
                .into_iter()
                .find(|&scheduler| which::which(submitter(scheduler)).is_ok())
        };
        self.cluster.scheduler.or_else(on_path).ok_or_else(|| {
            bad(
                "there is neither sbatch nor qsub on PATH",
                "give `--scheduler pbs` or `--scheduler slurm`",
            )
        })
    }

    pub fn script(&self) -> Result<String> {
        let (cluster, scheduler) = (&self.cluster, self.scheduler()?);
        if let Some(most) = cluster.nodes.filter(|&most| self.nodes > most) {
            return Err(bad(
                format!("this cluster has {most} nodes, not {}", self.nodes),
                "ask for fewer, or set `nodes` under [cluster]",
            ));
        }
        let own_starter = if scheduler == Scheduler::Slurm {
            Launcher::Srun
        } else {
            Launcher::Mpiexec
        };
        let launcher = cluster.launcher.unwrap_or(own_starter);
        if (scheduler, launcher) == (Scheduler::Pbs, Launcher::Srun) {
            return Err(bad(
                "srun launches only under Slurm",
                "use `--launcher mpiexec` or `--launcher torchrun`",
            ));
        }
        let per_node = cluster.gpus_per_node.unwrap_or(1).max(1);
        let tasks_per_node = if launcher == Launcher::Torchrun {
            1
        } else {
            per_node
        };
        let torchup = std::env::current_exe().or_could_not("find", Path::new("torchup"))?;
        let (command, env) = (
            self.command_words(),
            BTreeMap::from_iter(
                self.env
                    .iter()
                    .map(|(name, value)| (name, shell_word(value))),
            ),
        );
        let (modules, places) = (
            Vec::from_iter(cluster.modules.iter().flatten().map(shell_word)),
            [&torchup, self.venv].map(shell_word),
        );
        let mut quoted = command
            .iter()
            .chain(env.values())
            .chain(&modules)
            .chain(&places);
        let directive =
            |what, value: Option<&str>| value.map(|value| directive_word(what, value)).transpose();
        let values = context! {
            scheduler, launcher, per_node, tasks_per_node,
            starter => if launcher == Launcher::Torchrun { own_starter } else { launcher },
            nodes => self.nodes,
            name => directive("name", Some(self.name))?,
            account => directive("account", cluster.account.as_deref())?,
            queue => directive("queue", cluster.queue.as_deref())?,
            walltime => walltime(cluster.walltime.as_deref().unwrap_or(DEFAULT_WALLTIME))?,
            memory => cluster.memory_per_node.as_deref().map(|size| memory(size, scheduler)).transpose()?,
            cpus => cluster.cpus_per_node,
            cpus_per_task => cluster.cpus_per_node.map(|cpus| cpus / tasks_per_node),
            wants_gpus => self.wants_gpus,
            verifies => self.verifies,
            has_quoted_dollar => quoted.any(|word| word.contains(['$', '`', '\\', '~']) || !word.is_ascii()),
            torchup => places[0], venv => places[1], modules, env, command,
        };
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja
            .render_str(include_str!("job.sh.jinja"), values)
            .map(|script| script + "\n")
            .map_err(|cause| {
                Error::new(
                    ErrorKind::Io,
                    format!("could not write the script: {cause}"),
                    "report this",
                )
            })
    }

    /// mpiexec and srun take a lone colon for the start of another program.
    fn command_words(&self) -> Vec<String> {
        let words: Vec<_> = self.command.iter().map(shell_word).collect();
        if self.command.iter().all(|word| word != ":") {
            return words;
        }
        vec![
            "sh".into(),
            "-c".into(),
            shell_word(format!("exec {}", words.join(" "))),
        ]
    }

    /// Gives the job's id.
    pub fn submit(&self, script: &str) -> Result<String> {
        let (scheduler, scratch) = (
            self.scheduler()?,
            Scratch::new(torchup_base::Settings::of_process())?,
        );
        let name = submitter(scheduler);
        let program = which::which(name).map_err(|_| {
            Error::new(
                ErrorKind::NoScheduler,
                format!("there is no {name} on PATH"),
                "submit it on the cluster's login node",
            )
        })?;
        let mut command = Command::new(program);
        command
            .args((scheduler == Scheduler::Slurm).then_some("--parsable"))
            .arg(scratch.write("job.sh", script)?);
        let finished = process::run(&mut command, Some(Duration::from_secs(300)), &mut |_| {})?;
        let id = finished
            .stdout
            .lines()
            .last()
            .and_then(|line| line.split(';').next())
            .filter(|_| finished.succeeded());
        id.map(|id| id.trim().into()).ok_or_else(|| {
            Error::new(
                ErrorKind::SubmitFailed,
                format!("{name} {}", finished.ending),
                "check the account, the queue and the shape of the nodes",
            )
            .with_excerpt(finished.tail(6))
        })
    }
}

/// A directive is a comment to the shell, and the scheduler splits it at spaces. Neither has a way to escape the rest.
fn directive_word(what: &str, value: &str) -> Result<String> {
    if value.is_empty()
        || value.starts_with('-')
        || value.contains(|c: char| c.is_control() || c == '"' || c == '\\')
    {
        let message = format!("the {what} {value:?} cannot stand in a scheduler's directive");
        return Err(bad(
            message,
            "use one line without double quotes or backslashes, that does not begin with `-`",
        ));
    }
    let is_plain = value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.@,+/".contains(c));
    Ok(if is_plain {
        value.into()
    } else {
        format!("\"{value}\"")
    })
}

/// Only the full form: `1:30` is minutes to one scheduler's users and hours to another's.
fn walltime(text: &str) -> Result<&str> {
    let parts: Vec<_> = text
        .split(':')
        .map(|part| part.parse::<u32>().ok().filter(|_| !part.starts_with('+')))
        .collect();
    match parts[..] {
        [Some(_), Some(..60), Some(..60)] => Ok(text),
        _ => Err(bad(
            format!("the walltime {text:?} is not hours, minutes and seconds"),
            "write it as in 02:30:00",
        )),
    }
}

fn memory(text: &str, scheduler: Scheduler) -> Result<String> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    match unit.trim().to_uppercase().trim_end_matches('B') {
        unit @ ("M" | "G" | "T") if !number.is_empty() => Ok(format!(
            "{number}{unit}{}",
            if scheduler == Scheduler::Pbs { "B" } else { "" }
        )),
        _ => Err(bad(
            format!("the memory {text:?} is not a size"),
            "write it as in 480GB",
        )),
    }
}
