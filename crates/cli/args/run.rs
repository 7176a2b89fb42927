//! The arguments of `run`.

use std::ffi::OsString;

use clap::Args;

use super::env::EnvArgs;

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) env: EnvArgs,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub(crate) command: Vec<OsString>,
}
