//! Finds the pins of NVIDIA's libraries and of Triton that belong to another build of torch.

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_host::{Host, Os};

use crate::builds::table::table;
use crate::limits::family_of;
use crate::model::Profile;
use crate::torch_target::TorchTarget;
use crate::values::package::Requirement;

/// Returns the packages whose requirements must be dropped. torch brings what it needs of them.
pub(crate) fn of_other_builds(
    profile: &Profile,
    target: &TorchTarget,
    host: &Host,
) -> Vec<PackageName> {
    // An inherited torch refuses a profile's own pin, which its author can then change.
    if target.build.is_inherited() && profile.project.is_none() {
        return Vec::new();
    }
    let mut requirements: Vec<&Requirement> = profile.packages.iter().collect();
    if let Some(project) = &profile.project {
        requirements.extend(project.constraints.iter().chain(&project.overrides));
    }
    let is_same_build =
        build_of_files(profile).as_deref() == Some(&target.build.name) && host.os == Os::Linux;
    let mut names = Vec::new();
    for requirement in requirements {
        if requirement.url().is_none()
            && !is_same_build
            && !suits(requirement, target)
            && !names.contains(&requirement.name)
        {
            names.push(requirement.name.clone());
        }
    }
    names
}

/// Says whether torchup may leave a requirement on this package out.
pub(crate) fn may_be_dropped(name: &PackageName) -> bool {
    table().is_brought_by_torch(name) || cuda_family(name).is_some()
}

fn suits(requirement: &Requirement, target: &TorchTarget) -> bool {
    let build = target.build;
    if !may_be_dropped(&requirement.name) {
        return true;
    }
    let is_brought = table().is_brought_by_torch(&requirement.name);
    if build.is_inherited() {
        return !is_brought;
    }
    if build.cuda.is_none() {
        // Triton runs beside a CPU's torch, which brings none.
        return requirement.name.as_ref() == "triton"
            && build.name == "cpu"
            && !target.hardware.is_arm;
    }
    if cuda_family(&requirement.name).is_some_and(|family| family != family_of(&build.name)) {
        // A library that torch does not bring, such as TensorRT, is wanted for its own sake.
        return !is_brought && requirement.pinned_version().is_none();
    }
    let is_rocms_triton = requirement.name.as_ref().ends_with("-rocm");
    !is_brought || (requirement.pinned_version().is_none() && !is_rocms_triton)
}

/// Returns `cu12` for a name such as `nvidia-nvcomp-cu12`.
fn cuda_family(name: &PackageName) -> Option<&str> {
    let (_, last) = name.as_ref().strip_prefix("nvidia-")?.rsplit_once('-')?;
    let digits = last.strip_prefix("cu")?;
    if digits.parse::<u32>().is_ok() {
        Some(last)
    } else {
        None
    }
}

/// Returns the build for which the pins were written. Without a label, that is the one which
/// `pip install` gave the pinned release on x86-64.
fn build_of_files(profile: &Profile) -> Option<String> {
    let torch = profile.torch.as_ref()?;
    let version = pinned_torch(profile)?;
    if let Some(written) = &torch.written_build {
        return Some(written.name.clone());
    }
    if let Some(build) = torch.build.as_ref().and_then(|name| name.build()) {
        return Some(build.name.clone());
    }
    let usual = table().default_build(version, &Host::new(Os::Linux, "x86_64"))?;
    Some(usual.name.clone())
}

fn pinned_torch(profile: &Profile) -> Option<&Version> {
    if let Some(version) = &profile.torch.as_ref()?.version {
        return Some(&version.version);
    }
    let mut on_torch = profile
        .packages
        .iter()
        .filter(|package| package.name.as_ref() == "torch");
    on_torch.find_map(Requirement::pinned_version)
}
