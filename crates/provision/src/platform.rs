//! The Python and the platform for which uv resolves.

use std::path::PathBuf;

use torchup_base::text::major_of;
use torchup_host::{Host, Os};
use torchup_venv::Interpreter;
use torchup_venv::search::installed_pythons;

use crate::spec::Spec;
use crate::uv::TargetPlatform;

/// Returns the venv's Python. If that is not here yet, any other one stands in for it, and the
/// platform says what to resolve for.
pub(crate) fn python_to_resolve_with(
    spec: &Spec,
    own: Option<&Interpreter>,
) -> Option<(PathBuf, Option<TargetPlatform>)> {
    if let Some(python) = own {
        return Some((python.executable.clone(), None));
    }
    let preferred = spec.preferred_minor();
    let minor = spec
        .python
        .minors()
        .find(|&minor| Some(minor) == preferred)
        .or(spec.python.minors().next())?;
    let python = installed_pythons(&spec.settings, |_| true)
        .into_iter()
        .max_by_key(Interpreter::minor)?;
    Some((python.executable, Some(target_platform(&spec.host, minor))))
}

pub(crate) fn target_platform(host: &Host, python_minor: u64) -> TargetPlatform {
    if host.os == Os::Macos {
        // For another machine, uv would assume a macOS that is too old for MLX's wheels.
        let major = host.os_version.as_deref().map_or("14", major_of);
        return TargetPlatform {
            name: format!("{}-apple-darwin", host.arch),
            python_minor,
            macos_version: Some(format!("{major}.0")),
        };
    }
    // uv has a platform for glibc 2.17, 2.28, and 2.31 to 2.40. An unknown glibc is taken to be
    // the oldest that torch runs on.
    let glibc_minor = host
        .glibc
        .as_ref()
        .and_then(|version| version.split('.').nth(1)?.parse::<u64>().ok());
    let glibc_minor = match glibc_minor {
        Some(..28) => 17,
        Some(28..31) | None => 28,
        Some(minor) => minor.min(40),
    };
    TargetPlatform {
        name: format!("{}-manylinux_2_{glibc_minor}", host.arch),
        python_minor,
        macos_version: None,
    }
}
