//! Carries a plan out: apply one action, read the disk again, plan again.

use std::time::{Duration, Instant};

use torchup_base::text::{rounded_seconds, some_of};
use torchup_base::{Error, Layer, Result, redact};
use torchup_venv::audit::{Arrivals, SharedStamps};

use crate::apply::{Applied, apply};
use crate::events::Event;
use crate::overlap::{Meanwhile, Overlap};
use crate::plan::{self, Action, Need, Plan, PlannedStep};
use crate::runner::ToolRunner;
use crate::sources::Sources;
use crate::spec::Spec;
use crate::state::{PythonChoice, RunNotes, State, UvSearch};
use crate::step::{StepId, StepReport, StepStatus, had_no_effect};
use crate::tools::Tools;
use crate::transaction::Transaction;

/// The result of an install that changed nothing. It is shown only if its step did nothing else.
const NOTHING_TO_INSTALL: &str = "checked the versions, and had nothing to install";

/// How long the first look at the venv took. The report shows it beside the steps that it served.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timings {
    pub(crate) uv: Duration,
    pub(crate) python: Duration,
    pub(crate) audit: Duration,
}

/// What stays the same while a plan is carried out.
pub(crate) struct Run<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) runner: ToolRunner<'a>,
    pub(crate) transaction: &'a Transaction<'a>,
    pub(crate) dry_run: bool,
    /// The second look after failed checks reports only the steps that it changes.
    pub(crate) reports_changes_only: bool,
    /// The venv had a site-packages when the run began.
    pub(crate) was_in_use: bool,
    pub(crate) timings: Timings,
    pub(crate) meanwhile: Option<Meanwhile<'a>>,
}

/// The latest look at the disk, and the plan that follows from it. They are replaced together.
pub(crate) struct PlannedState {
    pub(crate) state: State,
    pub(crate) plan: Plan,
}

impl PlannedState {
    pub(crate) fn new(spec: &Spec, state: State) -> Self {
        Self {
            plan: plan::plan(spec, &state),
            state,
        }
    }
}

