//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};
use torchup_bench::Precision;
use torchup_profile::{BuildName, EngineName, ImageName, Launcher, Name, Scheduler};
use torchup_verify::TrainOptions;

#[derive(Parser)]
#[command(name = "torchup", version, about, max_term_width = 100)]
#[command(after_help = "Start with `torchup up`, or see what it would do with `torchup up --dry-run`.\n\n\
Exit status: 0 done, 1 a check failed or a fault was found, 2 bad arguments or input, 3 the work could not be done.")]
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
    #[command(after_help = "Examples:\n  torchup up\n  torchup up --profile train.toml --venv ./venv --dry-run\n  \
torchup up --container\n  torchup up --track gh200 --offline --wheelhouse ./wheels")]
    Up(Up),

    /// Run the checks on an environment, and change nothing
    #[command(
        after_help = "Examples:\n  torchup verify\n  torchup verify --python /opt/conda/bin/python --only device,train\n  torchup verify --burn 60 --record notebook.md\n  mpiexec -n 8 torchup verify --distributed"
    )]
    Verify(Verify),

    /// Write the exact environment as a pylock.toml
    #[command(after_help = "Examples:\n  torchup lock -o pylock.toml\n  torchup lock --host gh200.json -o pylock.toml")]
    Lock(Export),
    /// Gather all that a machine without a network needs
    #[command(after_help = "Example:\n  torchup bundle --host gh200.json -o train.tar")]
    Bundle(Export),
    /// Print a PBS or Slurm script that checks its GPUs and then runs a command on each
    #[command(after_help = "Examples:\n  torchup job --nodes 2 --account ABC123 -- python train.py > job.sh\n  \
        torchup job --nodes 8 --walltime 12:00:00 --submit -- python train.py")]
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
    #[command(after_help = "Examples:\n  torchup doctor\n  torchup doctor --python /opt/conda/bin/python --markdown")]
    Doctor(Doctor),
    /// Name the cause of the failure in a log, and its fix
    #[command(after_help = "Examples:\n  torchup explain slurm-1234.out\n  python train.py 2>&1 | torchup explain")]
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
pub(crate) struct Up {
    #[command(flatten)]
    pub(crate) place: Place,

    /// Print each step with its reason, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// Do not run the checks at the end
    #[arg(long)]
    pub(crate) no_verify: bool,

    /// Hash every file, not only those that look touched
    #[arg(long)]
    pub(crate) deep: bool,

    /// Install exactly what this file from `torchup lock` holds
    #[arg(long, value_name = "FILE", conflicts_with = "torch_build")]
    pub(crate) lock: Option<PathBuf>,
    /// Install from this folder or archive from `torchup bundle`, with no network
    #[arg(long, value_name = "PATH", conflicts_with_all = ["torch_build", "lock", "wheelhouse"])]
    pub(crate) bundle: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) supply: Supply,
}

#[derive(Args)]
pub(crate) struct Export {
    #[command(flatten)]
    pub(crate) place: Place,
    /// Where to write. A bundle is a folder, or one file if this ends in .tar
    #[arg(short, long, value_name = "PATH")]
    pub(crate) output: PathBuf,
    #[command(flatten)]
    pub(crate) supply: Supply,
}

/// What to install, from where, and for which machine.
#[derive(Args)]
pub(crate) struct Supply {
    /// Leave out this extension; may be repeated
    #[arg(long, value_name = "EXTENSION", value_delimiter = ',')]
    pub(crate) skip: Vec<Name>,

    /// Use this build of torch, such as cu126, inherit or nightly, in place of the one that fits
    #[arg(long, value_name = "NAME")]
    pub(crate) torch_build: Option<BuildName>,

    /// Use no network
    #[arg(long)]
    pub(crate) offline: bool,

    /// Also take wheels and source packages from this folder; with --offline, only from there
    #[arg(long, value_name = "DIR")]
    pub(crate) wheelhouse: Option<PathBuf>,

    /// For the machine in this file from `torchup detect --json`; `up` then only plans
    #[arg(long, value_name = "FILE")]
    pub(crate) host: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    pub(crate) place: Place,

    /// Check this interpreter's environment, whoever made it
    #[arg(long, value_name = "EXE", conflicts_with = "venv")]
    pub(crate) python: Option<PathBuf>,

    /// Run only these checks
    #[arg(long, value_name = "ID,..", value_delimiter = ',')]
    pub(crate) only: Vec<String>,

    /// Also check libtorch without Python, building that probe the first time
    #[arg(long)]
    pub(crate) native: bool,

