//! What the monitor knows about one rank so far.

use std::time::Instant;

use crate::distributed::protocol::{Failure, Message};
use crate::rank_report::RankReport;

#[derive(Default)]
pub(super) struct RankState {
    pub(super) report: RankReport,
    /// When the rank last said anything. This is `None` until it has joined.
    pub(super) last_heard: Option<Instant>,
    pub(super) steps_begun: usize,
    current_step: Option<String>,
    /// Since when a signal has kept its probe stopped.
    pub(super) stopped_since: Option<Instant>,
    pub(super) is_done: bool,
    pub(super) failure: Option<Failure>,
}

impl RankState {
    pub(super) fn new(rank: usize) -> Self {
        let mut state = Self::default();
        state.report.rank = rank;
        state
    }

    pub(super) fn record_message(&mut self, message: Message) {
        self.last_heard = Some(Instant::now());
        match message {
            Message::Hello { host, facts } => {
                self.report.host = host;
                self.report.facts.extend(facts);
            }
            Message::Step { name, facts } => {
                self.steps_begun += 1;
                self.current_step = Some(name);
                self.report.facts.extend(facts);
            }
            Message::Done { facts } => {
                self.is_done = true;
                self.report.facts.extend(facts);
            }
            Message::Heartbeat { is_stopped: true } => {
                self.stopped_since.get_or_insert_with(Instant::now);
            }
            Message::Heartbeat { is_stopped: false } => self.stopped_since = None,
            Message::Failed(failure) => {
                self.report.output = failure.output.clone();
                self.failure = Some(failure);
            }
        }
    }

    pub(super) fn record_disconnection(&mut self) {
        self.last_heard = Some(Instant::now());
        if self.is_running() {
            self.failure = Some(Failure {
                why: "its torchup was killed, or its node is gone".into(),
                is_death: true,
                output: String::new(),
            });
        }
    }

    /// Says whether the rank has neither finished nor failed. It need not have joined.
    pub(super) fn is_running(&self) -> bool {
        !self.is_done && self.failure.is_none()
    }

    /// Says where the rank is, as in "in all-reduce".
    pub(super) fn position(&self) -> String {
        match &self.current_step {
            Some(step) => format!("in {step}"),
            None => "while importing torch".into(),
        }
    }
}
