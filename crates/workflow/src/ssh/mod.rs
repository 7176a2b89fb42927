//! `--ssh`: runs a command on other machines, side by side, and sums up their results.
//!
//! Start at [`run::run_over_ssh`]. The connection itself is the work of `torchup_launch::ssh`.

mod differences;
mod facts;
mod inputs;
mod options;
mod report;
mod returns;
mod run;

pub use facts::HostFacts;
pub use options::{PathKind, RemoteArgument, SshOptions};
pub use report::{HostReport, HostsReport};
pub use run::{INTERRUPTED_EXIT, SSH_COMMANDS, run_over_ssh};
