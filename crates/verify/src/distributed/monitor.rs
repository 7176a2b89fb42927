//! Follows all ranks of a job until they have finished, or until some are to blame.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use torchup_base::Settings;

use crate::distributed::blame::{Phase, find_culprits};
use crate::distributed::protocol::{Message, RankEvent};
use crate::distributed::rank_state::RankState;
use crate::options::timeout_override;
use crate::rank_report::{Facts, RankReport};

/// Hundreds of ranks import torch slowly from one file system.
const START_DEADLINE: Duration = Duration::from_secs(300);
const STEP_DEADLINE: Duration = Duration::from_secs(60);
/// After one rank's error, the rank that caused it gets this long to be heard of.
const GRACE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// While no rank says anything, the deadlines are looked at this often.
const DEADLINE_RESOLUTION: Duration = Duration::from_millis(100);

/// How long a job may go without any rank making progress.
#[derive(Clone, Copy)]
pub(crate) struct Deadlines {
    /// This holds while the ranks start, import torch and find each other.
    pub(crate) start: Duration,
    /// This holds for each step after that.
    pub(crate) step: Duration,
}

impl Deadlines {
    pub(super) fn from_settings(settings: &Settings) -> Self {
        let chosen = timeout_override(settings);
        Self {
            start: chosen.unwrap_or(START_DEADLINE),
            step: chosen.unwrap_or(STEP_DEADLINE),
        }
    }
}

/// Returns a report for each rank. If the job has failed, the ranks that are to blame have a
/// `fault`. `on_step` is given all that rank 0 has measured, each time that it makes progress.
pub(super) async fn monitor_ranks(
    mut events: UnboundedReceiver<RankEvent>,
    world_size: usize,
    deadlines: Deadlines,
    on_step: &mut dyn FnMut(&Facts),
) -> Vec<RankReport> {
    let mut monitor = Monitor {
        ranks: (0..world_size).map(RankState::new).collect(),
        deadlines,
        last_progress: Instant::now(),
        first_failure: None,
    };
    while !monitor.ranks.iter().all(|rank| rank.is_done) {
        let culprits = find_culprits(&monitor.ranks, monitor.phase());
        if !culprits.is_empty() {
            for culprit in culprits {
                monitor.ranks[culprit.rank].report.fault = Some(culprit.fault);
            }
            break;
        }
        tokio::select! {
            Some(event) = events.recv() => monitor.record(event, on_step),
            () = sleep(DEADLINE_RESOLUTION) => {}
        }
    }
    monitor.ranks.into_iter().map(|rank| rank.report).collect()
}

struct Monitor {
    ranks: Vec<RankState>,
    deadlines: Deadlines,
    last_progress: Instant,
    first_failure: Option<Instant>,
}

impl Monitor {
    fn record(&mut self, event: RankEvent, on_step: &mut dyn FnMut(&Facts)) {
        match event {
            RankEvent::Message(rank, message) => {
                let is_progress =
                    !matches!(message, Message::Heartbeat { .. } | Message::Failed(_));
                self.ranks[rank].record_message(message);
                if is_progress {
                    self.last_progress = Instant::now();
                    if rank == 0 {
                        on_step(&self.ranks[0].report.facts);
                    }
                }
            }
            RankEvent::Disconnected(rank) => self.ranks[rank].record_disconnection(),
        }
        if self.ranks.iter().any(|rank| rank.failure.is_some()) {
            self.first_failure.get_or_insert_with(Instant::now);
        }
    }

    fn phase(&self) -> Phase {
        // The first step makes the communicator, and is the last part of the slow start.
        let deadline = if self.ranks.iter().all(|rank| rank.steps_begun > 1) {
            self.deadlines.step
        } else {
            self.deadlines.start
        };
        if self.last_progress.elapsed() > deadline {
            return Phase::Overdue(deadline);
        }
        match self.first_failure {
            // A lone rank's error cannot be the echo of another's.
            Some(time) if self.ranks.len() == 1 || time.elapsed() > GRACE_AFTER_ERROR => {
                Phase::Failed
            }
            _ => Phase::Waiting,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{self, UnboundedSender};
    use torchup_base::process::block_on;

    use super::*;
    use crate::distributed::protocol::Failure;

    async fn send_heartbeats(sender: UnboundedSender<RankEvent>, ranks: usize) {
        loop {
            for rank in 0..ranks {
                let heartbeat = Message::Heartbeat { is_stopped: false };
                let _ = sender.send(RankEvent::Message(rank, heartbeat));
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Monitors three ranks. Those that have an entry in `steps` are alive, and have begun that
    /// many steps before `last_events`.
    fn faults(steps: &[usize], last_events: Vec<RankEvent>) -> Vec<String> {
        let (sender, events) = mpsc::unbounded_channel();
        for (rank, &count) in steps.iter().enumerate() {
            for _ in 0..count {
                let step = Message::Step {
                    name: "x".into(),
                    facts: Facts::new(),
                };
                sender.send(RankEvent::Message(rank, step)).unwrap();
            }
        }
        for event in last_events {
            sender.send(event).unwrap();
        }
        let deadlines = Deadlines {
            start: Duration::from_secs(3),
            step: Duration::from_secs(3),
        };
        let reports = block_on(async {
            tokio::spawn(send_heartbeats(sender, steps.len()));
            monitor_ranks(events, 3, deadlines, &mut |_| {}).await
        });
        let mut faults = Vec::new();
        for report in reports.unwrap() {
            if let Some(fault) = report.fault {
                faults.push(format!("{} {fault}", report.rank));
            }
        }
        faults
    }

    fn exception(rank: usize, why: &str) -> RankEvent {
        let failure = Failure {
            why: why.into(),
            is_death: false,
            output: String::new(),
        };
        RankEvent::Message(rank, Message::Failed(failure))
    }

    #[test]
    fn the_rank_that_the_others_wait_for_is_to_blame() {
        assert_eq!(
            faults(&[5, 4, 5], Vec::new()),
            ["1 hung in x for 3 s, while the others wait"]
        );
        assert_eq!(faults(&[1, 1], Vec::new()), ["2 did not join in 3 s"]);
    }

    #[test]
    fn an_echo_is_not_blamed() {
        let events = vec![exception(0, "closed by peer"), exception(2, "ECC")];
        assert_eq!(faults(&[3; 3], events), ["2 failed in x: ECC"]);

        let events = vec![exception(0, "closed by peer"), RankEvent::Disconnected(1)];
        assert_eq!(
            faults(&[3; 3], events),
            ["1 died in x: its torchup was killed, or its node is gone"]
        );
    }
}
