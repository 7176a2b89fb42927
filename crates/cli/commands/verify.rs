//! `torchup verify`, and the verification that ends `up`.

use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, Log, Result, dirs};
use torchup_host::{Host, Image, Rank};
use torchup_profile::Device;
use torchup_provision::{Receipt, Venv};
use torchup_verify::{Check, CheckId, Notebook, Options, Status, VerifyTarget};

use crate::args::Verify;
use crate::container::{self, Wish};
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

pub(crate) fn verify(args: Verify, ui: &Ui) -> Result<Outcome> {
    let rank =
        Rank::from_settings(torchup_base::Settings::of_process()).filter(|_| args.distributed);
    // The other checks would have every rank time all of its node's GPUs at once.
    if rank.is_some()
        && (args.native || args.burn.is_some() || args.only.iter().any(|id| id != "distributed"))
    {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            "under a launcher, --distributed runs alone",
            "leave out --only, --native and --burn",
        ));
    }
    if rank.as_ref().is_some_and(|rank| rank.rank > 0) {
        ui.fall_silent();
    }
    let outcome = verify_as(args, rank, ui);
    // What kept a rank from joining only it can say.
    if outcome.is_err() {
        ui.speak_again();
    }
    outcome
}

fn verify_as(args: Verify, rank: Option<Rank>, ui: &Ui) -> Result<Outcome> {
    let (venv, named) = (args.place.venv()?, args.place.named_profile()?);
    let is_helper = rank.as_ref().is_some_and(|rank| rank.rank > 0);
    let only = args
        .only
        .into_iter()
        .chain(args.distributed.then(|| "distributed".into()))
        .map(|id| CheckId::from(id.as_str()))
        .collect();
    let options = Options {
        only,
        rank,
        ranks: args.ranks,
        native: args.native,
        burn_seconds: args.burn,
        train: args.train.into(),
        ..Options::from_settings(torchup_base::Settings::of_process())?
    };
    // Before detection, which can take seconds.
    if Image::current(torchup_base::Settings::of_process()).is_none() {
        ui.status_line(&format!(
            "Verifying {}",
            args.python.as_deref().unwrap_or(venv.path()).display()
        ));
    }
    let host = torchup_profile::tracks::detect(torchup_base::Settings::of_process());
    let receipt = Receipt::read(&venv).filter(|_| args.python.is_none());
    let has_profile = args.python.is_none() || named.is_some();
    let selection = (has_profile || args.place.container.is_some())
        .then(|| Selection::new(named, receipt.clone(), &host, ui))
        .transpose()?;
    if let Some(selection) = &selection
        && let Some(wish) =
            Wish::elsewhere(&args.place, &selection.profile, receipt.as_ref(), &venv)?
    {
        args.record.as_deref().map(Notebook::open).transpose()?;
        wish.enter(
            selection,
            &venv,
            &host,
            args.record.iter().cloned().collect(),
            false,
        )?;
    }
    container::warn_if_changed(receipt.as_ref(), &venv, ui);
    let selection = selection.filter(|_| has_profile);
    let python = args.python.as_deref().map(find_python).transpose()?;
    let wishes = selection
        .as_ref()
        .map(|selection| selection.profile.verify.clone())
        .unwrap_or_default();
    if let Some(torchup_profile::UnknownCheck { problem, fix }) =
        options.only.iter().find_map(|id| {
            wishes
                .validate_check_id(id.as_str(), &torchup_verify::builtin_check_ids())
                .err()
        })
    {
        return Err(Error::bad_input(ErrorKind::BadArguments, problem, fix));
    }
    // The native check needs no Python, and is most useful when that is broken.
    if python.is_none() && !(options.only == [CheckId::Native] && venv.path().is_dir()) {
        venv.require_usable()?;
    }
    let notebook = args
        .record
        .as_deref()
        .filter(|_| !is_helper)
        .map(Notebook::open)
        .transpose()?;
    let may_build = options.native
        || options.only.contains(&CheckId::Native)
        || wishes
            .checks
            .iter()
            .flatten()
            .chain(&wishes.require)
            .any(|id| id == "native");
    let mut subject = subject(
        &venv,
        selection.as_ref(),
        &host,
        Options {
            may_build,
            ..options
        },
    );
    if let Some(python) = python {
        let torch = selection
            .as_ref()
            .and_then(|selection| selection.profile.torch.as_ref());
        let torch_version = torch.and_then(|torch| torch.pinned_version(None));
        subject = VerifyTarget {
            python,
            repair_command: None,
            inherited: Vec::new(),
            torch_version,
            ..subject
        };
    }
    ui.headline(&match (&selection, subject.device) {
        (Some(selection), _) => selection.headline(&host),
        (None, Some(Device::Cpu)) => "This machine has no GPU, so the checks run on the CPU".into(),
        (None, _) => "This machine has a GPU, so the checks must run on it".into(),
    });

    if is_helper {
        let mut outcome = Outcome::default();
        outcome.is_negative = !torchup_verify::run_as_worker_rank(&subject)?;
        return Ok(outcome);
    }
    let log = Log::new(torchup_base::Settings::of_process(), "verify");
    let checks = run_checks(&subject, &log, ui)?;
    ui.verdict(&checks, log.path());
    let track = selection.as_ref().map(|selection| selection.profile.name());
    let mut outcome = with_checks(
        Outcome::default()
            .with("python", &subject.python)
            .with("track", track)
            .with(
                "container",
                Image::current(torchup_base::Settings::of_process()),
            ),
        &checks,
        &log,
    );
    outcome.error = notebook.and_then(|notebook| notebook.append(&subject, &checks).err());
    Ok(outcome)
}

