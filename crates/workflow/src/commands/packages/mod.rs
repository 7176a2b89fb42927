//! `torchup add`, `remove` and `upgrade`: edit the profile, and bring the venv to it.
//!
//! The edit is tried in memory first. The file gets it only when the venv is about to change, so a
//! package that cannot be had leaves both as they were.

mod editor;
mod upgrade;

use pep508_rs::PackageName;
use torchup_base::{Error, ErrorKind, Result, redact};
use torchup_profile::{Name, Requirement};
use torchup_provision::{Change, Event, History, Unfinished, preview};
use torchup_venv::Venv;
use torchup_venv::site::Site;

use self::editor::Editor;
use super::rollback::{finish_earlier_change, undo};
use crate::change::report::UpReport;
use crate::change::run::{ChangeOptions, ChangeRun};
use crate::context::Context;
use crate::environment::loading::Profiles;
use crate::environment::purpose::Purpose;
use crate::environment::resolver::{Environment, Resolver};

pub enum PackagesCommand {
    Add(Vec<Requirement>),
    Remove(Vec<Name>),
    /// Without names, all of the profile's packages are upgraded.
    Upgrade(Vec<Name>),
}

impl PackagesCommand {
    /// Returns the command as the history shows it.
    fn describe(&self) -> String {
        let (verb, words): (&str, Vec<String>) = match self {
            Self::Add(requirements) => (
                "add",
                requirements.iter().map(ToString::to_string).collect(),
            ),
            Self::Remove(names) => ("remove", names.iter().map(ToString::to_string).collect()),
            Self::Upgrade(names) => ("upgrade", names.iter().map(ToString::to_string).collect()),
        };
        redact(format!("{verb} {}", words.join(" ")).trim_end())
    }
}

pub fn change_packages(
    context: &Context,
    options: &ChangeOptions,
    command: &PackagesCommand,
) -> Result<UpReport> {
    let _lock = finish_earlier_change(context, options)?;
    let resolver = Resolver::new(context, &options.env, Purpose::Build(&options.install))?;
    require_editable_venv(&resolver)?;
    let venv = resolver.venv();
    let was_unfinished = Unfinished::read(venv).is_some();

    let mut environment = resolver.resolve()?;
    if let Some(receipt) = resolver.receipt()
        && receipt.origin == environment.profile().origin
    {
        environment.resolved.skipped.clone_from(&receipt.skipped);
        environment
            .resolved
            .torch_build
            .clone_from(&receipt.torch_build);
    }
    let mut change = Change {
        command: command.describe(),
        ..Change::default()
    };
    let profiles = Profiles {
        settings: context.settings,
        host: &|| resolver.host(),
    };
    let mut editor = Editor::new(profiles, &environment, resolver.receipt())?;
    let run = ChangeRun::new(context, &environment, options)?;
    run.enter_container(&[])?;
    match command {
        PackagesCommand::Add(requirements) => editor.add(requirements)?,
        PackagesCommand::Remove(names) => {
            change.remove = normalized(names);
            if !was_unfinished {
                require_known(&environment, &change.remove)?;
            }
            editor.remove(&change.remove)?;
        }
        PackagesCommand::Upgrade(names) => {
            let names = normalized(names);
            require_known(&environment, &names)?;
            change.goal = upgrade::move_pins(context, &run, &mut editor, names)?;
        }
    }
    change.edits = editor.finish()?;
    environment.resolved.profile = editor.profile()?;
    if let PackagesCommand::Add(added) = command {
        // No file holds these yet, and none will if they cannot be installed.
        for package in &mut environment.resolved.profile.packages {
            if added.contains(package) {
                *package = package.clone().at("the command line");
            }
        }
    }
    let profile = &environment.resolved.profile;
    environment
        .resolved
        .skipped
        .retain(|name| profile.can_skip(name));

    let mut report = make_change(context, options, &environment, change)?;
    if report.error.is_some() && !options.dry_run && !was_unfinished {
        undo_failed_change(context, options, venv, &mut report);
    }
    Ok(report)
}

fn make_change(
    context: &Context,
    options: &ChangeOptions,
    environment: &Environment,
    change: Change,
) -> Result<UpReport> {
    let run = ChangeRun::new(context, environment, options)?;
    let mut request = run.request();
    request.change = change.clone();
    let mut report = run.provision_and_check(request)?;
    if options.dry_run && report.error.is_none() {
        let mut request = run.request();
        request.change = change;
        context.reporter.begin_activity("packages", "resolving");
        let changes = preview(&request, context.log, &|event| {
            context.reporter.provision_event(&event)
        });
        context.reporter.end_activity();
        report.provision.changes = changes?;
        context
            .reporter
            .provision_event(&Event::Changes(&report.provision.changes));
    }
    Ok(report)
}

/// A change that fails halfway, as when an extension no longer builds, is taken back whole.
fn undo_failed_change(
    context: &Context,
    options: &ChangeOptions,
    venv: &Venv,
    report: &mut UpReport,
) {
    if Unfinished::read(venv).is_none() {
        return;
    }
    let Some(number) = History::read(venv)
        .ok()
        .and_then(|history| Some(history.current()?.number))
    else {
        return;
    };
    context
        .reporter
        .status("\nThe change has failed, so it is undone.");
    match undo(context, options, venv, number) {
        Ok(()) => report.provision.changes.clear(),
        Err(error) => context
            .reporter
            .warning(&format!("it could not be undone: {error}; {}", error.fix)),
    }
}

fn require_editable_venv(resolver: &Resolver) -> Result<()> {
    let venv = resolver.venv();
    if resolver.receipt().is_none() && resolver.named_profile().is_none() {
        let message = format!("torchup has built no venv at {}", venv.path().display());
        return Err(Error::new(
            ErrorKind::NoVenv,
            message,
            format!(
                "run `{}` first, or name a profile to edit with --profile",
                venv.command("up")
            ),
        ));
    }
    if resolver.keeps_venv_lock() {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!(
                "{} was built from a lock, which decides every package",
                venv.path().display()
            ),
            "name the profile to change with --profile or --track, then lock it again",
        ));
    }
    Ok(())
}

/// Fails for a name that is neither in the profile nor in the venv, which is most likely a typo.
fn require_known(environment: &Environment, names: &[PackageName]) -> Result<()> {
    let venv = environment.venv;
    let profile = environment.profile();
    let site = match venv.site_minors().first() {
        Some(&minor) => Site::read(venv.site_packages(minor)),
        None => Site::default(),
    };
    for name in names {
        let is_known = site.get(name).is_some()
            || profile.packages.iter().any(|package| &package.name == name)
            || profile
                .extensions
                .iter()
                .any(|extension| &extension.name.normalized == name)
            || (profile.torch.is_some() && name.as_ref() == "torch");
        if !is_known {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("{name} is neither in the profile nor in the venv"),
                format!("{} lists the packages", venv.freeze_file().display()),
            ));
        }
    }
    Ok(())
}

fn normalized(names: &[Name]) -> Vec<PackageName> {
    names.iter().map(|name| name.normalized.clone()).collect()
}