impl Run<'_> {
    /// Takes the steps in order. After a failure, `current` is the last look that was taken.
    pub(crate) fn carry_out(&self, current: &mut PlannedState) -> Result<()> {
        let order = step_order(self.spec);
        assert!(
            current
                .plan
                .steps
                .iter()
                .all(|step| order.contains(&step.id)),
            "a planned step has no place in `step_order`, and would never run"
        );
        // Reading the settings of uv and pip takes time that a run with nothing to do is spared.
        let mut sources = None;
        for id in order {
            let Some(step) = current.plan.step(&id).cloned() else {
                continue;
            };
            let started = Instant::now();
            match step.need {
                Need::Met => self.finish(&id, StepStatus::Unchanged, &step.reason, None, started),
                Need::Skipped => self.finish(&id, StepStatus::Skipped, &step.reason, None, started),
                Need::Work(_) if self.dry_run => {
                    self.finish(&id, StepStatus::Planned, &step.reason, None, started);
                }
                Need::Work(_) => {
                    let sources = sources.get_or_insert_with(|| Sources::new(self.spec));
                    self.change(&step, sources, current, started)?;
                }
            }
            self.report_findings(&id, &current.plan);
        }
        Ok(())
    }

    /// Takes a step ahead of its turn. A failure is returned and not reported, as there is a way around it.
    pub(crate) fn try_step(&self, id: &StepId, current: &mut PlannedState) -> Result<()> {
        match current.plan.step(id).cloned() {
            Some(step) if !step.actions().is_empty() => {
                self.try_change(&step, &Sources::new(self.spec), current, Instant::now())
            }
            _ => Ok(()),
        }
    }

    /// Takes the first step by itself if that fetches uv, which settling the spec needs.
    pub(crate) fn fetch_uv(&self, current: &mut PlannedState) -> Result<()> {
        match current.plan.step(&StepId::Uv).cloned() {
            Some(step) if !step.actions().is_empty() => {
                self.change(&step, &Sources::new(self.spec), current, Instant::now())
            }
            _ => Ok(()),
        }
    }

    fn change(
        &self,
        step: &PlannedStep,
        sources: &Sources,
        current: &mut PlannedState,
        started: Instant,
    ) -> Result<()> {
        if let Err(error) = self.try_change(step, sources, current, started) {
            // The run starts again with what the error has shown, so the step has not failed.
            if self.spec.learn_from(&error).is_none() {
                self.fail(&step.id, &error, started);
            }
            return Err(error
                .in_layer(Layer::Libraries)
                .with_log(self.runner.log.path()));
        }
        Ok(())
    }

    /// Carries a step out, and reports it unless it fails.
    fn try_change(
        &self,
        step: &PlannedStep,
        sources: &Sources,
        current: &mut PlannedState,
        started: Instant,
    ) -> Result<()> {
        let id = &step.id;
        self.runner.reporter.send(Event::Started {
            id,
            reason: &redact(&step.reason),
        });
        self.report_findings(id, &current.plan);
        let result = self.apply_step(step, sources, current)?;
        if let Some(now) = current.plan.step(id)
            && now.need == Need::Skipped
        {
            self.finish(id, StepStatus::Skipped, &now.reason, None, started);
            return Ok(());
        }
        self.finish(
            id,
            StepStatus::Changed,
            &step.reason,
            Some(&result),
            started,
        );
        Ok(())
    }

    /// Applies actions until the step has none left, and says what they did.
    ///
    /// A tool's word that it has succeeded is not taken. If the new plan still holds an action
    /// that was applied, the step fails.
    fn apply_step(
        &self,
        step: &PlannedStep,
        sources: &Sources,
        current: &mut PlannedState,
    ) -> Result<String> {
        let scope = steps_to_settle(&step.id);
        let mut applied: Vec<Action> = Vec::new();
        let mut results = Vec::new();
        let mut next = Some(step.clone());
        while let Some(owner) = next {
            let action = &owner.actions()[0];
            if applied.iter().any(|earlier| action.repeats(earlier)) {
                return Err(had_no_effect(&still_wrong(&owner, action)));
            }
            let result = self.apply_action(action, sources, current)?;
            // Mending after an install is reported as damage, and is not part of the result.
            if let Some(result) = result
                && (owner.id != StepId::Files || step.id == StepId::Files)
            {
                results.push(result);
            }

            if matches!(
                action,
                Action::Install(_)
                    | Action::Remove { .. }
                    | Action::Return(_)
                    | Action::CarryOver(_)
            ) {
                // Packages have come and gone, so what was mended before may rightly need it again.
                applied.retain(|earlier| !is_mending(earlier));
            }
            applied.push(action.clone());
            if scope.contains(&StepId::Files) {
                self.runner.reporter.report_damage(&current.plan.damage);
            }
            next = scope
                .iter()
                .filter_map(|id| current.plan.step(id))
                .find(|step| !step.actions().is_empty())
                .cloned();
        }
        if results.is_empty() {
            return Ok("nothing could be mended".into());
        }
        if results.iter().any(|result| result != NOTHING_TO_INSTALL) {
            results.retain(|result| result != NOTHING_TO_INSTALL);
        }
        Ok(results.join("; "))
    }

    /// Applies one action and replaces `current` with a new look. Returns what the action did.
    fn apply_action(
        &self,
        action: &Action,
        sources: &Sources,
        current: &mut PlannedState,
    ) -> Result<Option<String>> {
        let spec = self.spec;
        let before = &current.state;
        let mut notes = before.notes.clone();
        let mut applied = self.apply_with_overlap(action, sources, current, &mut notes)?;
        if let Action::Build(build) = action {
            notes.built.insert(build.name.clone());
            if let Some(description) = notes.compiled_early.remove(&build.name) {
                applied = Applied::Done(description);
            }
        }
        // A deep run hashes even what has only just arrived.
        let mut arrivals = Arrivals::default();
        if !notes.is_deep && !action.only_writes_records() {
            arrivals = Arrivals::new(SharedStamps::read(&spec.settings));
        }
        notes.has_installed |= matches!(action, Action::Install(_) | Action::Return(_));
        notes.has_installed_project |= matches!(action, Action::InstallProject { .. });
        match &applied {
            Applied::FetchedUv { program, .. } => notes.uv = UvSearch::Found(program.clone()),
            Applied::Restored { beyond_repair, .. } => {
                notes.beyond_repair.extend(beyond_repair.iter().cloned());
            }
            Applied::Installed { span, .. } => {
                self.runner.reporter.progress("checking the files", None);
                if !notes.is_deep
                    && let Some((start, end)) = *span
                {
                    arrivals.set_unpacking_time(start, end);
                }
            }
            Applied::NoToolkit => notes.lacks_toolkit = true,
            Applied::DownloadedPython | Applied::Done(_) => {}
        }

        let mut after = if action.only_writes_records() {
            before.clone().with_new_records(spec)
        } else {
            let python_choice = PythonChoice::read(spec, &notes, before.snapshot.python.clone());
            State::read(
                spec,
                python_choice,
                &before.snapshot.audit.stamps,
                &arrivals,
                notes,
            )
        };
        let mut review = Ok(());
        let mut is_torch_new = false;
        if let Action::Install(install) = action {
            review = plan::check_install(spec, &after);
            is_torch_new = install.brings_torch || before.snapshot.site.torch.is_none();
            after.notes.has_new_torch |= is_torch_new && after.snapshot.site.torch.is_some();
            after.notes.overrides = plan::accepted_overrides(spec, &after);
        }
        *current = PlannedState::new(spec, after);
        review?;
        Ok(describe(applied, spec, &current.state, is_torch_new))
    }

    /// Applies an action. Beside the run's first compile, other work goes on.
    fn apply_with_overlap(
        &self,
        action: &Action,
        sources: &Sources,
        current: &PlannedState,
        notes: &mut RunNotes,
    ) -> Result<Applied> {
        let spec = self.spec;
        let state = &current.state;
        let uv = match &state.notes.uv {
            UvSearch::Found(program) => Some(program),
            UvSearch::NotDone | UvSearch::Missing => None,
        };
        let apply_with_jobs = |jobs| {
            let mut tools = Tools::new(sources, self.runner, uv);
            tools.jobs = jobs;
            apply(action, spec, &state.snapshot, &tools, self.transaction)
        };
        let mut extensions = Vec::new();
        if let Action::Build(first) = action
            && !first.cached
            && notes.packages_at_overlap.is_none()
        {
            extensions.extend(spec.extension(&first.name));
            for other in current.plan.builds() {
                if !other.cached && other.name != first.name && other.narrowed.is_none() {
                    extensions.extend(
                        spec.extension(&other.name)
                            .filter(|extension| !extension.editable),
                    );
                }
            }
        }
        if extensions.is_empty() {
            return apply_with_jobs(None);
        }

        let overlap = Overlap {
            spec,
            state,
            sources,
            uv,
            log: self.runner.log,
            meanwhile: self.meanwhile,
        };
        let (applied, side) = overlap.run(&extensions, self.runner.reporter, apply_with_jobs);
        for warning in &side.warnings {
            self.runner.reporter.warn(warning);
        }
        notes.compiled_early = side.compiled;
        let dists = state.snapshot.site.dists.iter();
        notes.packages_at_overlap = Some(
            dists
                .map(|dist| (dist.name.clone(), dist.installed_ms))
                .collect(),
        );
        applied
    }

    /// Reports the details behind a step's reason.
    fn report_findings(&self, id: &StepId, plan: &Plan) {
        if *id == StepId::Files {
            self.runner.reporter.report_damage(&plan.damage);
        }
        if let Some(step) = plan.step(id) {
            for warning in &step.warnings {
                self.runner.reporter.warn(warning);
            }
        }
    }

    /// Reports that a step has ended with this error.
    pub(crate) fn fail(&self, id: &StepId, error: &Error, started: Instant) {
        self.finish(id, StepStatus::Failed, &error.message, None, started);
    }

    /// Reports how a step has ended.
    pub(crate) fn finish(
        &self,
        id: &StepId,
        status: StepStatus,
        reason: &str,
        result: Option<&str>,
        started: Instant,
    ) {
        let is_repeated = self.reports_changes_only || self.runner.reporter.has_reported(id);
        if is_repeated && matches!(status, StepStatus::Unchanged | StepStatus::Skipped) {
            return;
        }
        let inspection = match id {
            StepId::Uv => self.timings.uv,
            StepId::Python => self.timings.python,
            StepId::Files => self.timings.audit,
            _ => Duration::ZERO,
        };
        // The reasons of these steps only repeat the damage lines, or the changes above them.
        let has_obvious_reason = matches!(id, StepId::Files | StepId::Freeze | StepId::Receipt);
        self.runner.reporter.finish_step(StepReport {
            id: id.clone(),
            status,
            reason: redact(reason),
            result: result.map(redact),
            seconds: rounded_seconds((inspection + started.elapsed()).as_secs_f64()),
            is_repair: self.was_in_use && self.spec.change.is_up() && !has_obvious_reason,
        });
    }
}

