//! `torchup up`.

use torchup_base::text::{count, shell_word};
use torchup_base::{Log, Result, dirs};
use torchup_host::Image;
use torchup_provision::{Bundle, Event, Lock, Provisioner, Receipt, Report, Request, Status, Venv};
use torchup_verify::{Check, Options, VerifyTarget};

use super::verify;
use crate::args::Up;
use crate::container::{self, Wish};
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

pub(crate) fn up(args: Up, ui: &Ui) -> Result<Outcome> {
    let (venv, named, supply) = (
        args.place.venv()?,
        args.place.named_profile()?,
        &args.supply,
    );
    let mut options = Options::from_settings(torchup_base::Settings::of_process())?;
    let (wheelhouse, is_remote) = (supply.wheelhouse()?, supply.host.is_some());
    let host = supply.host()?;
    let receipt = Receipt::read(&venv).filter(|_| !is_remote);
    let (last_origin, last) = receipt
        .as_ref()
        .map(|receipt| (receipt.origin.clone(), receipt.container.clone()))
        .unzip();

    let open = |path| {
        ui.begin_activity("bundle", "checking its files");
        Bundle::open(&dirs::expand_home(path)).inspect(|_| ui.end_activity())
    };
    let bundle = args.bundle.as_deref().map(open).transpose()?;
    let given = args
        .lock
        .as_deref()
        .map(|path| Lock::read(&dirs::expand_home(path)))
        .transpose()?;
    let given = given.or(bundle.as_ref().map(|bundle| bundle.lock.clone()));
    // A venv stays with its lock until a profile or a build is named.
    let stays_locked = named.is_none()
        && supply.torch_build.is_none()
        && receipt
            .as_ref()
            .is_some_and(|receipt| receipt.lock.is_some());
    let lock = given
        .clone()
        .map(Ok)
        .or_else(|| stays_locked.then(|| Lock::of_venv(&venv)))
        .transpose()?;
    if let Some(named) = named.as_ref().filter(|_| given.is_some()) {
        ui.warning(&format!(
            "a lock holds its own profile, so {} is not used",
            named.origin
        ));
    }
    let mut selection = Selection::new(
        given.map(|lock| lock.profile()).transpose()?.or(named),
        receipt,
        &host,
        ui,
    )?;
    supply.amend(&mut selection)?;
    let (host, is_login_node) = selection.with_compute_node(host);
    let plain = supply.request(&selection, &host, &venv)?;
    let (dry_run, offline) = (args.dry_run || is_remote, plain.offline || bundle.is_some());

    // Another profile starts afresh, unless this is the container already.
    let last = last.flatten().filter(|_| {
        last_origin.as_ref() == Some(&selection.profile.origin)
            || Image::current(torchup_base::Settings::of_process()).is_some()
    });
    let wish = Wish::of(&args.place, &selection.profile, last.as_ref())?;
    let is_outside =
        |wish: &&Wish| is_remote || !wish.is_met(&args.place, &selection.profile, &venv);
    let outside = wish.as_ref().filter(is_outside);
    match outside {
        Some(_) if is_remote => torchup_launch::container::require_linux(&host)?,
        Some(wish) => {
            let files = [&wheelhouse, &args.lock, &args.bundle]
                .into_iter()
                .flatten()
                .cloned()
                .collect();
            container::bring_up(
                &wish.container(&selection, &venv, &host, files)?,
                &selection,
                &venv,
                &host,
                dry_run,
                offline,
                ui,
            )?;
        }
        None => {}
    }
    ui.headline(&selection.headline(&host));
    let record = wish.as_ref().map(|wish| wish.record(last.as_ref()));
    let last_image = last.as_ref().map(|last| &last.image);
    let first_step = record
        .as_ref()
        .map(|now| container::step(&now.image, last_image, outside.is_some(), dry_run));
    first_step
        .iter()
        .for_each(|step| ui.provision_event(&Event::Finished(step)));

    let request = Request {
        // What an image holds cannot be seen from outside it.
        host_is_remote: is_remote || outside.is_some(),
        offline,
        wheelhouse: bundle
            .as_ref()
            .map(|bundle| bundle.wheelhouse.clone())
            .or(wheelhouse),
        dry_run,
        will_verify: !args.no_verify,
        deep: args.deep,
        container: record.clone(),
        lock: lock.as_ref(),
        ..plain
    };
    if is_login_node {
        options.only = vec!["libraries".into()];
    }
    let log = Log::new(torchup_base::Settings::of_process(), "up");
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
                    venv.command("verify")
                ));
            } else {
                ui.verdict(&checks, None);
            }
            if is_login_node {
                ui.result_line(&format!(
                    "This node has no GPU. A job checks its own: {} --nodes 1 --submit -- CMD",
                    venv.command("job")
                ));
            }
            match record {
                Some(_) => ui.result_line(&format!("Enter it with: {}", venv.command("shell"))),
                None => say_how_to_activate(&venv, ui),
            }
        }
    }
    Ok(outcome)
}

/// A failed check may come from damage that the quick audit cannot see, so it gets one deep audit.
fn verify_and_mend(
    subject: &VerifyTarget,
    provisioner: &mut Provisioner,
    checks: &mut Vec<Check>,
    log: &Log,
    ui: &Ui,
) -> Result<()> {
    *checks = verify::run_checks(subject, log, ui)?;
    let failed = checks
        .iter()
        .filter(|check| check.status == torchup_verify::Status::Fail);
    let failures: String = failed
        .map(|check| format!("{}: {}\n", check.id, check.detail))
        .collect();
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
    match report
        .steps
        .iter()
        .filter(|step| step.status == Status::Planned)
        .count()
    {
        0 => "Dry run: there is nothing to do.".into(),
        steps => format!(
            "Dry run: {} to do. Nothing was changed.",
            count(steps, "step")
        ),
    }
}

fn say_how_to_activate(venv: &Venv, ui: &Ui) {
    let script = match torchup_base::files::name_of(&dirs::env_path("SHELL").unwrap_or_default()) {
        "fish" => "activate.fish",
        "csh" | "tcsh" => "activate.csh",
        _ => "activate",
    };
    ui.result_line(&format!(
        "Activate it with: source {}",
        shell_word(venv.bin().join(script))
    ));
}
