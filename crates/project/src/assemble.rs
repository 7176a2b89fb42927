//! Lays what a project's files ask for over the settings of the machine's track.

use std::path::Path;

use pep508_rs::MarkerEnvironment;
use torchup_base::{Result, Settings};
use torchup_profile::builds::table;
use torchup_profile::markers::holds_for_some_python;
use torchup_profile::{Loader, Profile, PythonRange, Requirement, Torch, Verification};

use crate::contents::Contents;
use crate::file::File;

/// Returns the settings that a project starts from: its `[tool.torchup]`, over the machine's track.
pub(crate) fn settings_of(path: &Path, toml: Option<&File>, loader: Loader) -> Result<Profile> {
    let (path, text) = match toml {
        Some(file) => (file.path.as_path(), file.text.as_str()),
        None => (path, ""),
    };
    Profile::from_tool_table(path, text, &|| bare_track(loader), loader)
}

/// Returns the machine's track with only what concerns the machine: its site, and the image for
/// `--container`. The project has packages, a Python and a torch of its own.
fn bare_track(loader: Loader) -> Result<Profile> {
    let mut track = Profile::from_track(&(loader.auto_track)()?, loader.settings)?;
    track.packages.clear();
    track.from_track.clear();
    track.extensions.clear();
    track.torch = None;
    track.python = any_python();
    track.container.always = None;
    track.verify = Verification {
        checks: track.verify.checks,
        ..Verification::default()
    };
    Ok(track)
}

fn any_python() -> PythonRange {
    ">=3.8".parse().expect("a valid range")
}

pub(crate) fn assemble(
    mut profile: Profile,
    contents: Contents,
    markers: &MarkerEnvironment,
    settings: &Settings,
) -> Profile {
    let Contents {
        python,
        mut packages,
        unnamed,
        mut project,
        written_build,
        has_nightly_index,
        files,
        ..
    } = contents;
    if let Some(python) = python {
        if !python.shares_a_minor_with(&profile.python) {
            project.notes.push(format!("`python` under [tool.torchup] is not followed, since the project needs Python {python}"));
        }
        profile.python = python.narrowed_to(&profile.python);
    }
    if let Some(pin) = &project.python_pin
        && !pin.shares_a_minor_with(&profile.python)
    {
        project.notes.push(format!(
            ".python-version is not followed, since {pin} is not {}",
            profile.python
        ));
        project.python_pin = None;
    }

    // What [tool.torchup] says of a package is meant for torchup, so it has the last word.
    packages.retain(|package| {
        let mut own = profile
            .packages
            .iter()
            .filter(|own| !profile.from_track.contains(&own.name));
        own.all(|own| own.name != package.name)
            && !profile.left_out.contains(&package.name)
            && profile
                .extensions
                .iter()
                .all(|extension| extension.name.normalized != package.name)
    });
    // A release under [tool.torchup.torch] holds, and a track's is only the first choice anyway.
    let mut own_torch = profile.torch.clone();
    if let Some(torch) = &mut own_torch
        && torch.is_version_of_track
    {
        torch.version = None;
    }
    profile.replace_packages(packages);
    profile.torch = own_torch;
    profile.unnamed.extend(unnamed);
    for file in files {
        if !profile.files.contains(&file) {
            profile.files.push(file);
        }
    }
    profile.project = Some(project);

    let applies = |requirement: &Requirement| holds_for_some_python(&requirement.marker, markers);
    profile.adopt_torch(settings, &applies);
    let needs_torch = profile.packages.iter().any(|package| {
        let has_torch_extra = package.extras.iter().any(|extra| extra.as_ref() == "torch");
        let is_dependent = table()
            .dependents
            .iter()
            .any(|name| name.normalized == package.name);
        applies(package) && (is_dependent || has_torch_extra)
    });
    if needs_torch && !profile.brings_own_torch() {
        profile.torch.get_or_insert_default();
    }
    let pins_a_release = profile.packages.iter().any(|package| {
        package.name.as_ref() == "torch"
            && package
                .pinned_version()
                .is_some_and(|version| !version.is_dev())
    });
    let names_a_nightly = profile.packages.iter().any(|package| {
        package.name.as_ref() == "torch"
            && package
                .pinned_version()
                .is_some_and(|version| version.is_dev())
    });
    if let Some(Torch {
        written_build: written,
        build,
        ..
    }) = &mut profile.torch
    {
        if written.is_none() {
            *written = written_build;
        }
        if build.is_none() && (names_a_nightly || has_nightly_index && !pins_a_release) {
            *build = "nightly".parse().ok();
        }
    }
    profile
}
