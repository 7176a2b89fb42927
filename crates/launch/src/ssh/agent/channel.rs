//! The agent's end of the connection, which is its standard input and output.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

use torchup_base::{Error, ErrorKind, IoContext, Result};

use crate::ssh::frames::{Decoder, Frame, encode};
use crate::ssh::protocol::{FromAgent, FromClient};

/// At most this many frames wait in memory while the disk is slower than the network.
const QUEUED_FRAMES: usize = 16;
/// sshd can take hours to notice that a laptop was closed, and other commands wait for an upload.
const SILENCE_LIMIT: Duration = Duration::from_secs(180);

/// The client's messages. It is disconnected when the connection is.
pub(super) type Inbox = Receiver<Frame<FromClient>>;

pub(super) fn open_inbox() -> Inbox {
    let (sender, inbox) = sync_channel(QUEUED_FRAMES);
    thread::spawn(move || {
        let mut decoder = Decoder::default();
        while let Ok(Some(frame)) = decoder.read_frame(&mut io::stdin()) {
            if sender.send(frame).is_err() {
                break;
            }
        }
    });
    inbox
}

/// Waits for the next message before the command has started, when Ctrl-C simply ends the agent.
pub(super) fn receive(inbox: &Inbox) -> Result<Frame<FromClient>> {
    match inbox.recv_timeout(SILENCE_LIMIT) {
        Ok(frame) if !matches!(frame.message, FromClient::Interrupt) => Ok(frame),
        Err(RecvTimeoutError::Timeout) => Err(Error::new(
            ErrorKind::ConnectionLost,
            format!(
                "none of your files arrived for {} seconds",
                SILENCE_LIMIT.as_secs()
            ),
            "run the same command again",
        )),
        _ => Err(interrupted()),
    }
}

pub(super) fn interrupted() -> Error {
    Error::new(
        ErrorKind::Interrupted,
        "interrupted before the command started",
        "run the same command again",
    )
}

/// Sends one frame. Any thread may call this, because the stream is locked for the whole frame.
pub(super) fn write_frame(message: &FromAgent, data: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(&encode(message, data)?)?;
    stdout.flush()
}

pub(super) fn send(message: &FromAgent) -> Result<()> {
    write_frame(message, &[]).or_could_not("write to", Path::new("the connection"))
}

/// Shows the user a line about what the agent is doing.
pub(super) fn report(text: &str) -> Result<()> {
    send(&FromAgent::Status(text.into()))
}

pub(super) fn unexpected_message() -> Error {
    Error::new(
        ErrorKind::StepFailed,
        "the two copies of torchup do not understand each other",
        "use the same release here and in TORCHUP_RELEASE",
    )
}
