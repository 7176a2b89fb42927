//! `torchup verify`, and the verification that ends `up`.

use std::path::{Path, PathBuf};

use torchup_host::{Error, Host, Log, Result, dirs};
use torchup_profile::Device;
use torchup_provision::{Receipt, Venv};
use torchup_verify::{Check, Notebook, Options, Status, Subject};

use crate::args::Verify;
use crate::outcome::Outcome;
use crate::selection::{Selection, command_for};
use crate::ui::Ui;

pub(crate) fn verify(args: Verify, ui: &Ui) -> Result<Outcome> {
    let (venv, named) = (args.place.venv()?, args.place.named_profile()?);
    let python = args.python.as_deref().map(find_python).transpose()?;
    let options = Options {
        only: args.only,
        native: args.native,
        burn_seconds: args.burn,
        train: args.train.into(),
        ..Options::from_env()?
    };
    // Before detection, which can take seconds.
    ui.status_line(&format!("Verifying {}", python.as_deref().unwrap_or(venv.path()).display()));
    let host = torchup_host::detect();
    let selection = match (&python, named) {
        (Some(_), None) => None,
        (_, named) => Some(Selection::new(named, Receipt::read(&venv).filter(|_| python.is_none()), &host, ui)?),
    };
    let wishes = selection.as_ref().map(|selection| selection.profile.verify.clone()).unwrap_or_default();
    if let Some((problem, fix)) = options.only.iter().find_map(|id| wishes.objection_to(id)) {
        return Err(Error::bad_input("bad-arguments", problem, fix));
    }
    // The native check needs no Python, and is most useful when that is broken.
    if python.is_none() && !(options.only == ["native"] && venv.path().is_dir()) {
        venv.require_usable()?;
    }
    let notebook = args.record.as_deref().map(Notebook::open).transpose()?;
    let may_build = options.native
        || options.only.iter().chain(wishes.checks.iter().flatten()).chain(&wishes.require).any(|id| id == "native");
    let mut subject = subject(&venv, selection.as_ref(), &host, Options { may_build, ..options });
    if let Some(python) = python {
        subject = Subject { python, repair_command: None, ..subject };
    }
    ui.headline(&match (&selection, subject.device) {
        (Some(selection), _) => selection.headline(&host),
        (None, Some(Device::Cpu)) => "This machine has no GPU, so the checks run on the CPU".into(),
        (None, _) => "This machine has a GPU, so the checks must run on it".into(),
    });

    let log = Log::new("verify");
    let checks = run_checks(&subject, &log, ui)?;
    ui.verdict(&checks, log.path());
    let track = selection.as_ref().map(|selection| selection.profile.name());
    let mut outcome =
        with_checks(Outcome::default().with("python", &subject.python).with("track", track), &checks, &log);
    outcome.error = notebook.and_then(|notebook| notebook.append(&subject, &checks).err());
    Ok(outcome)
}

pub(super) fn subject<'a>(
    venv: &Venv,
    selection: Option<&'a Selection>,
    host: &'a Host,
    options: Options,
) -> Subject<'a> {
    Subject {
        python: venv.python(),
        profile: selection.map(|selection| &selection.profile),
        skipped: selection.map_or(&[], |selection| &selection.skipped),
        device: selection.map_or(Some(Device::of_host(host)), |selection| selection.device(host)),
        host,
        options,
        repair_command: Some(command_for("up", venv)),
    }
}

pub(super) fn run_checks(subject: &Subject, log: &Log, ui: &Ui) -> Result<Vec<Check>> {
    ui.status_line("");
    ui.begin_activity("checks", "running");
    let checks = torchup_verify::run(subject, log, &|event| ui.verify_event(&event));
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
