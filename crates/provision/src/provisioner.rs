//! Plans the steps, then runs them in order. A dry run and a real one use the same plan.

use std::time::Instant;

use torchup_base::{Layer, Log, Result, redact, text};

use crate::job::Job;
use crate::steps::{self, Need, Step, preflight};
use crate::venv::Turn;
use crate::{Event, Report, Request, Status, StepReport};

/// Holds the venv's lock from its first change until it is dropped.
pub struct Provisioner<'a> {
    job: Job<'a>,
    lock: Option<Turn>,
    /// A second look after failed checks reports only what it changes.
    reports_changes_only: bool,
}

struct Planned<'a> {
    step: Box<dyn Step + 'a>,
    need: Need,
    seconds: f64,
}

impl<'a> Provisioner<'a> {
    pub fn new(request: Request<'a>, log: &'a Log, events: &'a dyn Fn(Event)) -> Self {
        Self {
            job: Job::new(request, log, events),
            lock: None,
            reports_changes_only: false,
        }
    }

    /// What has been done so far, also after a failure.
    pub fn report(&self) -> Report {
        Report {
            torch: self.job.torch(),
            ..self.job.report.borrow().clone()
        }
    }

    pub fn bring_up(&mut self) -> Result<()> {
        let started = Instant::now();
        let outcome = self.prepare();
        let (summary, plan) = outcome.inspect_err(|error| {
            self.finish(
                "preflight",
                Status::Failed,
                &error.message,
                None,
                started.elapsed().as_secs_f64(),
            );
        })?;
        self.finish(
            "preflight",
            Status::Unchanged,
            &summary.text,
            None,
            summary.seconds,
        );
        self.job
            .target
            .warnings
            .iter()
            .chain(&summary.warnings)
            .for_each(|warning| self.job.warn(warning));
        let outcome = self.carry_out(plan);
        if !self.job.request.dry_run {
            self.job.store_stamps();
        }
        outcome
    }

    /// After checks have failed with the words `failures`: hashes every file and mends what that finds.
    /// True if anything changed, so that the checks are worth running again.
    pub fn look_deeper(&mut self, failures: String) -> Result<bool> {
        let changes = |job: &Job| {
            job.report
                .borrow()
                .steps
                .iter()
                .filter(|step| step.status == Status::Changed)
                .count()
        };
        let before = changes(&self.job);
        self.job.request.deep = true;
        self.job.failed_checks = Some(failures);
        self.reports_changes_only = true;
        self.bring_up()?;
        Ok(changes(&self.job) > before)
    }

    /// Plans and passes preflight. A refusal leaves the venv's folder untouched.
    fn prepare(&mut self) -> Result<(preflight::Summary, Vec<Planned<'a>>)> {
        let (venv, dry_run) = (self.job.venv(), self.job.request.dry_run);
        if !self.job.request.host_is_remote {
            venv.refuse_foreign_folder()?;
        }
        if !dry_run && self.lock.is_none() && Turn::exists(venv) {
            self.lock = Some(Turn::acquire(venv, self.job.events)?);
        }
        self.job.read_stamps();
        loop {
            let plan = self.plan();
            let work: Vec<_> = plan
                .iter()
                .filter(|planned| planned.need.is_work())
                .map(|planned| &*planned.step)
                .collect();
            let summary = preflight::check(&self.job, &work)?;
            if dry_run || self.lock.is_some() || work.is_empty() {
                return Ok((summary, plan));
            }
            // Another run may have begun since the plan was made, so it is made again under the lock.
            self.lock = Some(Turn::acquire(venv, self.job.events)?);
        }
    }

    fn plan(&mut self) -> Vec<Planned<'a>> {
        self.job.read_records();
        let inspect = |step: Box<dyn Step + 'a>, job: &mut Job| {
            let started = Instant::now();
            Planned {
                need: step.inspect(job),
                step,
                seconds: started.elapsed().as_secs_f64(),
            }
        };
        let mut plan: Vec<_> = steps::after_uv(self.job.profile())
            .into_iter()
            .map(|step| inspect(step, &mut self.job))
            .collect();
        let is_needed = plan
            .iter()
            .any(|planned| planned.need.is_work() && planned.step.uses_uv());
        plan.insert(
            0,
            inspect(Box::new(steps::GetUv { is_needed }), &mut self.job),
        );
        self.job.was_in_use = !self.job.venv().site_minors().is_empty();
        self.job.found_at_start = self
            .job
            .site()
            .dists
            .iter()
            .map(|dist| dist.name.clone())
            .collect();
        plan
    }

    fn carry_out(&mut self, plan: Vec<Planned>) -> Result<()> {
        let mut is_stale = false;
        for Planned {
            step,
            need,
            seconds,
        } in plan
        {
            let started = Instant::now();
            let id = step.id();
            let need = if is_stale {
                step.inspect(&mut self.job)
            } else {
                need
            };
            let elapsed = || seconds + started.elapsed().as_secs_f64();
            match need {
                Need::Absent => {}
                Need::Met(reason) => self.finish(&id, Status::Unchanged, &reason, None, elapsed()),
                Need::Skipped(reason) => {
                    self.finish(&id, Status::Skipped, &reason, None, elapsed())
                }
                Need::Work(reason) if self.job.request.dry_run => {
                    self.finish(&id, Status::Planned, &reason, None, elapsed())
                }
                Need::Work(reason) => {
                    (self.job.events)(Event::Started {
                        id: &id,
                        reason: &redact(&reason),
                    });
                    is_stale = true;
                    match self.apply(&*step) {
                        Ok(result) => {
                            self.finish(&id, Status::Changed, &reason, Some(result), elapsed())
                        }
                        Err(error) => {
                            self.finish(&id, Status::Failed, &error.message, None, elapsed());
                            return Err(error
                                .in_layer(Layer::Libraries)
                                .with_log(self.job.log.path()));
                        }
                    }
                }
            }
            step.report_findings(&self.job);
        }
        Ok(())
    }

    /// A tool's word that it succeeded is not taken: the disk must say so too.
    fn apply(&mut self, step: &dyn Step) -> Result<String> {
        step.report_findings(&self.job);
        let result = step.apply(&mut self.job)?;
        match step.inspect(&mut self.job) {
            Need::Work(reason) => Err(steps::had_no_effect(&reason)),
            _ => Ok(result),
        }
    }

    fn finish(&self, id: &str, status: Status, reason: &str, result: Option<String>, seconds: f64) {
        if self.reports_changes_only && matches!(status, Status::Unchanged | Status::Skipped) {
            return;
        }
        let result = result.as_deref().map(redact);
        let is_repair = self.job.was_in_use && !matches!(id, "files" | "freeze" | "receipt");
        let step = StepReport {
            id: id.into(),
            status,
            reason: redact(reason),
            result,
            seconds: text::rounded_seconds(seconds),
            is_repair,
        };
        (self.job.events)(Event::Finished(&step));
        self.job.report.borrow_mut().steps.push(step);
    }
}
