//! Finds the versions to which `upgrade` moves the profile's pins.

use pep508_rs::PackageName;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::{BuildName, Requirement, builds};
use torchup_provision::{Event, Goal, newest_torch, preview};
use torchup_venv::site::torch_name;

use super::editor::Editor;
use crate::change::run::ChangeRun;
use crate::context::Context;

/// Moves the pin of each package that is named to the newest version that fits the rest. A range
/// is the user's own limit, and stays.
pub(super) fn move_pins(
    context: &Context,
    run: &ChangeRun,
    editor: &mut Editor,
    names: Vec<PackageName>,
) -> Result<Goal> {
    context.reporter.begin_activity("upgrade", "resolving");
    let goal = find_and_move(context, run, editor, names);
    context.reporter.end_activity();
    goal
}

fn find_and_move(
    context: &Context,
    run: &ChangeRun,
    editor: &mut Editor,
    mut names: Vec<PackageName>,
) -> Result<Goal> {
    let on_event: &dyn Fn(Event) = &|event| context.reporter.provision_event(&event);
    let profile = editor.profile()?;
    for extension in &profile.extensions {
        if names.contains(&extension.name.normalized) {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!(
                    "{} is an extension, which is built from its source",
                    extension.name
                ),
                "change its `source` in the profile, then run `torchup up`",
            ));
        }
    }
    if names.is_empty() {
        say_what_is_pinned(context, &profile.packages);
    }

    if names.contains(&torch_name())
        && let Some(torch) = &profile.torch
    {
        // An open release moves by itself, and a requirement's pin moves like any other below.
        let has_no_pin = torch.version.is_none()
            && !torch.build.as_ref().is_some_and(BuildName::decides_version);
        let mut moves = has_no_pin;
        if !has_no_pin {
            match newest_torch(&run.request(), context.log, on_event)? {
                Some(version) => {
                    editor.set_torch_version(&version)?;
                    moves = true;
                }
                None => context
                    .reporter
                    .status("No later release of torch suits this venv; -v says why."),
            }
        }
        // Each release of these works with only one release of torch.
        for package in &profile.packages {
            if moves && builds::table().is_tied_to_torch(&package.name) {
                names.push(package.name.clone());
            }
        }
    }

    let mut loosened = editor.clone();
    for name in &names {
        let requirements = editor.requirements_on(name)?;
        if requirements
            .iter()
            .any(|requirement| requirement.pinned_version().is_some())
        {
            loosened.set_requirements(
                name,
                &with_pins(editor, &requirements, |version| {
                    format!(">={}", version.clone().without_local())
                })?,
            );
        }
    }
    let loose_profile = loosened.profile()?;
    let mut request = run.request();
    request.profile = &loose_profile;
    request.change.goal = Goal::Upgrade(names.clone());
    let changes = preview(&request, context.log, on_event)?;
    if changes.is_empty() {
        context
            .reporter
            .status("There is no newer version that the profile allows.");
        return Ok(Goal::Keep);
    }

    for name in &names {
        let requirements = editor.requirements_on(name)?;
        let change = changes.iter().find(|change| change.name == name.as_ref());
        if let Some(new) = change.and_then(|change| change.to.as_deref())
            && requirements
                .iter()
                .any(|requirement| requirement.pinned_version().is_some())
        {
            // A label such as +cu130 names this machine's build, which the profile must not fix.
            let release = new.split('+').next().unwrap_or(new);
            editor.set_requirements(
                name,
                &with_pins(&loosened, &requirements, |_| format!("=={release}"))?,
            );
        }
    }
    Ok(Goal::Upgrade(names))
}

/// Returns the requirements with each pin replaced by the range that `range_for` gives. The pins
/// of other platforms stay.
fn with_pins(
    editor: &Editor,
    requirements: &[Requirement],
    range_for: impl Fn(&pep440_rs::Version) -> String,
) -> Result<Vec<Requirement>> {
    let mut changed = Vec::new();
    for requirement in requirements {
        let version = match requirement.pinned_version() {
            Some(version) if editor.applies(requirement) => version,
            _ => {
                changed.push(requirement.clone());
                continue;
            }
        };
        match requirement.with_range(&range_for(version)) {
            Ok(new) => changed.push(new),
            Err(problem) => {
                return Err(Error::bad_input(
                    ErrorKind::BadProfile,
                    problem,
                    "change that pin by hand",
                ));
            }
        }
    }
    Ok(changed)
}

fn say_what_is_pinned(context: &Context, packages: &[Requirement]) {
    let mut pinned = Vec::new();
    for package in packages {
        if package.pinned_version().is_some() {
            pinned.push(&package.name);
        }
    }
    if !pinned.is_empty() {
        context.reporter.status(&format!(
            "A pin moves only if you name its package: {}.",
            some_of(pinned, 5, ", ")
        ));
    }
}
