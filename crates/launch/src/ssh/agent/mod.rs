//! The side of `--ssh` that runs on the other machine.

mod channel;
mod command;
mod job;
mod mirror;
mod session;
mod transfer;

use std::ffi::OsStr;
use std::io::{self, Write};

use torchup_base::Settings;

use super::protocol;

/// The first argument of a torchup that plays one of the roles of [`serve`].
pub const FLAG: &str = command::SERVE_FLAG;

/// Plays a role, in which standard input and output belong to another torchup and not to a person.
pub fn serve(role: &OsStr, settings: &Settings) -> io::Result<()> {
    match role.to_str() {
        Some("version") => writeln!(io::stdout(), "{}", protocol::version()),
        Some("session") => session::serve(settings),
        Some(job::KEEPER_ROLE) => job::keep(),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}
