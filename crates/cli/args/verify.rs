//! The arguments of `verify`.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use torchup_verify::{TrainOptions, builtin_check_ids};
use torchup_workflow::VerifyOptions;

use super::env::EnvArgs;

#[derive(Args)]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    env: EnvArgs,

    /// Check this interpreter's environment, whoever made it
    #[arg(long, value_name = "EXE", conflicts_with = "venv")]
    python: Option<PathBuf>,

    #[arg(long, value_name = "ID,..", value_delimiter = ',', help = only_help())]
    only: Vec<String>,

    /// Also test each GPU's memory and links, burn it, and say whether to keep it
    #[arg(long)]
    health: bool,

    /// Also take LoRA steps on this model: a folder, or a name to download from the Hugging Face Hub
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,

    /// Also check libtorch without Python, building that probe the first time
    #[arg(long)]
    native: bool,

    /// Check that the ranks of a job work together. Without a launcher such as mpiexec, start one for each GPU
    #[arg(long)]
    distributed: bool,

    /// Without a launcher, start this many ranks [default: one for each GPU, or 2 on the CPU]
    #[arg(long, value_name = "N", requires = "distributed", value_parser = value_parser!(u16).range(1..=256))]
    ranks: Option<u16>,

    /// Run the checks on a GPU, and fail if there is none
    #[arg(long)]
    gpu: bool,

    /// Multiply matrices for this long, and check every result
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..=86_400))]
    burn: Option<u32>,

    /// Append a lab-notebook entry to this Markdown file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    #[command(flatten)]
    train: TrainArgs,
}

fn only_help() -> String {
    let ids = builtin_check_ids().join(", ");
    format!("Run only these checks: {ids}, or a profile's own")
}

impl From<VerifyArgs> for VerifyOptions {
    fn from(args: VerifyArgs) -> Self {
        Self {
            env: args.env.into(),
            python: args.python,
            only: args.only.iter().map(|id| id.as_str().into()).collect(),
            native: args.native,
            distributed: args.distributed,
            ranks: args.ranks,
            needs_gpu: args.gpu,
            burn_seconds: args.burn,
            health: args.health,
            model: args.model,
            notebook: args.record,
            train: args.train.into(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "The train check")]
struct TrainArgs {
    /// The number of optimiser steps
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().steps, value_parser = value_parser!(u32).range(1..=1_000_000))]
    steps: u32,

    /// The width of each layer [default: 2048 on a GPU, 512 on the CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(16..=1 << 18))]
    size: Option<u32>,

    /// The number of hidden layers
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().layers, value_parser = value_parser!(u32).range(1..=1024))]
    layers: u32,

    /// The number of samples in the batch
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().batch_size, value_parser = value_parser!(u32).range(1..=1 << 20))]
    batch_size: u32,

    /// The precision to train in. auto means bf16 where the device has it, and otherwise fp32
    #[arg(long, default_value = "auto", value_parser = ["auto", "bf16", "fp16", "fp32"])]
    precision: String,

    /// The seed of the weights and the inputs
    #[arg(long, value_name = "N", default_value_t = TrainOptions::default().seed)]
    seed: u64,
}

impl From<TrainArgs> for TrainOptions {
    fn from(args: TrainArgs) -> Self {
        let precision = if args.precision == "auto" {
            None
        } else {
            Some(args.precision)
        };
        Self {
            steps: args.steps,
            size: args.size,
            layers: args.layers,
            batch_size: args.batch_size,
            precision,
            seed: args.seed,
        }
    }
}
