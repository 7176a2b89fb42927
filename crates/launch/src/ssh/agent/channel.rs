//! The agent's end of the connection, which is its standard input and output.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use torchup_base::{Error, ErrorKind, IoContext, Result};

use crate::ssh::frames::{Decoder, Frame, encode};
use crate::ssh::protocol::{FromAgent, FromClient};

/// At most this many frames wait in memory while the disk is slower than the network.
const QUEUED_FRAMES: usize = 16;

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
    match inbox.recv() {
        Ok(frame) if !matches!(frame.message, FromClient::Interrupt) => Ok(frame),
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
