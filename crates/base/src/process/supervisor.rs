//! Decides when a child is signalled and when its supervision is over.
//!
//! The supervisor never waits or reads. `Child` does that with tokio and `capture` with `poll`, and
//! both ask it what to do next, which is why they give the same guarantees.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::process::finished::Ending;
use crate::process::group::ProcessGroup;

/// A group has this long between SIGTERM and SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// The pipes of an ended group are read for this long, since a daemon may hold them for ever.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// The kernel announces only the end of the child itself, so the rest of its group is polled.
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What the caller of [`Supervisor::advance`] should do.
pub(super) enum Next {
    /// The caller waits for output or for the child's exit, but not beyond this time.
    Wait(Option<Instant>),
    /// The caller reads what the pipes hold at this moment, and closes them.
    Close,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The group has had SIGTERM.
    Terminating {
        kill_at: Instant,
        poll_at: Instant,
    },
    /// The group is gone or has had SIGKILL, and the pipes are read to their end.
    Draining {
        until: Instant,
    },
}

pub(super) struct Supervisor {
    group: ProcessGroup,
    phase: Phase,
    started: Instant,
    deadline: Option<Duration>,
    ending: Option<Ending>,
    has_exited: bool,
}

impl Supervisor {
    pub(super) fn new(group: ProcessGroup) -> Self {
        Self {
            group,
            phase: Phase::Running,
            started: Instant::now(),
            deadline: None,
            ending: None,
            has_exited: false,
        }
    }

    pub(super) fn set_deadline(&mut self, deadline: Duration) {
        self.deadline = Some(deadline);
    }

    pub(super) fn has_exited(&self) -> bool {
        self.has_exited
    }

    /// Takes the answer of a `try_wait` on the child.
    pub(super) fn record_status(&mut self, status: io::Result<Option<ExitStatus>>) {
        let ending = match status {
            Ok(None) => return,
            Ok(Some(status)) => Ending::from_status(status),
            Err(_) => Ending::UNKNOWN,
        };
        self.has_exited = true;
        // A child that has missed its deadline has timed out, however it exits afterwards.
        if self.ending.is_none() {
            self.ending = Some(ending);
        }
    }

    /// Sends SIGTERM and starts the grace, unless that has been done.
    pub(super) fn terminate(&mut self) {
        if let Phase::Running = self.phase {
            // A child that has exited by itself may have left a daemon on purpose, as sccache does.
            if !self.has_exited {
                self.group.include_descendants();
            }
            self.group.terminate();
            let now = Instant::now();
            self.phase = Phase::Terminating {
                kill_at: now + GRACE,
                poll_at: now,
            };
        }
    }

    /// Sends the signals that are due, and says what to do next.
    pub(super) fn advance(&mut self, open_pipes: usize) -> Next {
        loop {
            let now = Instant::now();
            match self.phase {
                Phase::Running if self.has_exited => self.terminate(),
                Phase::Running => {
                    let Some(deadline) = self.deadline else {
                        return Next::Wait(None);
                    };
                    if self.started.elapsed() < deadline {
                        return Next::Wait(self.started.checked_add(deadline));
                    }
                    self.ending = Some(Ending::TimedOut(deadline));
                    self.terminate();
                }
                Phase::Terminating { kill_at, poll_at } => {
                    if now >= kill_at {
                        self.kill();
                    } else if !self.has_exited {
                        return Next::Wait(Some(kill_at));
                    } else if now < poll_at {
                        return Next::Wait(Some(poll_at));
                    } else if self.group.is_alive() {
                        let poll_at = Instant::now() + GROUP_POLL_INTERVAL;
                        self.phase = Phase::Terminating { kill_at, poll_at };
                    } else {
                        self.kill();
                    }
                }
                Phase::Draining { until } => {
                    let is_drained = self.has_exited && open_pipes == 0;
                    if is_drained || now >= until {
                        return Next::Close;
                    }
                    return Next::Wait(Some(until));
                }
            }
        }
    }

    fn kill(&mut self) {
        // A launcher that ignores SIGTERM may have started new workers during the grace.
        if !self.has_exited {
            self.group.include_descendants();
        }
        self.group.kill();
        self.phase = Phase::Draining {
            until: Instant::now() + DRAIN_LIMIT,
        };
    }

    /// Releases the group, and returns how the child ended.
    pub(super) fn into_ending(self) -> Ending {
        // A child that hangs inside a driver outlives even SIGKILL, and has no status yet.
        self.ending.unwrap_or(Ending::Signal(libc::SIGKILL))
    }
}
