//! Passes this process's signals on to a child, so that each reaches it exactly once.
//!
//! A terminal, a scheduler or `kill -- -GROUP` signals the whole process group, so the child gets
//! that signal by itself, and must not be sent it again. A [`Witness`] tells such a signal from one
//! that was sent to this process alone.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::process::{Child, Command, Stdio};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{self, SignalKind};
use torchup_base::signals::is_ignored;

const RELAYED_SIGNALS: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TERM,
];

/// The witness gets this long to die of a signal before it counts as not having received it.
const WITNESS_GRACE: Duration = Duration::from_millis(50);

pub(crate) struct SignalRelay {
    listeners: Vec<(Signal, unix::Signal)>,
}

impl SignalRelay {
    /// Starts to catch signals. They are kept until [`Self::forward_to`] is awaited.
    pub(crate) fn listen() -> io::Result<Self> {
        let mut listeners = Vec::new();
        for signal in RELAYED_SIGNALS {
            // An ignored signal, such as SIGHUP under `nohup`, must stay so. The child inherits
            // that only if this process installs no handler for it.
            if is_ignored(signal.as_raw()) {
                continue;
            }
            let listener = unix::signal(SignalKind::from_raw(signal.as_raw()))?;
            listeners.push((signal, listener));
        }
        Ok(Self { listeners })
    }

    /// Passes signals on to the child until this future is dropped.
    pub(crate) async fn forward_to(mut self, child_id: u32) -> Infallible {
        let mut witness = Witness::start();
        loop {
            let signal = poll_fn(|context| self.poll_next_signal(context)).await;
            tokio::time::sleep(WITNESS_GRACE).await;
            if witness.has_died() {
                witness = Witness::start();
            } else if let Some(child) = Pid::from_raw(child_id.cast_signed()) {
                // This fails only if the child has just ended, and then needs no signal.
                let _ = kill_process(child, signal);
            }
        }
    }

    fn poll_next_signal(&mut self, context: &mut Context) -> Poll<Signal> {
        for (signal, listener) in &mut self.listeners {
            if listener.poll_recv(context).is_ready() {
                return Poll::Ready(*signal);
            }
        }
        Poll::Pending
    }
}

/// An idle process in this process's group. It dies of a signal that is sent to the group, and
/// survives one that is sent to this process alone.
struct Witness {
    /// This is `None` if the process could not start. Every signal is then passed on.
    process: Option<Child>,
}

impl Witness {
    /// Starts a `cat` whose input this process holds open, so that it ends when this process does.
    fn start() -> Self {
        let process = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok();
        Self { process }
    }

    fn has_died(&mut self) -> bool {
        match &mut self.process {
            Some(process) => matches!(process.try_wait(), Ok(Some(_))),
            None => false,
        }
    }
}
