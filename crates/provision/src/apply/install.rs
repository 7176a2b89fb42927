//! Installs the spec's packages.

use std::path::Path;
use std::time::SystemTime;

use torchup_base::{ErrorKind, Result, Scratch};
use torchup_venv::audit::Unpacked;

use super::beside_base;
use super::context::ApplyContext;
use crate::plan::Install;
use crate::uv::{Destination, InstallRequest, is_unavailable};

const DOING: &str = "install the packages";

/// Returns what uv has installed, as `name==version`, and the span of time that it took.
pub(super) fn into_venv(
    context: &ApplyContext,
    install: &Install,
) -> Result<(Vec<String>, Unpacked)> {
    context.keep_displaced(&install.displaced)?;
    let request = InstallRequest {
        reinstall: install.reinstall.clone(),
        compile_bytecode: install.compile_bytecode,
        ..context.install_request(install.packages.clone())?
    };
    if let Some(from_index) = &install.packages.from_torch_index {
        tracing::info!(
            "torch comes from {}, which is the index of its build.",
            from_index.index.url
        );
    } else if install.brings_torch && install.packages.locked.is_empty() {
        tracing::info!(
            "torch needs no index of its own: the wheelhouse or the default index has it."
        );
    }

    let folder = context.spec.venv.state_dir();
    let start = file_system_time(&folder);
    let installed = keeping_versions(context, install, request)?;
    let span = match (start, file_system_time(&folder)) {
        (Some(start), Some(end)) => Unpacked::between(start, end),
        // Without the times, every new file is hashed.
        _ => Unpacked::default(),
    };
    Ok((installed, span))
}

/// Installs for `python` into a folder that is then thrown away. That proves that the packages can
/// be had, and leaves them in uv's cache.
pub(super) fn as_trial(context: &ApplyContext, install: &Install, python: &Path) -> Result<()> {
    let folder = Scratch::under(&context.spec.venv.state_dir().join("tmp"))?;
    let request = InstallRequest {
        python: python.to_owned(),
        destination: Destination::Prefix(folder.path().to_owned()),
        ..context.install_request(install.packages.clone())?
    };
    keeping_versions(context, install, request)?;
    Ok(())
}

/// Tries the versions of the last good run first.
fn keeping_versions(
    context: &ApplyContext,
    install: &Install,
    request: InstallRequest,
) -> Result<Vec<String>> {
    let constrained = InstallRequest {
        constraints: install.constraints.clone(),
        ..request.clone()
    };
    let error = match run_uv(context, constrained) {
        Ok(installed) => return Ok(installed),
        Err(error) => error,
    };
    // Old versions that conflict with the rest must always give way.
    let may_retry =
        error.kind == ErrorKind::NoSolution || (install.may_drift && is_unavailable(&error));
    if install.constraints.is_empty() || !may_retry {
        return Err(error);
    }
    tracing::info!("The versions of the last good run cannot all be kept: {error}");
    run_uv(context, request)
}

fn run_uv(context: &ApplyContext, mut request: InstallRequest) -> Result<Vec<String>> {
    if let Some(base) = context.spec.base()
        && context.spec.lock().is_none()
    {
        request = beside_base::narrow(context, base, request, DOING)?;
    }
    if request.packages.is_empty() {
        return Ok(Vec::new());
    }
    let finished = context.tools.uv()?.install(request, DOING)?;

    // uv marks a new package with a plus, and one that it has installed again with a tilde.
    let mut installed = Vec::new();
    for line in &finished.lines {
        if let Some(rest) = line.strip_prefix(" + ").or(line.strip_prefix(" ~ "))
            && let Some(package) = rest.split(' ').next()
        {
            installed.push(package.to_owned());
        }
    }
    Ok(installed)
}

/// Returns the time by the clock of the file system that holds `folder`.
fn file_system_time(folder: &Path) -> Option<SystemTime> {
    tempfile::tempfile_in(folder)
        .ok()?
        .metadata()
        .ok()?
        .modified()
        .ok()
}
