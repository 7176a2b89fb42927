//! The arguments of `job`.

use clap::{Args, value_parser};
use torchup_profile::{Cluster, Launcher, Scheduler};
use torchup_workflow::{JobOptions, NodeRequest};

use super::env::EnvArgs;
use super::parse::parse_name;

#[derive(Args)]
pub(crate) struct JobArgs {
    #[command(flatten)]
    env: EnvArgs,

    /// The number of nodes to ask for
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    nodes: u32,

    /// The GPUs to ask for, with a rank for each; 0 for none [default: the profile's, else as many as this machine has, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=1024))]
    gpus_per_node: Option<u32>,

    /// The ranks to start on each node. Each gets a GPU, unless the venv is for the CPU
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    ranks_per_node: Option<u32>,

    /// The cores to ask for [default: the GPUs' share of a node]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    cpus_per_node: Option<u32>,

    /// The memory to ask for, as in 480GB [default: the GPUs' share of a node]
    #[arg(long, value_name = "SIZE")]
    memory_per_node: Option<String>,

    /// One more line for the scheduler, as in --directive=--qos=high; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    directive: Vec<String>,

    /// More resources for each node under PBS, as in gpu_type=a100
    #[arg(long, value_name = "TEXT")]
    select: Option<String>,

    /// The project to charge
    #[arg(long, value_name = "NAME")]
    account: Option<String>,

    /// The queue or partition
    #[arg(long, visible_alias = "partition", value_name = "NAME")]
    queue: Option<String>,

    /// The time limit [default: the profile's, else 01:00:00]
    #[arg(long, value_name = "HH:MM:SS")]
    walltime: Option<String>,

    /// The job's name
    #[arg(long, default_value = "torchup")]
    name: String,

    /// pbs or slurm [default: the profile's, else the one on PATH]
    #[arg(long, value_name = "NAME", value_parser = parse_name::<Scheduler>)]
    scheduler: Option<Scheduler>,

    /// mpiexec, srun or torchrun [default: the profile's, else srun under Slurm and mpiexec under PBS]
    #[arg(long, value_name = "NAME", value_parser = parse_name::<Launcher>)]
    launcher: Option<Launcher>,

    /// Do not check the GPUs first
    #[arg(long)]
    no_verify: bool,

    /// Submit the script, and print the job's id
    #[arg(long)]
    submit: bool,

    /// The command of each rank, or a launcher such as torchrun for each node
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<String>,
}

impl From<JobArgs> for JobOptions {
    fn from(args: JobArgs) -> Self {
        Self {
            env: args.env.into(),
            cluster: Cluster {
                scheduler: args.scheduler,
                launcher: args.launcher,
                account: args.account,
                queue: args.queue,
                walltime: args.walltime,
                select: args.select,
                ..Cluster::default()
            },
            directives: args.directive,
            per_node: NodeRequest {
                gpus: args.gpus_per_node,
                ranks: args.ranks_per_node,
                cpus: args.cpus_per_node,
                memory: args.memory_per_node,
            },
            nodes: args.nodes,
            name: args.name,
            verify: !args.no_verify,
            submit: args.submit,
            command: args.command,
        }
    }
}
