//! Installs the Python packages that a build needs. They go beside the venv, so that the venv
//! holds only what the profile asks for.

use std::path::Path;

use torchup_base::Result;
use torchup_venv::Snapshot;
use torchup_venv::site::torch_name;

use super::metadata::build_requirements;
use crate::package_set::{Masked, PackageSet};
use crate::spec::Spec;
use crate::tools::{Tools, changed_meanwhile};
use crate::uv::{Destination, InstallRequest, is_unavailable};

/// Installs into `folder` what the source in `tree` asks for and the venv lacks.
pub(super) fn install_for(
    spec: &Spec,
    snapshot: &Snapshot,
    tools: &Tools,
    tree: &Path,
    folder: &Path,
) -> Result<()> {
    let python = snapshot
        .python
        .as_ref()
        .ok_or_else(|| changed_meanwhile("Python"))?;
    let import_path = spec.import_path(snapshot);
    let mut exact = Vec::new();
    let mut any_version = Vec::new();
    for requirement in build_requirements(tree) {
        let name = &requirement.name;
        // The whole point is to build against this torch, whichever one the source names.
        if *name == torch_name() || !requirement.evaluate_markers(&python.markers, &[]) {
            continue;
        }
        let installed = import_path.find(name).last();
        if !installed.is_some_and(|dist| requirement.allows(&dist.version)) {
            exact.push(Masked::new(&requirement));
        }
        if installed.is_none() && name.as_ref() != "wheel" {
            any_version.push(Masked::new(name));
        }
    }
    match install_into(spec, tools, exact, folder) {
        // A wheelhouse seldom has the very versions, and a build without isolation never checks.
        Err(error) if is_unavailable(&error) => install_into(spec, tools, any_version, folder)?,
        outcome => outcome?,
    }

    let has_ninja = spec.settings.which("ninja").is_some()
        || folder.join("bin/ninja").exists()
        || spec.venv.bin().join("ninja").exists();
    let wants_ninja = import_path.site_of_torch().torch.is_some() && !has_ninja;
    if wants_ninja && install_into(spec, tools, vec![Masked::new("ninja")], folder).is_err() {
        let warning = "ninja could not be had, so the extension's files are compiled one by one";
        tools.reporter().warn(warning);
    }
    Ok(())
}

pub(super) fn install_into(
    spec: &Spec,
    tools: &Tools,
    requirements: Vec<Masked>,
    folder: &Path,
) -> Result<()> {
    if requirements.is_empty() {
        return Ok(());
    }
    let packages = PackageSet {
        requirements,
        excludes: vec![torch_name()],
        ..PackageSet::default()
    };
    let request = InstallRequest {
        destination: Destination::Target(folder.to_owned()),
        ..InstallRequest::new(&spec.venv.python(), packages)
    };
    tools.uv()?.install(request, "install the build tools")?;
    Ok(())
}
