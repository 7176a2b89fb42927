//! The arguments of `bench` and `compare`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use torchup_bench::compare::{CompareOptions, HourlyPrice};
use torchup_bench::{Precision, Workload};
use torchup_workflow::BenchCommandOptions;

use super::env::EnvArgs;
use super::parse::{parse_name, parse_price};

#[derive(Args)]
pub(crate) struct BenchArgs {
    #[command(flatten)]
    env: EnvArgs,

    /// Train Lambda's seven models as Lambda does, for figures that compare with theirs
    #[arg(long, value_name = "NAME", value_parser = ["lambda"], conflicts_with = "compile")]
    suite: Option<String>,

    /// Train only these of resnet50, bert_base_squad, bert_large_squad, decoder and moe_decoder. The suite has ssd, gnmt, tacotron2 and waveglow in place of the last two
    #[arg(long, value_name = "MODEL,..", value_delimiter = ',')]
    only: Vec<String>,

    /// Train only in these of fp32, fp16 and bf16. fp32 uses TF32 where the GPU has it
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', value_parser = parse_name::<Precision>)]
    precision: Vec<Precision>,

    /// Use torch.compile
    #[arg(long)]
    compile: bool,

    /// Train on this many GPUs, with DDP
    #[arg(long, value_name = "N", env = "NUM_GPU", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    gpus: u16,

    /// How long to time each model in each precision
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(0..=300))]
    seconds: u16,

    /// Train small stand-ins, to see that it runs. The CPU always does
    #[arg(long)]
    tiny: bool,

    /// The folder for the record and the two tables [default: the current folder; with --suite, $NAME_RESULTS if that is set]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl From<BenchArgs> for BenchCommandOptions {
    fn from(args: BenchArgs) -> Self {
        Self {
            env: args.env.into(),
            workload: match args.suite {
                Some(_) => Workload::Lambda,
                None => Workload::Torchup,
            },
            models: args.only,
            precisions: args.precision,
            compile: args.compile,
            gpus: args.gpus.into(),
            seconds: args.seconds.into(),
            tiny: args.tiny,
            output: args.output,
        }
    }
}

#[derive(Args)]
pub(crate) struct CompareArgs {
    /// Records or tables of `bench`, the JSON of `verify`, or Lambda's tables
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,

    /// The row to take ratios to, by its name or a part of it [default: the first]
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,

    /// The hourly price of each whole machine whose row has NAME in its name; may be repeated
    #[arg(long, value_name = "NAME=DOLLARS", value_parser = parse_price)]
    price: Vec<HourlyPrice>,

    /// The precision to take from the records of `bench` [default: that of the tables, else fp16]
    #[arg(long, value_name = "NAME", value_parser = parse_name::<Precision>)]
    precision: Option<Precision>,

    /// Show only these models
    #[arg(long, value_name = "MODEL,..", value_delimiter = ',')]
    only: Vec<String>,

    /// Give every run a bar of its own, in place of one for repeated runs on the same GPUs
    #[arg(long)]
    each: bool,

    /// Also write one self-contained page with charts
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
}

impl CompareArgs {
    pub(crate) fn options(&self) -> CompareOptions {
        CompareOptions {
            baseline: self.baseline.clone(),
            prices: self.price.clone(),
            precision: self.precision,
            only: self.only.clone(),
            shows_each_run: self.each,
        }
    }
}
