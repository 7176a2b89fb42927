//! Fits a profile's packages to the torch that was chosen, and finds what should decide that choice.

use std::fs;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::{digest, files};
use torchup_profile::markers::markers_for;
use torchup_profile::{Preferences, Profile, Requirement, Target, builds};
use torchup_venv::Receipt;
use torchup_venv::site::torch_name;

use crate::request::{Goal, Request};
use crate::wheelhouse::Wheelhouse;

/// What a resolver or a download has shown, and the files alone could not.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Discoveries {
    /// A package of a profile without torch needs torch.
    pub(crate) needs_torch: bool,
    /// The packages need this release.
    pub(crate) torch: Option<Version>,
    pub(crate) lacks_written_build: bool,
    pub(crate) lacks_pinned_python: bool,
}

/// Returns the releases to try first. A venv keeps its torch for as long as the profile allows it.
pub(crate) fn preferences(
    request: &Request,
    profile: &Profile,
    stored_profile: &str,
    found: &Discoveries,
) -> Preferences {
    let mut preferences = Preferences {
        torch: Vec::from_iter(found.torch.clone()),
        newest: false,
        only: Vec::new(),
        ignores_written_build: found.lacks_written_build,
        ignores_python_pin: found.lacks_pinned_python,
    };
    let is_open = profile
        .torch
        .as_ref()
        .is_some_and(|torch| torch.version.is_none());
    if !is_open && profile.project.is_none() {
        return preferences;
    }
    match &request.change.goal {
        Goal::ReturnTo(generation) => {
            preferences.torch.extend(torch_in(&generation.receipt));
            preferences.ignores_python_pin = true;
        }
        Goal::Upgrade(names) if names.contains(&torch_name()) && found.torch.is_none() => {
            preferences.newest = true
        }
        Goal::Upgrade(_) | Goal::Keep => {}
    }
    if let Some(lock) = request.earlier_lock {
        preferences
            .torch
            .extend(lock.version_of(&torch_name()).cloned());
    }

    let receipt = if request.host_is_remote {
        None
    } else {
        Receipt::read(request.venv)
    };
    let locked = locked_torch(profile, request);
    if let Some(receipt) = &receipt
        && receipt.profile == stored_profile
    {
        // The last run has settled what could not be had as the files ask for it.
        if !locked.is_empty() {
            preferences.torch.extend(torch_in(receipt));
        }
        let pin = profile
            .project
            .as_ref()
            .and_then(|project| project.python_pin.as_ref());
        if let (Some(pin), Some(python)) = (pin, &receipt.python) {
            preferences.ignores_python_pin |= !pin.contains(python.version());
        }
    }
    preferences.torch.extend(locked);
    if !request.host_is_remote {
        preferences.torch.extend(installed_torch(request));
    }
    preferences
        .torch
        .extend(receipt.as_ref().and_then(torch_in));
    if request.offline
        && let Some(folder) = &request.wheelhouse
    {
        let wheels = Wheelhouse::read(folder).wheels_of("torch", request.host);
        preferences.only = wheels
            .into_iter()
            .map(|wheel| wheel.version.without_local())
            .collect();
    }
    preferences
}

fn torch_in(receipt: &Receipt) -> Option<Version> {
    Some(receipt.packages.get(&torch_name())?.version.clone())
}

/// Returns the versions of torch that the project's `uv.lock` has for the machine.
fn locked_torch(profile: &Profile, request: &Request) -> Vec<Version> {
    let mut versions = Vec::new();
    for pin in profile.project.iter().flat_map(|project| &project.locked) {
        let mut minors = profile.python.minors();
        if pin.name == torch_name()
            && minors.any(|minor| pin.evaluate_markers(&markers_for(request.host, minor), &[]))
        {
            versions.extend(pin.pinned_version().cloned());
        }
    }
    versions.reverse();
    versions
}

fn installed_torch(request: &Request) -> Option<Version> {
    let site = request
        .venv
        .site_packages(*request.venv.site_minors().first()?);
    files::list(&site).iter().find_map(|entry| {
        files::name_of(entry)
            .strip_prefix("torch-")?
            .strip_suffix(".dist-info")?
            .parse()
            .ok()
    })
}

/// Changes the profile's packages to those that go with the target's torch. Returns the names of
/// the ones that are left out if the index lacks them.
pub(crate) fn fit_packages(profile: &mut Profile, target: &mut Target) -> Vec<PackageName> {
    let mut optional = Vec::new();
    let is_kept = |requirement: &Requirement| !target.dropped.contains(&requirement.name);
    profile.packages.retain(is_kept);
    let version = target
        .torch
        .as_ref()
        .and_then(|torch| torch.version.as_ref());
    if let Some(release) = version.and_then(|version| builds::table().release(&version.version)) {
        for requirement in &release.undeclared {
            let locked = profile.project.iter().flat_map(|project| &project.locked);
            if profile
                .packages
                .iter()
                .chain(locked)
                .all(|own| own.name != requirement.name)
            {
                optional.push(requirement.name.clone());
                profile.packages.push(requirement.clone());
            }
        }
    }

    let Some(project) = &mut profile.project else {
        return optional;
    };
    optional.extend(project.optional.iter().map(|name| name.normalized.clone()));
    project.constraints.retain(is_kept);
    project.overrides.retain(is_kept);
    for overriding in &mut project.overrides {
        for package in profile
            .packages
            .iter_mut()
            .filter(|package| package.name == overriding.name)
        {
            if overriding.marker.is_true()
                && let Ok(any_version) = package.with_range("")
            {
                *package = any_version;
            }
        }
        // An override of torch would replace torchup's own requirement too.
        if overriding.name == torch_name()
            && let Some(Ok(pin)) =
                version.map(|version| overriding.with_range(&format!("=={version}")))
        {
            *overriding = pin;
        }
    }

    let Some(torch) = &target.torch else {
        return optional;
    };
    let table = builds::table();
    let is_locked_release = project.locked.iter().any(|pin| {
        pin.name == torch_name() && version.is_some_and(|version| pin.allows(&version.version))
    });
    project.locked.retain(|pin| {
        !table.is_brought_by_torch(&pin.name)
            && (is_locked_release || !table.is_torch_or_companion(&pin.name))
    });
    let hashed = project.hashes.len();
    project
        .hashes
        .retain(|text, _| match text.parse::<Requirement>() {
            // A version with a label is never asked for as it was written.
            Ok(pin) if table.is_torch_or_companion(&pin.name) => {
                torch.from_default_index && !text.contains('+')
            }
            _ => true,
        });
    if project.hashes.len() < hashed {
        target.notes.push("the hashes of torch and its companions are not checked, since torchup chooses their files".into());
    }
    optional
}

/// Returns a hash of the files that say what the profile's local packages are and need.
pub(crate) fn digest_of_local_sources(profile: &Profile) -> Option<String> {
    let mut words = Vec::new();
    for path in profile.local_sources() {
        if path.is_dir() {
            // A build script often reads its dependencies from a file of this name.
            for name in [
                "pyproject.toml",
                "setup.py",
                "setup.cfg",
                "requirements.txt",
            ] {
                words.push(fs::read(path.join(name)).unwrap_or_default());
            }
        }
    }
    if words.is_empty() {
        None
    } else {
        Some(digest::key(words))
    }
}
