//! The arguments of `up`, `lock` and `bundle`.

use std::path::PathBuf;

use clap::Args;
use torchup_profile::{BuildName, Name};

use super::Place;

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
