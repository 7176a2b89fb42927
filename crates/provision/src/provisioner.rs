//! One `up`: look at the venv, plan, pass preflight, and carry the plan out.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use pep508_rs::PackageName;
use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::{Log, Result, files};
use torchup_venv::Damage;
use torchup_venv::audit::{Stamps, Unpacked};
use torchup_venv::site::Site;

use crate::events::{Event, StepReporter};
use crate::plan::PlannedAction;
use crate::preflight::{self, PreflightSummary};
use crate::request::Request;
use crate::run::{PlannedState, Run, Timings};
use crate::runner::ToolRunner;
use crate::saved::SavedFiles;
use crate::spec::Spec;
use crate::state::{PythonChoice, RunNotes, State, UvSearch};
use crate::step::{StepId, StepReport, StepStatus};
use crate::torch_report::TorchReport;
use crate::uv::UvProgram;
use crate::venv_lock::VenvLock;

/// What `up` has planned and done.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Report {
    pub torch: Option<TorchReport>,
    /// The actions that the first look at the venv called for. A real run plans again after each.
    pub plan: Vec<PlannedAction>,
    pub steps: Vec<StepReport>,
    pub damage: Vec<Damage>,
    /// The folder that holds the files which this run replaced or moved aside.
    pub saved: Option<PathBuf>,
    pub warnings: Vec<String>,
}

/// It holds the venv's lock from its first change until it is dropped.
pub struct Provisioner<'a> {
    spec: Spec,
    dry_run: bool,
    log: &'a Log,
    reporter: StepReporter<'a>,
    saved: SavedFiles,
    venv_lock: Option<VenvLock>,
    /// What the last pass has learned, for a second one after failed checks.
    notes: RunNotes,
    first_plan: Option<Vec<PlannedAction>>,
    torch: Option<TorchReport>,
}

/// A look at the venv, with what preflight has said of its plan.
struct Prepared {
    current: PlannedState,
    timings: Timings,
    preflight: Result<PreflightSummary>,
    preflight_started: Instant,
}

impl<'a> Provisioner<'a> {
    pub fn new(request: Request, log: &'a Log, events: &'a dyn Fn(Event)) -> Result<Self> {
        let spec = Spec::new(&request)?;
        Ok(Self {
            dry_run: request.dry_run,
            log,
            reporter: StepReporter::new(events),
            saved: SavedFiles::new(request.venv),
            venv_lock: None,
            notes: RunNotes {
                is_deep: request.deep,
                ..RunNotes::default()
            },
            first_plan: None,
            torch: spec.expected_torch(&Site::default()),
            spec,
        })
    }

    /// Returns what has been done so far. It is also complete after a failure.
    pub fn report(&self) -> Report {
        Report {
            torch: self.torch.clone(),
            plan: self.first_plan.clone().unwrap_or_default(),
            steps: self.reporter.steps.borrow().clone(),
            damage: self.reporter.damage.borrow().clone(),
            saved: self.saved.folder(),
            warnings: self.reporter.warnings.borrow().clone(),
        }
    }

    /// Brings the venv to the spec. A dry run only reports the plan.
    pub fn bring_up(&mut self) -> Result<()> {
        let started = Instant::now();
        let prepared = match self.prepare() {
            Ok(prepared) => prepared,
            Err(error) => {
                let run = self.run(Timings::default(), false);
                run.fail(&StepId::Preflight, &error, started);
                return Err(error);
            }
        };
        let mut current = prepared.current;
        self.first_plan
            .get_or_insert_with(|| current.plan.to_list());

        let was_in_use = !current.state.snapshot.layout.site_minors.is_empty();
        let run = self.run(prepared.timings, was_in_use);
        let outcome = match prepared.preflight {
            Ok(summary) => {
                let started = prepared.preflight_started;
                run.finish(
                    &StepId::Preflight,
                    StepStatus::Unchanged,
                    &summary.text,
                    None,
                    started,
                );
                for warning in self.spec.warnings.iter().chain(&summary.warnings) {
                    self.reporter.warn(warning);
                }
                let outcome = run.carry_out(&mut current);
                if !self.dry_run {
                    self.store_stamps(&current.state.snapshot.audit.stamps);
                }
                outcome
            }
            Err(error) => {
                run.fail(&StepId::Preflight, &error, started);
                Err(error)
            }
        };
        self.torch = self.spec.expected_torch(&current.state.snapshot.site);
        self.notes = current.state.notes;
        outcome
    }

