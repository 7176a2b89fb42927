//! The arguments of `up`, `lock` and `bundle`.

use std::path::PathBuf;

use clap::Args;
use torchup_profile::{BuildName, Name};
use torchup_workflow::{
    ChangeOptions, EnvOptions, ExportOptions, InstallOptions, ProjectOptions, UpOptions,
};

use super::env::EnvArgs;

#[derive(Args)]
pub(crate) struct UpArgs {
    #[command(flatten)]
    project: ProjectArgs,

    #[command(flatten)]
    env: EnvArgs,

    /// Print each step with its reason, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not run the checks at the end
    #[arg(long)]
    no_verify: bool,

    /// Like --dry-run, but exit with 1 if there is anything to do
    #[arg(long)]
    check: bool,
    /// Also remove the packages that the profile does not need, your own too
    #[arg(long)]
    exact: bool,
    /// Hash every file, not only those that look touched
    #[arg(long)]
    deep: bool,

    /// Install exactly what this file from `torchup lock` holds
    #[arg(long, value_name = "FILE", conflicts_with = "torch_build")]
    lock: Option<PathBuf>,

    /// Install from this folder or archive from `torchup bundle`, with no network
    #[arg(long, value_name = "PATH", conflicts_with_all = ["torch_build", "lock", "wheelhouse"])]
    bundle: Option<PathBuf>,

    /// Install here for the GPU in this file from `torchup detect --json`, as in `docker build`
    #[arg(long = "for", value_name = "HOST_FILE", conflicts_with_all = ["host", "container"])]
    for_file: Option<PathBuf>,

    #[command(flatten)]
    install: InstallArgs,
}

impl From<UpArgs> for UpOptions {
    fn from(args: UpArgs) -> Self {
        Self {
            change: ChangeOptions {
                env: args.project.add_to(args.env),
                install: InstallOptions {
                    for_file: args.for_file,
                    ..args.install.into()
                },
                dry_run: args.dry_run || args.check,
                verify: !args.no_verify,
            },
            lock: args.lock,
            bundle: args.bundle,
            exact: args.exact,
            check: args.check,
            deep: args.deep,
        }
    }
}

#[derive(Args)]
pub(crate) struct LockArgs {
    #[command(flatten)]
    project: ProjectArgs,

    #[command(flatten)]
    env: EnvArgs,

    /// Where to write
    #[arg(short, long, value_name = "PATH", default_value = "pylock.toml")]
    output: PathBuf,

    /// Write nothing, and exit with 1 if that lock is out of date
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    install: InstallArgs,
}

impl From<LockArgs> for ExportOptions {
    fn from(args: LockArgs) -> Self {
        Self {
            env: args.project.add_to(args.env),
            install: args.install.into(),
            output: args.output,
            check: args.check,
        }
    }
}

#[derive(Args)]
pub(crate) struct BundleArgs {
    #[command(flatten)]
    project: ProjectArgs,

    #[command(flatten)]
    env: EnvArgs,

    /// Where to write: a folder, or one file if this ends in .tar
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,

    #[command(flatten)]
    install: InstallArgs,
}

impl From<BundleArgs> for ExportOptions {
    fn from(args: BundleArgs) -> Self {
        Self {
            env: args.project.add_to(args.env),
            install: args.install.into(),
            output: args.output,
            check: false,
        }
    }
}

/// Which project, and which parts of it.
#[derive(Args)]
struct ProjectArgs {
    /// A project's folder, or its pyproject.toml, requirements file, environment.yml or script
    #[arg(conflicts_with_all = ["track", "profile"])]
    project: Option<PathBuf>,

    /// Also take this extra of the project; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "project")]
    extra: Vec<Name>,

    /// Also take this dependency group of the project; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "project")]
    group: Vec<Name>,
}

impl ProjectArgs {
    fn add_to(self, env: EnvArgs) -> EnvOptions {
        let project = self.project.map(|path| ProjectOptions {
            path,
            extras: self.extra,
            groups: self.group,
        });
        EnvOptions {
            project,
            ..env.into()
        }
    }
}

/// What to install, from where, and for which machine.
#[derive(Args)]
struct InstallArgs {
    /// Leave out this extension; may be repeated
    #[arg(long, value_name = "EXTENSION", value_delimiter = ',')]
    skip: Vec<Name>,

    /// Use this build of torch, such as cu126, inherit or nightly, in place of the one that fits
    #[arg(long, value_name = "NAME")]
    torch_build: Option<BuildName>,

    /// Use no network
    #[arg(long)]
    offline: bool,

    /// Also take wheels and source packages from this folder; with --offline, only from there
    #[arg(long, value_name = "DIR")]
    wheelhouse: Option<PathBuf>,

    /// For the machine in this file from `torchup detect --json`; `up` then only plans
    #[arg(long, value_name = "FILE")]
    host: Option<PathBuf>,
}

impl From<InstallArgs> for InstallOptions {
    fn from(args: InstallArgs) -> Self {
        Self {
            skip: args.skip,
            torch_build: args.torch_build,
            offline: args.offline,
            wheelhouse: args.wheelhouse,
            host_file: args.host,
            for_file: None,
        }
    }
}
