//! The arguments of `run`.

use std::ffi::OsString;

use clap::Args;

use super::env::EnvArgs;

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) env: EnvArgs,

    /// In a job, say that CMD is a launcher such as torchrun, which starts N ranks on its node
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub(crate) ranks_per_node: Option<u32>,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub(crate) command: Vec<OsString>,
}
