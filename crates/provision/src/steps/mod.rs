//! The steps, in order. Each says what it would do and why, and then does that.

mod carry;
mod extension;
mod inherit;
mod packages;
pub(crate) mod preflight;
mod python;
mod records;
mod repair;
mod uv;
mod venv;

use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::Profile;
pub(crate) use uv::GetUv;

use crate::job::Job;

/// What a step finds, with the reason.
pub(crate) enum Need {
    Met(String),
    Skipped(String),
    Work(String),
    /// A rare step with nothing to do, which is not worth a line.
    Absent,
}

impl Need {
    pub(crate) fn is_work(&self) -> bool {
        matches!(self, Self::Work(_))
    }
}

pub(crate) trait Step {
    fn id(&self) -> String;

    /// Looks at the disk. Writes nothing and uses no network.
    fn inspect(&self, job: &mut Job) -> Need;

    /// Does the work, and says what it did. It may be cut off at any point and run again.
    fn apply(&self, job: &mut Job) -> Result<String>;

    /// What the work would lack on this machine. Preflight reports these before anything is downloaded.
    fn obstacles(&self, _job: &Job) -> Vec<Error> {
        Vec::new()
    }

    fn uses_uv(&self) -> bool {
        true
    }

    /// Reports the details behind the reason.
    fn report_findings(&self, _job: &Job) {}
}

pub(crate) fn after_uv(profile: &Profile) -> Vec<Box<dyn Step + '_>> {
    let mut steps: Vec<Box<dyn Step>> = vec![
        Box::new(python::GetPython),
        Box::new(venv::MakeVenv),
        Box::new(inherit::Inherit),
        Box::new(repair::Repair),
        Box::new(packages::Packages),
        // Before the extensions, so that a failed build does not keep the user's packages from them.
        Box::new(carry::Carry),
    ];
    steps.extend(
        profile
            .extensions
            .iter()
            .map(|extension| Box::new(extension::BuildExtension(extension)) as Box<dyn Step>),
    );
    steps.extend([
        Box::new(records::Freeze) as Box<dyn Step>,
        Box::new(records::WriteReceipt),
    ]);
    steps
}

pub(crate) fn had_no_effect(reason: &str) -> Error {
    Error::new(
        ErrorKind::StepHadNoEffect,
        format!("the step ran without an error, yet {reason}"),
        "look for uv settings that redirect it (UV_* variables, uv.toml), and see the log",
    )
}
