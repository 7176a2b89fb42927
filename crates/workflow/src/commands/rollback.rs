//! `torchup rollback`: returns a venv to an earlier generation.

use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::Origin;
use torchup_provision::{
    Change, Event, Generation, Goal, History, Lock, Unfinished, VenvLock, edits_to_return_to,
    lock_and_recover,
};
use torchup_venv::Venv;

use crate::change::report::UpReport;
use crate::change::run::{ChangeOptions, ChangeRun};
use crate::context::Context;
use crate::environment::loading::{Profiles, can_read_again, imply_torch};
use crate::environment::options::EnvOptions;
use crate::environment::profile::ProfileSource;
use crate::environment::purpose::Purpose;
use crate::environment::resolver::Resolver;

/// Without a number, it returns to the last earlier generation that passed, else to the one before.
pub fn rollback(
    context: &Context,
    options: &ChangeOptions,
    number: Option<u32>,
) -> Result<UpReport> {
    let venv = options.env.find_venv(context.settings)?;
    require_venv(&venv)?;
    let _lock = lock_unless_dry_run(context, options, &venv)?;
    // The same command again finishes a rollback that was cut off, and goes no further back.
    let number = number.or(Unfinished::read(&venv).and_then(|change| change.return_to));
    return_to(context, options, &venv, number)
}

/// Takes the venv's lock, and finishes what a killed command has left that a plan would not show:
/// its last exchange, its edit of the profile, or its rollback.
pub(crate) fn finish_earlier_change(
    context: &Context,
    options: &ChangeOptions,
) -> Result<Option<VenvLock>> {
    if options.install.is_for_another_machine() {
        return Ok(None);
    }
    let venv = options.env.find_venv(context.settings)?;
    let lock = lock_unless_dry_run(context, options, &venv)?;
    let Some(unfinished) = Unfinished::read(&venv) else {
        return Ok(lock);
    };
    if options.dry_run {
        let text = format!(
            "`torchup {}` has not finished, so a real run may have more to do",
            unfinished.command
        );
        context.reporter.warning(&text);
    } else if let Some(number) = unfinished.return_to {
        context
            .reporter
            .status("Finishing the rollback that was cut off.");
        undo(context, options, &venv, number)?;
        // The rollback has let go of the lock.
        drop(lock);
        return lock_unless_dry_run(context, options, &venv);
    }
    Ok(lock)
}

/// Returns to a generation on behalf of another command, without the checks.
pub(crate) fn undo(
    context: &Context,
    options: &ChangeOptions,
    venv: &Venv,
    number: u32,
) -> Result<()> {
    let options = ChangeOptions {
        env: EnvOptions {
            venv: Some(venv.path().to_owned()),
            profile: None,
            project: None,
            ..options.env.clone()
        },
        install: options.install.sources_only(),
        dry_run: false,
        verify: false,
    };
    let report = return_to(context, &options, venv, Some(number))?;
    context.reporter.status("");
    match report.error {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

pub(crate) fn require_venv(venv: &Venv) -> Result<()> {
    if venv.is_venv() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::NoVenv,
        format!("there is no venv at {}", venv.path().display()),
        format!("run `{}`", venv.command("up")),
    ))
}

fn lock_unless_dry_run(
    context: &Context,
    options: &ChangeOptions,
    venv: &Venv,
) -> Result<Option<VenvLock>> {
    if options.dry_run {
        return Ok(None);
    }
    lock_and_recover(venv, &|event| context.reporter.provision_event(&event))
}

fn return_to(
    context: &Context,
    options: &ChangeOptions,
    venv: &Venv,
    number: Option<u32>,
) -> Result<UpReport> {
    let history = History::read(venv)?;
    let generation = history.rollback_target(number, Unfinished::read(venv).is_some())?;
    refuse_other_place(generation, venv)?;
    let mut resolver = Resolver::new(context, &options.env, Purpose::Build(&options.install))?;
    resolver.use_profile_of(&generation.receipt)?;
    let mut environment = resolver.resolve()?;
    environment
        .resolved
        .torch_build
        .clone_from(&generation.receipt.torch_build);
    environment
        .resolved
        .skipped
        .clone_from(&generation.receipt.skipped);
    environment.resolved.source = ProfileSource::Generation(generation.number);
    let lock = match history.lock_file(generation) {
        Some(file) => Some(Lock::read(&file, context.settings)?),
        None => None,
    };

    let run = ChangeRun::new(context, &environment, options)?;
    run.enter_container(&[])?;
    let mut request = run.request();
    request.lock = lock.as_ref();
    request.change = Change {
        command: format!("rollback {}", generation.number),
        goal: Goal::ReturnTo(Box::new(generation.clone())),
        ..Change::default()
    };
    if can_be_edited(&generation.receipt.origin) {
        request.change.edits = edits_to_return_to(venv, &history, generation);
    }
    let report = run.provision_and_check(request)?;
    if options.dry_run {
        context
            .reporter
            .provision_event(&Event::Changes(&report.provision.changes));
    } else if report.error.is_none() {
        warn_if_profile_differs(context, venv, generation);
        if number.is_none()
            && let Some(found) = history.users_changes_since(generation)
        {
            context.reporter.warning(&format!(
                "this has also undone what you changed with pip or uv: `{}` returns to that",
                venv.command(&format!("rollback {}", found.number))
            ));
        }
    }
    Ok(report)
}

/// A project's generation names the project's files, and its editable packages point at them. In a
/// copy of the project, those would be the original's.
fn refuse_other_place(generation: &Generation, venv: &Venv) -> Result<()> {
    let receipt = &generation.receipt;
    if !receipt.is_of_moved_project(venv) {
        return Ok(());
    }
    Err(Error::bad_input(
        ErrorKind::NoGeneration,
        format!(
            "generation {} was made when this project's venv was at {}",
            generation.number,
            receipt.venv.display()
        ),
        "put the project's files back as they were, then run `torchup up`",
    ))
}

fn can_be_edited(origin: &Origin) -> bool {
    match origin {
        Origin::File(path) => can_read_again(path),
        Origin::Track(_) => true,
    }
}

/// A rollback undoes only torchup's own edits, and the next `up` follows the user's.
fn warn_if_profile_differs(context: &Context, venv: &Venv, generation: &Generation) {
    let receipt = &generation.receipt;
    let Origin::File(path) = &receipt.origin else {
        return;
    };
    if receipt.lock.is_some() || !can_read_again(path) {
        return;
    }
    let profiles = Profiles {
        settings: context.settings,
        host: &|| Ok(context.host()),
    };
    let Ok(mut profile) = profiles.load_original(receipt) else {
        return;
    };
    imply_torch(&mut profile, venv, Some(receipt));
    if profile.to_toml().is_ok_and(|text| text != receipt.profile) {
        context.reporter.warning(&format!(
            "{} differs from the profile of generation {}, and the next `up` will follow it",
            path.display(),
            generation.number
        ));
    }
}
