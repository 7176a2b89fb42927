//! The arguments of `add`, `remove`, `upgrade`, `rollback` and `kernel`.

use std::path::PathBuf;

use clap::Args;
use torchup_workflow::{ChangeOptions, EnvOptions, InstallOptions};

use super::env::EnvArgs;

/// The arguments of a command that edits the profile.
#[derive(Args)]
pub(crate) struct EditArgs {
    #[command(flatten)]
    mode: ModeArgs,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    env: EnvArgs,
}

impl From<EditArgs> for ChangeOptions {
    fn from(args: EditArgs) -> Self {
        args.mode.into_options(args.env.into(), args.sources)
    }
}

#[derive(Args)]
pub(crate) struct RollbackArgs {
    /// Its number in `torchup history` [default: the last earlier one that passed, else the one before]
    pub(crate) generation: Option<u32>,
    #[command(flatten)]
    venv: VenvArgs,
    #[command(flatten)]
    mode: ModeArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

impl From<RollbackArgs> for ChangeOptions {
    fn from(args: RollbackArgs) -> Self {
        args.mode.into_options(args.venv.into(), args.sources)
    }
}

#[derive(Args)]
pub(crate) struct KernelArgs {
    /// The kernel's name [default: torchup- and the name of the venv]
    #[arg(long)]
    pub(crate) name: Option<String>,
    #[command(flatten)]
    venv: VenvArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

impl From<KernelArgs> for ChangeOptions {
    fn from(args: KernelArgs) -> Self {
        let mode = ModeArgs {
            dry_run: false,
            no_verify: true,
        };
        mode.into_options(args.venv.into(), args.sources)
    }
}

#[derive(Args)]
pub(crate) struct VenvArgs {
    /// The venv's folder [default: $TORCHUP_VENV, else the project's .venv, else ~/venvs/train]
    #[arg(long, value_name = "DIR")]
    pub(crate) venv: Option<PathBuf>,
}

impl From<VenvArgs> for EnvOptions {
    fn from(args: VenvArgs) -> Self {
        Self {
            venv: args.venv,
            ..Self::default()
        }
    }
}

#[derive(Args)]
struct ModeArgs {
    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not run the checks at the end
    #[arg(long)]
    no_verify: bool,
}

impl ModeArgs {
    fn into_options(self, env: EnvOptions, sources: SourceArgs) -> ChangeOptions {
        ChangeOptions {
            env,
            install: InstallOptions {
                offline: sources.offline,
                wheelhouse: sources.wheelhouse,
                ..InstallOptions::default()
            },
            dry_run: self.dry_run,
            verify: !self.no_verify,
        }
    }
}

#[derive(Args)]
struct SourceArgs {
    /// Use no network
    #[arg(long)]
    offline: bool,
    /// Also take wheels and source packages from this folder; with --offline, only from there
    #[arg(long, value_name = "DIR")]
    wheelhouse: Option<PathBuf>,
}
