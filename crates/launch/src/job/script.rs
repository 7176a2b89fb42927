//! Fills in the template of a batch script.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use torchup_base::text::shell_word;
use torchup_base::{Error, ErrorKind, IoContext, Result, Settings};
use torchup_profile::{Cluster, Launcher, Scheduler};

use super::command::ScriptCommand;
use super::{directives, scheduler};

const TEMPLATE: &str = include_str!("script.sh.jinja");
const DEFAULT_WALLTIME: &str = "01:00:00";

/// A command to run on the nodes of a cluster.
pub struct BatchJob<'a> {
    /// The profile's `[cluster]` table, overlaid with the command line's flags.
    pub cluster: Cluster,
    pub nodes: u32,
    pub name: &'a str,
    /// Whether the script asks the scheduler for GPUs.
    pub wants_gpus: bool,
    /// Whether the script runs `torchup verify --distributed` before the command.
    pub verifies: bool,
    pub venv: &'a Path,
    /// The variables that the script exports. They must hold no credentials.
    pub env: BTreeMap<String, String>,
    pub command: &'a [String],
    /// The variables that hold credentials. The script names them where the command has a value.
    pub secrets: BTreeMap<String, String>,
}

/// A batch script, and the scheduler that it is written for.
pub struct JobScript {
    pub scheduler: Scheduler,
    pub text: String,
    /// The credentials that the script takes from its environment, by their variables' names.
    pub secrets: BTreeMap<String, String>,
}

impl JobScript {
    /// Submits the script, and returns the job's id.
    pub fn submit(&self, settings: &Settings) -> Result<String> {
        scheduler::submit(settings, self.scheduler, &self.text, &self.secrets)
    }
}

/// The variables of the template. Every string is already quoted for the place where it goes.
#[derive(Serialize)]
struct TemplateValues {
    scheduler: Scheduler,
    launcher: Launcher,
    /// The program that starts a process on each node. torchrun cannot do that itself.
    starter: Launcher,
    nodes: u32,
    ranks_per_node: u32,
    /// The number of processes that the starter starts on each node.
    tasks_per_node: u32,
    name: String,
    account: Option<String>,
    queue: Option<String>,
    walltime: String,
    memory: Option<String>,
    cpus: Option<u32>,
    cpus_per_task: Option<u32>,
    wants_gpus: bool,
    verifies: bool,
    /// Whether shellcheck would warn about a character that is quoted on purpose.
    silences_shellcheck: bool,
    #[serde(flatten)]
    words: ShellWords,
}

/// The values that the shell reads, as opposed to the scheduler.
#[derive(Serialize)]
struct ShellWords {
    torchup: String,
    venv: String,
    modules: Vec<String>,
    env: BTreeMap<String, String>,
    command: Vec<String>,
    /// The names of the variables that stand for credentials in the command.
    secrets: Vec<String>,
}

impl ShellWords {
    fn would_alarm_shellcheck(&self) -> bool {
        let mut words = vec![&self.torchup, &self.venv];
        words.extend(&self.modules);
        words.extend(self.env.values());
        words.extend(&self.command);
        words
            .iter()
            .any(|word| word.contains(['$', '`', '\\', '~']) || !word.is_ascii())
    }
}

impl BatchJob<'_> {
    /// Writes the script, for the scheduler that the job names or else for the one on PATH.
    pub fn script(&self, settings: &Settings) -> Result<JobScript> {
        let scheduler = scheduler::choose_scheduler(settings, self.cluster.scheduler)?;
        self.validate_node_count()?;
        let launcher = scheduler::choose_launcher(scheduler, self.cluster.launcher)?;
        let command = ScriptCommand::new(self.command, &self.secrets);
        let values = self.template_values(scheduler, launcher, &command)?;

        let mut jinja = minijinja::Environment::new();
        jinja.set_trim_blocks(true);
        match jinja.render_str(TEMPLATE, values) {
            Ok(text) => Ok(JobScript {
                scheduler,
                text: text + "\n",
                secrets: command.variables,
            }),
            Err(cause) => Err(Error::new(
                ErrorKind::Io,
                format!("could not write the script: {cause}"),
                "report this",
            )),
        }
    }

    fn validate_node_count(&self) -> Result<()> {
        match self.cluster.nodes {
            Some(available) if self.nodes > available => Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("this cluster has {available} nodes, not {}", self.nodes),
                "ask for fewer, or set `nodes` under [cluster]",
            )),
            _ => Ok(()),
        }
    }

    fn template_values(
        &self,
        scheduler: Scheduler,
        launcher: Launcher,
        command: &ScriptCommand,
    ) -> Result<TemplateValues> {
        let cluster = &self.cluster;
        let ranks_per_node = cluster.gpus_per_node.unwrap_or(1).max(1);
        let mut starter = launcher;
        let mut tasks_per_node = ranks_per_node;
        if launcher == Launcher::Torchrun {
            // Each node gets one torchrun, which starts that node's ranks.
            starter = scheduler::default_launcher(scheduler);
            tasks_per_node = 1;
        }

        let words = self.shell_words(command)?;
        let name = directives::quote("name", self.name)?;
        let account = directives::quote_optional("account", cluster.account.as_deref())?;
        let queue = directives::quote_optional("queue", cluster.queue.as_deref())?;
        let walltime = cluster.walltime.as_deref().unwrap_or(DEFAULT_WALLTIME);
        directives::validate_walltime(walltime)?;
        let memory = match &cluster.memory_per_node {
            Some(size) => Some(directives::format_memory(size, scheduler)?),
            None => None,
        };

        Ok(TemplateValues {
            scheduler,
            launcher,
            starter,
            nodes: self.nodes,
            ranks_per_node,
            tasks_per_node,
            name,
            account,
            queue,
            walltime: walltime.to_owned(),
            memory,
            cpus: cluster.cpus_per_node,
            cpus_per_task: cluster.cpus_per_node.map(|cpus| cpus / tasks_per_node),
            wants_gpus: self.wants_gpus,
            verifies: self.verifies,
            silences_shellcheck: words.would_alarm_shellcheck(),
            words,
        })
    }

    fn shell_words(&self, command: &ScriptCommand) -> Result<ShellWords> {
        let torchup = std::env::current_exe().or_could_not("find", Path::new("torchup"))?;
        let modules = self.cluster.modules.as_deref().unwrap_or_default();
        let mut env = BTreeMap::new();
        for (name, value) in &self.env {
            env.insert(name.clone(), shell_word(value));
        }
        Ok(ShellWords {
            torchup: shell_word(torchup),
            venv: shell_word(self.venv),
            modules: modules.iter().map(shell_word).collect(),
            env,
            command: command.words.clone(),
            secrets: command.variables.keys().cloned().collect(),
        })
    }
}