/// Lists every step that a plan for `spec` can have. A step can appear only in a later plan, as
/// `carry-over` does once a new Python has been downloaded.
fn step_order(spec: &Spec) -> Vec<StepId> {
    let mut order = vec![
        StepId::Uv,
        StepId::Python,
        StepId::Venv,
        StepId::Inherit,
        StepId::Files,
        StepId::Packages,
        StepId::CarryOver,
    ];
    for extension in &spec.profile.extensions {
        order.push(StepId::Extension(extension.name.to_string()));
    }
    order.extend([
        StepId::Toolkit,
        StepId::Project,
        StepId::Freeze,
        StepId::Receipt,
    ]);
    order
}

/// Returns the steps that must have nothing left to do before `id` counts as done.
///
/// uv links from a cache that may hold damage, removing a package can take another's files along,
/// and an extension reveals what it needs only once it is built.
fn steps_to_settle(id: &StepId) -> Vec<StepId> {
    match id {
        StepId::Packages => vec![StepId::Files, StepId::Packages],
        StepId::CarryOver => vec![id.clone(), StepId::Files, StepId::Packages],
        StepId::Extension(_) | StepId::Project => vec![StepId::Files, StepId::Packages, id.clone()],
        _ => vec![id.clone()],
    }
}

fn is_mending(action: &Action) -> bool {
    matches!(
        action,
        Action::Restore(_)
            | Action::MakeExecutable { .. }
            | Action::RemoveBytecode { .. }
            | Action::MoveAside { .. }
    )
}

