//! The command line.

mod bench;
mod doctor;
mod job;
#[cfg(test)]
mod tests;
mod up;
mod verify;

use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) use bench::{Bench, Compare};
use clap::{Args, Parser, Subcommand, ValueEnum};
pub(crate) use doctor::Doctor;
pub(crate) use job::Job;
use torchup_profile::{EngineName, ImageName};
pub(crate) use up::{Export, Supply, Up};
pub(crate) use verify::Verify;

#[derive(Parser)]
#[command(name = "torchup", version, about, max_term_width = 100)]
#[command(
    after_help = "Examples:\n  torchup up --dry-run    # what it would do, and why\n  torchup up              # do it\n\n\
Exit status: 0 done, 1 a check failed or a fault was found, 2 bad arguments or input, 3 the work could not be done."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// Print the result as one JSON object, on failure too
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Build or repair the environment, then prove that it trains
    #[command(
        after_help = "Examples:\n  torchup up\n  torchup up --profile train.toml --venv ./venv --dry-run\n  \
torchup up --container\n  torchup up --track gh200 --offline --wheelhouse ./wheels"
    )]
    Up(Up),

    /// Run the checks on an environment, and change nothing
    #[command(
        after_help = "Examples:\n  torchup verify\n  torchup verify --python /opt/conda/bin/python --only device,train\n  torchup verify --burn 60 --record notebook.md\n  mpiexec -n 8 torchup verify --distributed"
    )]
    Verify(Verify),

    /// Write the exact environment as a pylock.toml
    #[command(
        after_help = "Examples:\n  torchup lock -o pylock.toml\n  torchup lock --host gh200.json -o pylock.toml"
    )]
    Lock(Export),
    /// Gather all that a machine without a network needs
    #[command(after_help = "Example:\n  torchup bundle --host gh200.json -o train.tar")]
    Bundle(Export),
    /// Print a PBS or Slurm script that checks its GPUs and then runs a command on each
    #[command(
        after_help = "Examples:\n  torchup job --nodes 2 --account ABC123 -- python train.py > job.sh\n  \
        torchup job --nodes 8 --walltime 12:00:00 --submit -- python train.py"
    )]
    Job(Job),
    /// Measure what this machine trains per second
    #[command(
        after_help = "Examples:\n  torchup bench\n  torchup bench --only resnet50,decoder --precision bf16 --compile --gpus 8 -o results"
    )]
    Bench(Bench),
    /// Show results side by side: those of bench and verify, and Lambda's tables
    #[command(
        after_help = "Example:\n  torchup compare results/*.json --baseline H100 --price H100=2.49 --html report.html"
    )]
    Compare(Compare),
    /// Examine any environment, from the driver up, and change nothing
    #[command(
        after_help = "Examples:\n  torchup doctor\n  torchup doctor --python /opt/conda/bin/python --markdown"
    )]
    Doctor(Doctor),
    /// Name the cause of the failure in a log, and its fix
    #[command(
        after_help = "Examples:\n  torchup explain slurm-1234.out\n  python train.py 2>&1 | torchup explain"
    )]
    Explain {
        /// The log; - or nothing for standard input
        file: Option<PathBuf>,
    },
    /// Show this machine, and the track that fits it
    #[command(after_help = "Example:\n  torchup detect --json > host.json")]
    Detect,

    /// List the built-in profiles, or print one
    #[command(after_help = "Example:\n  torchup tracks gh200 > train.toml")]
    Tracks {
        /// The track whose TOML to print
        name: Option<String>,
    },

    /// Run a command inside the environment
    #[command(after_help = "Example:\n  torchup run -- python train.py --lr 3e-4")]
    Run(Run),

    /// Start a shell inside the environment
    #[command(after_help = "Example:\n  torchup shell --venv ./venv")]
    Shell(Place),
    /// Show what torchup has stored, or clear it
    #[command(after_help = "Examples:\n  torchup cache\n  torchup cache clear")]
    Cache {
        #[command(subcommand)]
        action: Option<CacheAction>,
    },
    /// Print the man page, or the completions for a shell
    #[command(
        after_help = "Example:\n  torchup generate bash > ~/.local/share/bash-completion/completions/torchup"
    )]
    Generate { what: Generated },
}

/// Which environment, from which profile.
#[derive(Args, Default)]
pub(crate) struct Place {
    /// A built-in profile [default: what the venv was last built from, else the detected track]
    #[arg(long, value_name = "NAME", conflicts_with = "profile")]
    pub(crate) track: Option<String>,

    /// A profile of your own
    #[arg(long, value_name = "FILE")]
    pub(crate) profile: Option<PathBuf>,

    /// The venv's folder [default: ~/venvs/train]
    #[arg(long, value_name = "DIR")]
    pub(crate) venv: Option<PathBuf>,

    /// Work in a container: this image, else the profile's. The venv remembers it
    #[arg(long, value_name = "IMAGE", help_heading = "Container")]
    pub(crate) container: Option<Option<ImageName>>,

    /// Work on this machine itself, whatever the venv or the profile has
    #[arg(long, conflicts_with = "container", help_heading = "Container")]
    pub(crate) no_container: bool,

    /// docker, podman or apptainer [default: the first of these that works]
    #[arg(long, value_name = "NAME", help_heading = "Container")]
    pub(crate) engine: Option<EngineName>,
}

#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) place: Place,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub(crate) command: Vec<OsString>,
}

/// By the word that a profile has for it.
fn by_name<T: serde::de::DeserializeOwned>(word: &str) -> Result<T, String> {
    serde_json::from_value(word.into())
        .map_err(|error| error.to_string().replace("unknown variant", "there is no"))
}

#[derive(Subcommand)]
pub(crate) enum CacheAction {
    /// Delete it, or some of its parts
    #[command(after_help = "Examples:\n  torchup cache clear\n  torchup cache clear wheels logs")]
    Clear {
        /// As `torchup cache` lists them [default: all]
        parts: Vec<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Generated {
    Man,
    Bash,
    Zsh,
    Fish,
}
