//! The arguments of `job`.

use clap::{Args, value_parser};
use torchup_profile::{Launcher, Scheduler};

use super::{Place, by_name};

#[derive(Args)]
pub(crate) struct Job {
    #[command(flatten)]
    pub(crate) place: Place,
    /// How many nodes
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub(crate) nodes: u32,
    /// A rank for each [default: the profile's, else as many as this machine has, else 1]
    #[arg(long, visible_alias = "ranks-per-node", value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    pub(crate) gpus_per_node: Option<u32>,
    /// The project to charge
    #[arg(long, value_name = "NAME")]
    pub(crate) account: Option<String>,
    /// The queue or partition
    #[arg(long, visible_alias = "partition", value_name = "NAME")]
    pub(crate) queue: Option<String>,
    /// The time limit [default: the profile's, else 01:00:00]
    #[arg(long, value_name = "HH:MM:SS")]
    pub(crate) walltime: Option<String>,
    /// The job's name
    #[arg(long, default_value = "torchup")]
    pub(crate) name: String,
    /// pbs or slurm [default: the profile's, else the one on PATH]
    #[arg(long, value_name = "NAME", value_parser = by_name::<Scheduler>)]
    pub(crate) scheduler: Option<Scheduler>,
    /// mpiexec, srun or torchrun [default: the profile's, else srun under Slurm and mpiexec under PBS]
    #[arg(long, value_name = "NAME", value_parser = by_name::<Launcher>)]
    pub(crate) launcher: Option<Launcher>,
    /// Do not check the GPUs first
    #[arg(long)]
    pub(crate) no_verify: bool,
    /// Submit the script, and print the job's id
    #[arg(long)]
    pub(crate) submit: bool,
    /// The command of each rank
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub(crate) command: Vec<String>,
}
