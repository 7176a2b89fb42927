//! `torchup verify`, and the verification that ends `up`.

use std::path::{Path, PathBuf};

use torchup_host::{Error, Host, Log, Result, dirs};
use torchup_profile::Device;
use torchup_provision::{Receipt, Venv};
use torchup_verify::{Check, Status, Subject};

use crate::args::Verify;
use crate::outcome::Outcome;
use crate::selection::{Selection, command_for};
use crate::ui::Ui;

pub(crate) fn verify(args: Verify, ui: &Ui) -> Result<Outcome> {
    let (venv, named) = (args.place.venv()?, args.place.named_profile()?);
    let python = args.python.as_deref().map(find_python).transpose()?;
    if python.is_none() {
        venv.require_usable()?;
    }
    let host = torchup_host::detect();
    let selection = match (&python, named) {
        (Some(_), None) => None,
        (_, named) => Some(Selection::new(named, Receipt::read(&venv).filter(|_| python.is_none()), &host, ui)?),
    };
    let mut subject = subject(&venv, selection.as_ref(), &host);
    if let Some(python) = python {
        subject = Subject { python, repair_command: None, ..subject };
    }
    ui.headline(&match (&selection, subject.device) {
        (Some(selection), _) => selection.headline(&host),
        (None, Some(Device::Cpu)) => "This machine has no GPU, so the checks run on the CPU".into(),
        (None, _) => format!("Checking {} on the GPU", subject.python.display()),
    });
    let log = Log::new("verify");
    let checks = run_checks(&subject, &args.only, &log, ui)?;
    ui.verdict(&checks, log.path());
    let outcome = Outcome::default()
        .with("python", &subject.python)
        .with("track", selection.as_ref().map(|selection| selection.profile.name()));
    Ok(with_checks(outcome, &checks, &log))
}

pub(super) fn subject<'a>(venv: &Venv, selection: Option<&'a Selection>, host: &Host) -> Subject<'a> {
    let device = selection.map_or(Some(Device::of_host(host)), |selection| selection.device(host));
    Subject {
        python: venv.python(),
        profile: selection.map(|selection| &selection.profile),
        skipped: selection.map_or(&[], |selection| &selection.skipped),
        device,
        gpu_memory_mib: host
            .gpus
            .iter()
            .filter_map(|gpu| gpu.memory_mib)
            .min()
            .filter(|_| device == Some(Device::Cuda)),
        repair_command: Some(command_for("up", venv)),
    }
}

pub(super) fn run_checks(subject: &Subject, only: &[String], log: &Log, ui: &Ui) -> Result<Vec<Check>> {
    ui.status_line("");
    ui.begin_activity("checks", "running");
    let checks = torchup_verify::run(subject, only, log, &|check| ui.check(check));
    ui.end_activity();
    checks
}

pub(super) fn with_checks(outcome: Outcome, checks: &[Check], log: &Log) -> Outcome {
    let mut outcome = outcome.with("checks", checks).with("log", log.path());
    outcome.has_failed_checks = checks.iter().any(|check| check.status == Status::Fail);
    outcome
}

/// Links are not followed: a venv's Python is a link to the base one.
fn find_python(given: &Path) -> Result<PathBuf> {
    let found = which::which(dirs::expand_home(given)).ok().and_then(|path| std::path::absolute(path).ok());
    found.ok_or_else(|| {
        Error::bad_input(
            "bad-arguments",
            format!("{} is not a program", given.display()),
            "give --python the path of an interpreter",
        )
    })
}