pub(super) fn subject<'a>(
    venv: &Venv,
    selection: Option<&'a Selection>,
    host: &'a Host,
    options: Options,
) -> VerifyTarget<'a> {
    let inherited = Receipt::read(venv)
        .and_then(|receipt| receipt.inherited)
        .map(|inherited| inherited.folders);
    let pinned = |selection: &'a Selection| {
        selection
            .profile
            .torch
            .as_ref()?
            .pinned_version(selection.torch_build.as_ref())
    };
    VerifyTarget {
        torch_version: selection.and_then(pinned).filter(|_| inherited.is_none()),
        inherited: inherited.unwrap_or_default(),
        python: venv.python(),
        profile: selection.map(|selection| &selection.profile),
        skipped: selection.map_or(&[], |selection| &selection.skipped),
        device: selection.map_or(Some(Device::for_host(host)), |selection| {
            selection.device(host)
        }),
        host,
        settings: torchup_base::Settings::of_process(),
        options,
        repair_command: Some(venv.command("up")),
    }
}

pub(super) fn run_checks(subject: &VerifyTarget, log: &Log, ui: &Ui) -> Result<Vec<Check>> {
    ui.status_line("");
    ui.begin_activity("checks", "running");
    let checks = torchup_verify::run(subject, log, &|event| ui.verify_event(&event));
    ui.end_activity();
    checks
}

pub(super) fn with_checks(outcome: Outcome, checks: &[Check], log: &Log) -> Outcome {
    let mut outcome = outcome.with("checks", checks).with("log", log.path());
    outcome.is_negative = checks.iter().any(|check| check.status == Status::Fail);
    outcome
}

/// Links are not followed: a venv's Python is a link to the base one.
pub(super) fn find_python(given: &Path) -> Result<PathBuf> {
    let found = which::which(dirs::expand_home(given))
        .ok()
        .and_then(|path| std::path::absolute(path).ok());
    found.ok_or_else(|| {
        Error::bad_input(
            ErrorKind::BadArguments,
            format!("{} is not a program", given.display()),
            "give --python the path of an interpreter",
        )
    })
}
