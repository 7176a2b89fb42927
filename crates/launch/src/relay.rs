//! Passes this process's signals on to a child, so that each reaches it once.
//!
//! A terminal, a scheduler or `kill -- -GROUP` signals the child itself too. An idle witness in the same group tells
//! those apart: it dies of such a signal, and outlives one that was meant for this process alone.

use std::io;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use torchup_base::signals::is_ignored;

/// How long the witness gets to die.
const GRACE: Duration = Duration::from_millis(50);

pub(crate) struct Relay(Signals);

impl Relay {
    /// Before the child starts, so that no signal is lost.
    pub(crate) fn new() -> io::Result<Self> {
        let wanted = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM];
        Signals::new(wanted.into_iter().filter(|&signal| !is_ignored(signal))).map(Self)
    }

    pub(crate) fn pass_on_to(mut self, child: Pid) {
        let mut witness = start_witness();
        std::thread::spawn(move || {
            for signal in self.0.forever() {
                std::thread::sleep(GRACE);
                if witness
                    .as_mut()
                    .is_some_and(|witness| matches!(witness.try_wait(), Ok(Some(_))))
                {
                    witness = start_witness();
                } else if let Some(signal) = Signal::from_named_raw(signal) {
                    let _ = kill_process(child, signal);
                }
            }
        });
    }
}

/// It ends with this process, which holds its input. Without it, every signal is passed on.
fn start_witness() -> Option<Child> {
    Command::new("cat")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}
