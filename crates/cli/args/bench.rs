//! The arguments of `bench` and `compare`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use torchup_bench::Precision;

use super::{Place, by_name};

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
        Some((
            name.to_owned(),
            dollars.trim().trim_start_matches('$').parse::<f64>().ok()?,
        ))
    });
    parsed
        .filter(|(name, dollars)| !name.is_empty() && dollars.is_normal() && *dollars > 0.0)
        .ok_or("write a name and a price above 0, as in H100=2.49")
}
