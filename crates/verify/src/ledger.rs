//! Turns each task's end into a check, with one FAIL for one cause.

use serde_json::{Map, Value};
use torchup_base::{Layer, redact};

use crate::checks::{Definition, Task};
use crate::history::History;
use crate::judge::{self, Case};
use crate::judgement::Judgement;
use crate::probe::{Answer, Stage};
use crate::telemetry::Telemetry;
use crate::{Check, Event, Status, VerifyTarget};

pub(crate) struct Ended<'a> {
    pub(crate) task: Task<'a>,
    pub(crate) outcome: Outcome,
    pub(crate) seconds: f64,
    /// All that it printed.
    pub(crate) output: String,
}

pub(crate) enum Outcome {
    Measured(&'static Definition, Answer),
    Decided(Judgement),
}

pub(crate) struct Ledger<'a> {
    subject: &'a VerifyTarget<'a>,
    telemetry: &'a Telemetry,
    events: &'a dyn Fn(Event),
    history: History,
    checks: Vec<Check>,
    /// While `device` runs: the probes that found no device, and wait for its verdict.
    held_back: Option<Vec<Ended<'a>>>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(
        subject: &'a VerifyTarget,
        tasks: &[Task],
        telemetry: &'a Telemetry,
        events: &'a dyn Fn(Event),
    ) -> Self {
        let held_back = tasks
            .iter()
            .any(|task| task.id() == "device")
            .then(Vec::new);
        Self {
            subject,
            telemetry,
            events,
            history: History::read(subject.settings, &subject.python),
            checks: Vec::new(),
            held_back,
        }
    }

    pub(crate) fn enter(&mut self, mut ended: Ended<'a>) {
        if ended.task.id() == "device" {
            self.conclude(ended);
            return self
                .held_back
                .take()
                .into_iter()
                .flatten()
                .for_each(|held| self.enter(held));
        }
        if matches!(
            ended.outcome,
            Outcome::Measured(
                _,
                Answer::Error {
                    stage: Stage::Import | Stage::Device,
                    ..
                }
            )
        ) {
            if let Some(held_back) = &mut self.held_back {
                return held_back.push(ended);
            }
            if self
                .checks
                .iter()
                .any(|check| check.id == crate::CheckId::Device && check.status == Status::Fail)
            {
                ended.outcome =
                    Outcome::Decided(Judgement::skip("not run: the device check failed"));
            }
        }
        self.conclude(ended);
    }

    /// The checks in the order of a report.
    pub(crate) fn close(mut self) -> Vec<Check> {
        self.checks.sort_by(|a, b| a.id.cmp(&b.id));
        self.history.store(&self.checks);
        self.checks
    }

    fn conclude(
        &mut self,
        Ended {
            task,
            outcome,
            seconds,
            output,
        }: Ended,
    ) {
        let (verdict, mut metrics) = match outcome {
            Outcome::Decided(verdict) => (verdict, Map::new()),
            Outcome::Measured(check, answer) => {
                let case = Case {
                    subject: self.subject,
                    gpus: &self.telemetry.so_far(),
                };
                let verdict = judge::answer(check, &answer, &case);
                match answer {
                    Answer::Measured(Value::Object(metrics))
                    | Answer::OnlyWithoutSpaces(Value::Object(metrics)) => (verdict, metrics),
                    _ => (verdict, Map::new()),
                }
            }
        };
        metrics.extend(verdict.metrics);
        let own_layer = if let Task::BuiltIn(check) = task {
            check.layer
        } else {
            Layer::TrainingStep
        };
        let prefix = self.subject.python.ancestors().nth(2);
        let finding = (verdict.status == Status::Fail)
            .then(|| {
                torchup_failures::explain_output(
                    &format!("{output}\n{}", verdict.detail),
                    torchup_failures::FailureContext {
                        settings: torchup_base::Settings::of_process(),
                        host: Some(self.subject.host),
                        venv: prefix,
                    },
                )
            })
            .flatten();
        let is_repair = finding.is_none() && verdict.fix == Some(self.subject.repair_fix());
        let mut check = Check {
            fix_kind: if is_repair {
                crate::FixKind::Repair
            } else {
                crate::FixKind::Specific
            },
            id: task.id().into(),
            status: verdict.status,
            detail: redact(&verdict.detail),
            metrics,
            layer: finding
                .as_ref()
                .map(|finding| finding.layer)
                .or(verdict.layer)
                .unwrap_or(own_layer),
            fix: finding
                .as_ref()
                .map(|finding| finding.fix.clone())
                .or(verdict.fix),
            finding,
            seconds: torchup_base::text::rounded_seconds(seconds),
        };
        self.history.remark_if_slower(&mut check);
        (self.events)(Event::Judged(&check));
        self.checks.push(check);
    }
}
