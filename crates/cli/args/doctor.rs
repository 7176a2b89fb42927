//! The arguments of `doctor`.

use std::path::PathBuf;

use clap::Args;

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
