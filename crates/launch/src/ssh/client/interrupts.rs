//! Tells every session when the user asks to stop.

use std::future::pending;
use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// The number of times that this process has been told to stop.
///
/// SIGHUP is not among the signals: a terminal that is closed counts as a dropped connection.
#[derive(Clone)]
pub struct Interrupts(watch::Receiver<u32>);

impl Interrupts {
    /// Starts to catch SIGINT and SIGTERM. Call this inside the runtime.
    pub fn listen() -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (sender, receiver) = watch::channel(0);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                sender.send_modify(|count| *count += 1);
            }
        });
        Ok(Self(receiver))
    }

    pub fn count(&self) -> u32 {
        *self.0.borrow()
    }

    /// Returns once the count is above `handled`.
    pub(super) async fn after(&self, handled: u32) {
        let mut receiver = self.0.clone();
        if receiver.wait_for(|count| *count > handled).await.is_err() {
            pending::<()>().await;
        }
    }
}
