//! What the command line asks of `--ssh`.

use std::ffi::OsString;
use std::path::PathBuf;

use torchup_launch::ssh::{Destination, Terminal};

use crate::commands::bench::BenchCommandOptions;

pub struct SshOptions {
    pub destinations: Vec<Destination>,
    /// The command's name as it is typed.
    pub command: &'static str,
    /// The command's arguments, without those that only this machine acts on.
    pub arguments: Vec<RemoteArgument>,
    /// The extras and groups that the command chooses of its project.
    pub selection: torchup_profile::Selection,
    /// The options of `bench`, whose files come back.
    pub bench: Option<BenchCommandOptions>,
    /// The file of `verify --record`, to which each machine's entry is appended here.
    pub notebook: Option<PathBuf>,
    /// More files and folders to send, even if git ignores them. A file goes even with a credential.
    pub send: Vec<PathBuf>,
    /// The variables to send, each as `NAME` or `NAME=VALUE`.
    pub send_env: Vec<String>,
    pub terminal: Terminal,
    /// Whether a person is at the terminal, to answer ssh's prompts.
    pub is_interactive: bool,
    /// See the fields of the same names in `torchup_launch::ssh::Program`.
    pub build_id: &'static str,
    pub source: &'static [u8],
}

pub enum RemoteArgument {
    Text(OsString),
    /// A path of this machine, as it was typed. What it names is sent along.
    Path(PathKind, PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathKind {
    Project,
    Profile,
    Lock,
    /// A file or a folder that names no others, such as a bundle or a wheelhouse.
    Plain,
}
