//! `torchup up`.

use std::path::{Path, PathBuf};

use torchup_host::text::{count, shell_word};
use torchup_host::{Error, Host, Image, Log, Result, dirs};
use torchup_profile::{Name, Profile};
use torchup_provision::{Event, Provisioner, Receipt, Report, Request, Status, Venv};
use torchup_verify::{Check, Options, Subject};

use super::verify;
use crate::args::Up;
use crate::container::{self, Wish};
use crate::outcome::Outcome;
use crate::selection::{Selection, command_for};
use crate::ui::Ui;

pub(crate) fn up(args: Up, ui: &Ui) -> Result<Outcome> {
    let (venv, named) = (args.place.venv()?, args.place.named_profile()?);
    let options = Options::from_env()?;
    let wheelhouse = args.wheelhouse.as_deref().map(existing_folder).transpose()?;
    let host = args.host.as_deref().map_or_else(|| Ok(torchup_host::detect()), Host::from_file)?;
    let receipt = Receipt::read(&venv).filter(|_| args.host.is_none());
    let (last_origin, last) =
        receipt.as_ref().map(|receipt| (receipt.origin.clone(), receipt.container.clone())).unzip();
    let mut selection = Selection::new(named, receipt, &host, ui)?;
    selection.torch_build = args.torch_build.or(selection.torch_build);
    selection.skipped = known_extensions(args.skip, &selection.profile)?;
    let (dry_run, offline) = (args.dry_run || args.host.is_some(), args.offline || dirs::env_flag("UV_OFFLINE"));

    // Another profile starts afresh, unless this is the container already.
    let last = last
        .flatten()
        .filter(|_| last_origin.as_ref() == Some(&selection.profile.origin) || Image::current().is_some());
    let wish = Wish::of(&args.place, &selection.profile, last.as_ref())?;
    let is_outside = |wish: &&Wish| args.host.is_some() || !wish.is_met(&args.place, &selection.profile, &venv);
    let outside = wish.as_ref().filter(is_outside);
    match outside {
        Some(_) if args.host.is_some() => torchup_launch::container::require_linux(&host)?,
        Some(wish) => {
            let container = wish.container(&selection, &venv, &host, wheelhouse.iter().cloned().collect())?;
            container::bring_up(&container, &selection, &venv, &host, dry_run, offline, ui)?;
        }
        None => {}
    }
    ui.headline(&selection.headline(&host));
    let record = wish.as_ref().map(|wish| wish.record(last.as_ref()));
    let last_image = last.as_ref().map(|last| &last.image);
    let first_step = record.as_ref().map(|now| container::step(&now.image, last_image, outside.is_some(), dry_run));
    first_step.iter().for_each(|step| ui.provision_event(&Event::Finished(step)));

    let request = Request {
        profile: &selection.profile,
        host: &host,
        // What an image holds cannot be seen from outside it.
        host_is_remote: args.host.is_some() || outside.is_some(),
        venv: &venv,
        torch_build: selection.torch_build.clone(),
        skip: selection.skipped.clone(),
        offline,
        wheelhouse,
        dry_run,
        deep: args.deep,
        container: record.clone(),
    };
    let log = Log::new("up");
    let events = |event: Event| ui.provision_event(&event);
    let mut provisioner = Provisioner::new(request, &log, &events);
    let mut checks = Vec::new();
    let mut result = provisioner.bring_up();
    if result.is_ok() && !dry_run && !args.no_verify {
        result = verify_and_mend(
            &verify::subject(&venv, Some(&selection), &host, options),
            &mut provisioner,
            &mut checks,
            &log,
            ui,
        );
    }

    let mut report = provisioner.report();
    report.steps.splice(..0, first_step);
    let outcome = Outcome::default()
        .with("track", selection.profile.name())
        .with("venv", venv.path())
        .with("dry_run", dry_run)
        .with("container", record.as_ref().map(|record| &record.image));
    let mut outcome = verify::with_checks(outcome.with_all(&report), &checks, &log);
    outcome.error = result.err();
    match &outcome.error {
        Some(_) => {}
        None if dry_run => ui.result_paragraph(&plan_summary(&report)),
        None if outcome.is_negative => ui.verdict(&checks, log.path()),
        None => {
            if args.no_verify {
                ui.result_paragraph(&format!(
                    "Installed, but not verified: `{}` does that.",
                    command_for("verify", &venv)
                ));
            } else {
                ui.verdict(&checks, None);
            }
            match record {
                Some(_) => ui.result_line(&format!("Enter it with: {}", command_for("shell", &venv))),
                None => say_how_to_activate(&venv, ui),
            }
        }
    }
    Ok(outcome)
}

/// A failed check may come from damage that the quick audit cannot see, so it gets one deep audit.
fn verify_and_mend(
    subject: &Subject,
    provisioner: &mut Provisioner,
    checks: &mut Vec<Check>,
    log: &Log,
    ui: &Ui,
) -> Result<()> {
    *checks = verify::run_checks(subject, log, ui)?;
    let failed = checks.iter().filter(|check| check.status == torchup_verify::Status::Fail);
    let failures: String = failed.map(|check| format!("{}: {}\n", check.id, check.detail)).collect();
    if failures.is_empty() {
        return Ok(());
    }
    ui.status_line("\nA check failed: hashing every file.");
    if provisioner.look_deeper(failures)? {
        *checks = verify::run_checks(subject, log, ui)?;
    } else {
        ui.status_line("Every file is intact, so the cause lies elsewhere.");
    }
    subject.rule_out_damage(checks);
    Ok(())
}

fn plan_summary(report: &Report) -> String {
    match report.steps.iter().filter(|step| step.status == Status::Planned).count() {
        0 => "Dry run: there is nothing to do.".into(),
        steps => format!("Dry run: {} to do. Nothing was changed.", count(steps, "step")),
    }
}

fn say_how_to_activate(venv: &Venv, ui: &Ui) {
    let script = match torchup_host::files::name_of(&dirs::env_path("SHELL").unwrap_or_default()) {
        "fish" => "activate.fish",
        "csh" | "tcsh" => "activate.csh",
        _ => "activate",
    };
    ui.result_line(&format!("Activate it with: source {}", shell_word(venv.bin().join(script))));
}

fn existing_folder(given: &Path) -> Result<PathBuf> {
    dirs::expand_home(given).canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| {
        Error::bad_input(
            "bad-arguments",
            format!("the wheelhouse {} is not a folder", given.display()),
            "check its path",
        )
    })
}

fn known_extensions(names: Vec<Name>, profile: &Profile) -> Result<Vec<Name>> {
    let known: Vec<_> = profile.extensions.iter().map(|extension| &extension.name).collect();
    let Some(unknown) = names.iter().find(|name| !known.contains(name)) else { return Ok(names) };
    let fix = if known.is_empty() {
        "leave out --skip".into()
    } else {
        format!("it has {}", torchup_host::text::some_of(known, 10, ", "))
    };
    Err(Error::bad_input("bad-arguments", format!("{} has no extension `{unknown}` to skip", profile.origin), fix))
}
