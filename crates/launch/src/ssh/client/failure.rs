//! Why a session has ended early, and how that is put to the user.

use std::io;

use torchup_base::{Error, ErrorKind};

use super::destination::Destination;
use crate::ssh::protocol::Lifetime;

pub(super) type Attempt<T> = Result<T, Failure>;

pub(super) enum Failure {
    /// The machine has not answered in time.
    TimedOut,
    /// The connection has ended. Only ssh's own output says why.
    Disconnected,
    Interrupted,
    Error(Error),
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Disconnected
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// How far a session has come.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Connecting,
    /// torchup or the user's files are being sent.
    Preparing,
    /// The command may have started.
    Running(Lifetime),
}

impl Failure {
    /// `output` is the end of what ssh and the shell have printed.
    pub(super) fn into_error(
        self,
        destination: &Destination,
        stage: Stage,
        output: &[String],
    ) -> Error {
        let error = match (self, stage) {
            (Self::Error(error), _) if error.kind == ErrorKind::RemoteInstallFailed => error,
            (Self::Error(error), _) => return error,
            (Self::Interrupted, _) => {
                return Error::new(
                    ErrorKind::Interrupted,
                    "interrupted",
                    "run the same command again to finish",
                );
            }
            (Self::TimedOut, _) => Error::new(
                ErrorKind::HostUnreachable,
                format!("{destination} did not answer in time"),
                "check that it is running; if its logins are slow, set TORCHUP_SSH_TIMEOUT to more seconds",
            ),
            (Self::Disconnected, Stage::Connecting) => Error::new(
                ErrorKind::HostUnreachable,
                format!("could not log in to {destination}"),
                login_fix(destination, &output.join("\n")),
            ),
            (Self::Disconnected, stage) => Error::new(
                ErrorKind::ConnectionLost,
                format!("the connection to {destination} was lost"),
                reconnection_fix(stage),
            ),
        };
        error.with_excerpt(output)
    }
}

fn login_fix(destination: &Destination, output: &str) -> String {
    if output.contains("has changed") || output.contains("HAS CHANGED") {
        "if you know that the machine was reinstalled, remove its old key as ssh says above".into()
    } else if output.contains("Host key verification failed") {
        format!("run `ssh {destination}` once, to check and accept its host key")
    } else if output.contains("Permission denied") {
        "check the user's name, and load your key with `ssh-add`: torchup lets ssh prompt only \
         on a terminal, and for one machine"
            .into()
    } else {
        format!("check that the machine is running, and that `ssh {destination}` works")
    }
}

fn reconnection_fix(stage: Stage) -> &'static str {
    match stage {
        Stage::Running(Lifetime::KeepsRunning | Lifetime::KeepsResult) => {
            "the work goes on there; run the same command again to attach to it"
        }
        _ => "run the same command again",
    }
}
