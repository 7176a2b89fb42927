//! The commands, and the flags that all of them take.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use strum::IntoStaticStr;
use torchup_profile::{ImageName, Name, Requirement};

use super::bench::{BenchArgs, CompareArgs};
use super::change::{EditArgs, KernelArgs, RollbackArgs, VenvArgs};
use super::doctor::DoctorArgs;
use super::env::EnvArgs;
use super::job::JobArgs;
use super::run::RunArgs;
use super::ssh::SshArgs;
use super::up::{BundleArgs, LockArgs, UpArgs};
use super::verify::VerifyArgs;

#[derive(Parser)]
#[command(name = "torchup", version, about, max_term_width = 100)]
#[command(
    after_help = "Examples:\n  torchup up --dry-run    # what it would do, and why\n  torchup up              # do it\n  torchup --ssh box up    # do it on another machine\n\n\
Exit status: 0 done, 1 a check failed or a fault was found, 2 bad arguments or input, 3 the work could not be done."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// Print torchup's own result as one JSON object, on failure too
    #[arg(long, global = true)]
    pub(crate) json: bool,

    /// Say why each choice was made
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,

    /// The agent of `--ssh` has the JSON object written here, besides the text for people.
    #[arg(long, global = true, hide = true)]
    pub(crate) result_file: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) ssh: SshArgs,
}

#[derive(Subcommand, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Command {
    /// Build or repair the environment, then prove that it trains
    #[command(
        after_help = "Examples:\n  torchup up\n  torchup up . --extra train\n  torchup up requirements.txt\n  torchup up --profile train.toml --venv ./venv --dry-run\n  \
torchup up --container\n  torchup up --track gh200 --offline --wheelhouse ./wheels\n  torchup --ssh ubuntu@box up ."
    )]
    Up(UpArgs),

    /// Run the checks on an environment, and change nothing
    #[command(
        after_help = "Examples:\n  torchup verify\n  torchup verify --health\n  torchup verify --python /opt/conda/bin/python --only device,train\n  torchup verify --burn 60 --record notebook.md\n  mpiexec -n 8 torchup verify --distributed"
    )]
    Verify(VerifyArgs),

    /// Add packages to the profile and to the environment
    #[command(
        after_help = "Examples:\n  torchup add wandb 'numpy<2.3'\n  torchup add torch==2.12.0 --dry-run"
    )]
    Add {
        /// A name, with or without versions, or NAME @ URL
        #[arg(required = true, value_name = "REQUIREMENT")]
        requirements: Vec<Requirement>,
        #[command(flatten)]
        args: EditArgs,
    },
    /// Remove packages from the profile and from the environment
    #[command(after_help = "Example:\n  torchup remove wandb")]
    Remove {
        /// The packages to remove
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
        #[command(flatten)]
        args: EditArgs,
    },
    /// Move packages to their newest versions
    #[command(
        after_help = "Examples:\n  torchup upgrade\n  torchup upgrade torch transformers --dry-run"
    )]
    Upgrade {
        /// The packages to upgrade, whose pins move too [default: all that are not pinned]
        #[arg(value_name = "NAME")]
        names: Vec<Name>,
        #[command(flatten)]
        args: EditArgs,
    },
    /// List the generations of the environment, and what changed in each
    #[command(after_help = "Example:\n  torchup history")]
    History(VenvArgs),
    /// Return to an earlier generation, with no download
    #[command(after_help = "Examples:\n  torchup rollback\n  torchup rollback 3 --dry-run")]
    Rollback(RollbackArgs),
    /// Write the exact version of every package to a pylock.toml
    #[command(
        after_help = "Examples:\n  torchup lock .\n  torchup lock . --check\n  torchup lock --host gh200.json -o pylock.toml"
    )]
    Lock(LockArgs),

    /// Pack the environment for a machine without a network
    #[command(after_help = "Example:\n  torchup bundle --host gh200.json -o train.tar")]
    Bundle(BundleArgs),

    /// Print a PBS or Slurm script that checks its GPUs and then runs a command on each
    #[command(
        after_help = "Examples:\n  torchup job --nodes 2 --account ABC123 -- python train.py > job.sh\n  \
        torchup job --nodes 8 --walltime 12:00:00 --submit -- python train.py"
    )]
    Job(JobArgs),

    /// Measure what this machine trains per second
    #[command(
        after_help = "Examples:\n  torchup bench\n  torchup bench --suite lambda\n  torchup bench --only resnet50,decoder --precision bf16 --gpus 8 -o results"
    )]
    Bench(BenchArgs),

    /// Show benchmark results side by side, with Lambda's published ones
    #[command(
        after_help = "Examples:\n  torchup compare results/*.json --html report.html\n  torchup compare results/*.json --price 1xH100=2.49 --price 1xGH200=1.49"
    )]
    Compare(CompareArgs),

    /// Examine any environment, from the driver up, and change nothing
    #[command(
        after_help = "Examples:\n  torchup doctor\n  torchup doctor --python /opt/conda/bin/python --markdown"
    )]
    Doctor(DoctorArgs),

    /// Name the cause of the failure in a log, and its fix
    #[command(
        after_help = "Examples:\n  torchup explain slurm-1234.out\n  python train.py 2>&1 | torchup explain"
    )]
    Explain {
        /// The log to read [default: standard input, which `-` also names]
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
    Run(RunArgs),

    /// Start a shell inside the environment
    #[command(after_help = "Example:\n  torchup shell --venv ./venv")]
    Shell(EnvArgs),

    /// Register the environment as a Jupyter kernel
    #[command(after_help = "Example:\n  torchup kernel --name train")]
    Kernel(KernelArgs),
    /// Show what torchup has stored, or clear it
    #[command(after_help = "Examples:\n  torchup cache\n  torchup cache clear")]
    Cache {
        #[command(subcommand)]
        action: Option<CacheAction>,
    },

    /// Print a Dockerfile, the man page, or the completions for a shell
    #[command(
        after_help = "Examples:\n  torchup generate dockerfile > Dockerfile\n  torchup generate bash > ~/.local/share/bash-completion/completions/torchup"
    )]
    Generate(GenerateArgs),
}

impl Command {
    /// Returns the command's name as it is typed.
    pub(crate) fn name(&self) -> &'static str {
        self.into()
    }
}

#[derive(Subcommand)]
pub(crate) enum CacheAction {
    /// Delete what torchup has stored, or some parts of it
    #[command(after_help = "Examples:\n  torchup cache clear\n  torchup cache clear wheels logs")]
    Clear {
        /// The parts to delete, as `torchup cache` names them, or `generations` [default: all but generations]
        parts: Vec<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Generated {
    Dockerfile,
    Man,
    Bash,
    Zsh,
    Fish,
}

#[derive(Args)]
pub(crate) struct GenerateArgs {
    /// What to print
    pub(crate) what: Generated,

    /// The lock that the image installs
    #[arg(
        long,
        value_name = "FILE",
        default_value = "pylock.toml",
        help_heading = "Dockerfile"
    )]
    pub(crate) lock: PathBuf,

    /// The machine that will run the image [default: the one that the lock was made for]
    #[arg(
        long = "for",
        visible_alias = "host",
        value_name = "HOST_FILE",
        help_heading = "Dockerfile"
    )]
    pub(crate) host_file: Option<PathBuf>,

    /// The image to start from [default: Python's own]
    #[arg(long, value_name = "IMAGE", help_heading = "Dockerfile")]
    pub(crate) base: Option<ImageName>,
}