    /// Check the ranks of a job together: under a launcher its ranks, else one for each GPU here
    #[arg(long)]
    pub(crate) distributed: bool,
    /// Without a launcher, start this many ranks [default: one for each GPU, or 2 on the CPU]
    #[arg(long, value_name = "N", requires = "distributed", value_parser = value_parser!(u16).range(1..=256))]
    pub(crate) ranks: Option<u16>,
    /// Hold the matmul's load for this long, and check every result
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..=86_400))]
    pub(crate) burn: Option<u32>,

    /// Append a lab-notebook entry to this Markdown file
    #[arg(long, value_name = "FILE")]
    pub(crate) record: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) train: Train,
}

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

/// By the word that a profile has for it.
fn by_name<T: serde::de::DeserializeOwned>(word: &str) -> Result<T, String> {
    serde_json::from_value(word.into()).map_err(|error| error.to_string().replace("unknown variant", "there is no"))
}

#[derive(Args)]
pub(crate) struct Bench {
    #[command(flatten)]
    pub(crate) place: Place,
    /// Of resnet50, bert_base_squad, bert_large_squad, decoder and moe_decoder [default: all]
    #[arg(long, value_name = "MODEL,..", value_delimiter = ',')]
    pub(crate) only: Vec<String>,
    /// Of fp32, fp16 and bf16 [default: all]. fp32 uses TF32 where the GPU has it
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', value_parser = by_name::<Precision>)]
    pub(crate) precision: Vec<Precision>,
    /// Use torch.compile
    #[arg(long)]
    pub(crate) compile: bool,
    /// Train on this many GPUs, with DDP
    #[arg(long, value_name = "N", env = "NUM_GPU", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    pub(crate) gpus: u16,
    /// How long to time each model in each precision
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(0..=300))]
    pub(crate) seconds: u16,
    /// Train small stand-ins, to see that it runs. The CPU always does
    #[arg(long)]
    pub(crate) tiny: bool,
    /// The folder for the JSON and the two tables
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    pub(crate) output: PathBuf,
}

#[derive(Args)]
pub(crate) struct Compare {
    /// JSON or CSV files
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The row to take ratios to, by its name or a part of it [default: the first]
    #[arg(long, value_name = "NAME")]
    pub(crate) baseline: Option<String>,
    /// The hourly price of the rows whose name holds NAME; may be repeated
    #[arg(long, value_name = "NAME=DOLLARS", value_parser = price)]
    pub(crate) price: Vec<(String, f64)>,
    /// Which results of bench's JSON [default: that of the tables, else fp16]
    #[arg(long, value_name = "NAME", value_parser = by_name::<Precision>)]
    pub(crate) precision: Option<Precision>,
    /// Show only these models
    #[arg(long, value_name = "MODEL,..", value_delimiter = ',')]
    pub(crate) only: Vec<String>,
    /// Also write one self-contained page with charts
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
}

fn price(text: &str) -> Result<(String, f64), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, dollars)| {
        Some((name.to_owned(), dollars.trim().trim_start_matches('$').parse::<f64>().ok()?))
    });
    parsed
        .filter(|(name, dollars)| !name.is_empty() && dollars.is_normal() && *dollars > 0.0)
        .ok_or("write a name and a price above 0, as in H100=2.49")
}

#[derive(Args)]
pub(crate) struct Doctor {
    /// The venv's folder [default: ~/venvs/train; without one, the python3 on PATH]
    #[arg(long, value_name = "DIR")]
    pub(crate) venv: Option<PathBuf>,
    /// Examine this interpreter's environment
    #[arg(long, value_name = "EXE", conflicts_with = "venv")]
    pub(crate) python: Option<PathBuf>,
    /// Hash every file, not only those written since their install
    #[arg(long)]
    pub(crate) deep: bool,
    /// Print a block for a bug report, without user names, serial numbers or credentials
    #[arg(long)]
    pub(crate) markdown: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The train check")]
pub(crate) struct Train {
    /// Optimiser steps
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().steps, value_parser = value_parser!(u32).range(1..=1_000_000))]
    steps: u32,

    /// The width of each layer [default: 2048 on a GPU, 512 on the CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(16..=1 << 18))]
    size: Option<u32>,

    /// Hidden layers
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().layers, value_parser = value_parser!(u32).range(1..=1024))]
    layers: u32,

    /// Samples in the one batch
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().batch_size, value_parser = value_parser!(u32).range(1..=1 << 20))]
    batch_size: u32,

    /// auto is bf16 where that is native, else fp32
    #[arg(long, default_value = "auto", value_parser = ["auto", "bf16", "fp16", "fp32"])]
    precision: String,

    /// The seed of the weights and the inputs
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().seed)]
    seed: u64,
}

impl From<Train> for TrainOptions {
    fn from(Train { steps, size, layers, batch_size, precision, seed }: Train) -> Self {
        Self { steps, size, layers, batch_size, precision: (precision != "auto").then_some(precision), seed }
    }
}

#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) place: Place,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub(crate) command: Vec<OsString>,
}