    /// Hashes every file after checks have failed, and mends what that finds. `suspects` are the
    /// packages that those checks point at.
    ///
    /// Returns true if anything changed, so that the checks are worth running again.
    pub fn look_deeper(&mut self, suspects: BTreeSet<PackageName>) -> Result<bool> {
        let steps_before = self.reporter.steps.borrow().len();
        self.notes.is_deep = true;
        self.notes.suspects = Some(suspects);
        self.bring_up()?;
        let steps = self.reporter.steps.borrow();
        Ok(steps[steps_before..]
            .iter()
            .any(|step| step.status == StepStatus::Changed))
    }

    fn run(&self, timings: Timings, was_in_use: bool) -> Run<'_> {
        Run {
            spec: &self.spec,
            runner: ToolRunner::new(&self.spec, self.log, &self.reporter),
            saved: &self.saved,
            dry_run: self.dry_run,
            reports_changes_only: self.notes.suspects.is_some(),
            was_in_use,
            timings,
        }
    }

    /// Plans, and takes the venv's lock if there is work. A refusal leaves the folder untouched,
    /// so the lock's file is made only after preflight has passed.
    fn prepare(&mut self) -> Result<Prepared> {
        let venv = &self.spec.venv;
        if !self.spec.is_remote {
            venv.refuse_foreign_folder()?;
        }
        if !self.dry_run && self.venv_lock.is_none() && venv.lock_file().is_file() {
            self.venv_lock = Some(VenvLock::acquire(venv, &self.reporter)?);
        }
        // A deep run trusts nothing that was hashed before it.
        let known = if self.notes.is_deep {
            Stamps::default()
        } else {
            Stamps::read(venv, &self.spec.settings)
        };
        let first = self.look_and_check(&known, self.notes.clone());
        let will_change = !self.dry_run && first.preflight.is_ok() && first.current.plan.has_work();
        if !will_change || self.venv_lock.is_some() {
            return Ok(first);
        }

        // Another run may have begun since the plan was made, so it is made again under the lock.
        self.venv_lock = Some(VenvLock::acquire(venv, &self.reporter)?);
        let State {
            snapshot, notes, ..
        } = first.current.state;
        let mut second = self.look_and_check(&snapshot.audit.stamps, notes);
        second.timings.audit += first.timings.audit;
        Ok(second)
    }

    fn look_and_check(&self, known: &Stamps, notes: RunNotes) -> Prepared {
        let spec = &self.spec;
        let mut timings = Timings::default();
        let mut state = if spec.is_remote {
            State::remote(spec, notes)
        } else {
            let started = Instant::now();
            let python_choice = PythonChoice::read(spec, &notes, None);
            timings.python = started.elapsed();
            let state = State::read(spec, python_choice, known, &Unpacked::default(), notes);
            timings.audit = started.elapsed() - timings.python;
            state
        };
        let snapshot = &state.snapshot;
        state.notes.found_at_start = snapshot
            .site
            .dists
            .iter()
            .map(|dist| dist.name.clone())
            .collect();
        state.notes.overrides = match snapshot.receipt() {
            Some(receipt) => receipt.overrides.clone(),
            None => BTreeSet::new(),
        };

        let mut current = PlannedState::new(spec, state);
        let has_uv = matches!(current.state.notes.uv, UvSearch::Found(_));
        if current.plan.needs_uv() && !has_uv && !spec.is_remote {
            let started = Instant::now();
            let mut state = current.state;
            state.notes.uv = match UvProgram::find(&spec.settings) {
                Some(program) => UvSearch::Found(program),
                None => UvSearch::Missing,
            };
            timings.uv = started.elapsed();
            current = PlannedState::new(spec, state);
        }

        let preflight_started = Instant::now();
        Prepared {
            preflight: preflight::check(spec, &current.state, &current.plan),
            preflight_started,
            current,
            timings,
        }
    }

    /// Keeps what the audit has learned, so that the next run need not hash those files again.
    fn store_stamps(&self, stamps: &Stamps) {
        let file = Stamps::file(&self.spec.venv, &self.spec.settings);
        let bytes = stamps.to_bytes();
        // A missing file stands for no stamps.
        if fs::read(&file).unwrap_or_default() != bytes {
            // Failing to write them costs the next run some time, and nothing else.
            let _ = files::write_atomically(&file, &bytes);
        }
    }
}
