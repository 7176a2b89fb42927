//! Leaves out of a profile the packages whose markers do not apply to the Python under test.

use std::path::Path;

use torchup_profile::Profile;
use torchup_venv::Interpreter;

/// Returns the profile with only the packages that `python` should have. Python is started only
/// if a package has a marker.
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
    profile
}