fn still_wrong(step: &PlannedStep, action: &Action) -> String {
    match action {
        Action::Restore(restore) => {
            format!(
                "there is still damage in {}",
                some_of(restore.names(), 5, ", ")
            )
        }
        _ => step.reason.clone(),
    }
}

/// Says what an action did, from what the disk shows after it.
fn describe(applied: Applied, spec: &Spec, after: &State, is_torch_new: bool) -> Option<String> {
    match applied {
        Applied::Done(text) => Some(text),
        Applied::NoToolkit => None,
        Applied::FetchedUv { program, source } => {
            Some(format!("fetched uv {} from {source}", program.version))
        }
        Applied::DownloadedPython => {
            Some(format!("downloaded {}", after.snapshot.python.as_ref()?))
        }
        Applied::Restored { restored, .. } if restored.is_empty() => None,
        Applied::Restored { restored, .. } => {
            Some(format!("restored {}", some_of(restored, 4, ", ")))
        }
        Applied::Installed { packages, .. } => Some(match packages.len() {
            0 => NOTHING_TO_INSTALL.into(),
            1..=3 => format!("installed {}", packages.join(", ")),
            number => match spec.expected_torch(&after.snapshot.site) {
                Some(torch) if is_torch_new => format!("installed {number} packages, with {torch}"),
                _ => format!("installed {number} packages"),
            },
        }),
    }
}
