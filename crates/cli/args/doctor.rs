//! The arguments of `doctor`.

use std::path::PathBuf;

use clap::Args;
use torchup_workflow::DoctorOptions;

#[derive(Args)]
pub(crate) struct DoctorArgs {
    /// The venv's folder [default: the one that `up` would use, or the python3 on PATH if that does not exist]
    #[arg(long, value_name = "DIR")]
    venv: Option<PathBuf>,

    /// Examine this interpreter's environment
    #[arg(long, value_name = "EXE", conflicts_with = "venv")]
    python: Option<PathBuf>,

    /// Hash every file, not only those written since their install
    #[arg(long)]
    deep: bool,

    /// Print a block for a bug report, without user names, serial numbers or credentials
    #[arg(long)]
    markdown: bool,
}

impl From<DoctorArgs> for DoctorOptions {
    fn from(args: DoctorArgs) -> Self {
        Self {
            venv: args.venv,
            python: args.python,
            deep: args.deep,
            markdown: args.markdown,
        }
    }
}
