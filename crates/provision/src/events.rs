//! What this crate tells its caller while it works.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use torchup_base::redact;
use torchup_venv::Damage;

use crate::generations::PackageChange;
use crate::step::{StepId, StepReport};

/// All text in an event is free of credentials.
pub enum Event<'a> {
    /// Another process is working on the venv.
    Waiting {
        holder: &'a str,
    },
    /// The files that a killed run was moving are all in place now.
    Recovered,
    Started {
        id: &'a StepId,
        reason: &'a str,
    },
    /// `done` runs from 0 to 1, where the end is known.
    Progress {
        text: &'a str,
        done: Option<f64>,
    },
    Finished(&'a StepReport),
    Damage(&'a [Damage]),
    Warning(&'a str),
    /// These packages have changed, or would in a dry run.
    Changes(&'a [PackageChange]),
    /// What is about to be replaced will be kept in this folder.
    Saved(&'a Path),
}

/// Sends events to the caller, and keeps those that belong in the final report.
pub(crate) struct StepReporter<'a> {
    events: &'a dyn Fn(Event),
    pub(crate) steps: RefCell<Vec<StepReport>>,
    pub(crate) damage: RefCell<Vec<Damage>>,
    pub(crate) warnings: RefCell<Vec<String>>,
}

impl<'a> StepReporter<'a> {
    pub(crate) fn new(events: &'a dyn Fn(Event)) -> Self {
        Self {
            events,
            steps: RefCell::default(),
            damage: RefCell::default(),
            warnings: RefCell::default(),
        }
    }

    pub(crate) fn send(&self, event: Event) {
        (self.events)(event);
    }

    pub(crate) fn progress(&self, text: &str, done: Option<f64>) {
        self.send(Event::Progress {
            text: &redact(text),
            done,
        });
    }

    pub(crate) fn finish_step(&self, step: StepReport) {
        self.send(Event::Finished(&step));
        self.steps.borrow_mut().push(step);
    }

    pub(crate) fn has_reported(&self, id: &StepId) -> bool {
        self.steps.borrow().iter().any(|step| step.id == *id)
    }

    /// Gives a warning, unless it has been given already.
    pub(crate) fn warn(&self, text: &str) {
        let text = redact(text);
        if !self.warnings.borrow().contains(&text) {
            self.send(Event::Warning(&text));
            self.warnings.borrow_mut().push(text);
        }
    }

    /// Reports the damage that has not been reported yet.
    pub(crate) fn report_damage(&self, found: &[Damage]) {
        let mut new = found.to_vec();
        {
            let reported = self.damage.borrow();
            let known: HashSet<_> = reported
                .iter()
                .map(|old| (&old.package, &old.path))
                .collect();
            new.retain(|damage| !known.contains(&(&damage.package, &damage.path)));
        }
        self.send(Event::Damage(&new));
        self.damage.borrow_mut().extend(new);
    }
}
