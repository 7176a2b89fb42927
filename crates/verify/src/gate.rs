//! Keeps the other probes off the GPU until the timed ones have ended.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::Sender;

use torchup_base::{IoContext, Result};

pub(crate) struct Gate {
    timed_left: usize,
    /// Dropping the file lets the waiting probes in, and dropping the sender stops the telemetry.
    while_closed: Option<(File, Sender<()>)>,
}

impl Gate {
    pub(crate) fn close(path: &Path, timed: usize, telemetry: Sender<()>) -> Result<Self> {
        let file = File::options()
            .write(true)
            .open(path)
            .or_could_not("open", path)?;
        // Where the file system has no locks the probes overlap, which costs only the timings' accuracy.
        let _ = file.lock();
        Ok(Self {
            timed_left: timed,
            while_closed: (timed > 0).then_some((file, telemetry)),
        })
    }

    pub(crate) fn timed_probe_ended(&mut self) {
        self.timed_left = self.timed_left.saturating_sub(1);
        self.while_closed.take_if(|_| self.timed_left == 0);
    }

    /// What a Python probe does for itself, once it has imported torch.
    pub(crate) fn wait_until_open(path: &Path) {
        let _ = File::open(path).and_then(|gate| gate.lock_shared());
    }
}
