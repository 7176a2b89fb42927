//! Leaves out of a profile the packages that the Python under test is not meant to have.

use std::path::Path;

use torchup_profile::Profile;
use torchup_profile::builds::table;
use torchup_venv::Interpreter;
use torchup_venv::site::Site;

/// Returns the profile with only the packages that `python` should have. Python is started only
/// if a package has a marker, or may have been left out.
pub(crate) fn apply(profile: &Profile, python: &Path) -> Profile {
    let mut profile = profile.clone();
    let has_markers = profile
        .packages
        .iter()
        .any(|package| !package.marker.is_true());
    // A Python that does not start fails the checks in any case.
    if has_markers && let Some(interpreter) = Interpreter::query(python) {
        profile
            .packages
            .retain(|package| package.evaluate_markers(&interpreter.markers, &[]));
    }
    let may_lack_some = profile
        .packages
        .iter()
        .any(|package| profile.may_lack(&package.name));
    if may_lack_some
        && let Some(interpreter) = Interpreter::query(python)
        && let Some(prefix) = python.ancestors().nth(2)
    {
        let site = Site::read(interpreter.site_packages_under(prefix));
        let mut packages = std::mem::take(&mut profile.packages);
        packages.retain(|package| {
            // torch has its own libraries at its own versions, whatever the profile pins.
            let is_torchs = profile.torch.is_some() && table().is_brought_by_torch(&package.name);
            !is_torchs && (!profile.may_lack(&package.name) || site.get(&package.name).is_some())
        });
        profile.packages = packages;
    }
    // An override takes the place of the project's own range, and a conda package's may give way.
    if let Some(project) = &profile.project {
        for package in &mut profile.packages {
            let is_overridden = project
                .overrides
                .iter()
                .any(|other| other.name == package.name);
            if (is_overridden || project.is_optional(&package.name))
                && let Ok(any_version) = package.with_range("")
            {
                *package = any_version;
            }
        }
    }
    profile
}
