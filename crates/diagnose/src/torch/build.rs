//! Whether the installed build of torch can run on this machine's GPUs and driver.

use pep440_rs::Version;
use torchup_base::{ErrorKind, Layer};
use torchup_failures::{Diagnosis, Finding};
use torchup_host::Host;
use torchup_profile::builds::{self, Hardware, UnlistedIncompatibility};
use torchup_profile::{Device, TorchTarget};
use torchup_venv::environment::Package;

use crate::context::RuleContext;

/// Why a build cannot run.
struct Incompatibility {
    kind: ErrorKind,
    layer: Layer,
    reason: String,
}

impl Incompatibility {
    fn wrong_build(kind: ErrorKind, reason: String) -> Self {
        Self {
            kind,
            layer: Layer::TorchBuild,
            reason,
        }
    }

    fn driver_too_old(reason: String) -> Self {
        Self {
            kind: ErrorKind::DriverTooOld,
            layer: Layer::Driver,
            reason,
        }
    }
}

pub(super) fn check(context: RuleContext, torch: &Package, diagnosis: &mut Diagnosis) {
    let Some(build_name) = &context.environment.torch_build else {
        return;
    };
    let Some(found) = find_incompatibility(build_name, &torch.version, context.host) else {
        return;
    };
    let version = torch.version.clone().without_local();
    let cause = format!(
        "torch {version} is the {build_name} build, beside {}: {}",
        context.host.describe_gpus(),
        found.reason
    );
    let fix = replacement_fix(context, torch, &version);
    diagnosis.add_fault(Finding::new(found.kind, found.layer, cause, fix));
}

fn find_incompatibility(
    build_name: &str,
    version: &Version,
    host: &Host,
) -> Option<Incompatibility> {
    let device = Device::for_host(host);
    match Device::from_build_name(build_name) {
        Some(Device::Cpu) => {
            let reason = "it cannot use a GPU".to_owned();
            Some(Incompatibility::wrong_build(
                ErrorKind::CpuOnlyTorch,
                reason,
            ))
        }
        Some(built_for) if built_for != device => {
            let reason = format!("it is for {}", built_for.hardware());
            Some(Incompatibility::wrong_build(
                ErrorKind::WrongTorchBuild,
                reason,
            ))
        }
        _ if is_published(version) => look_up_in_table(build_name, version, host),
        // An image's torch has kernels of its own choosing, and may bring its own driver library.
        _ => None,
    }
}

/// Says whether this is a release or a nightly from PyTorch's index. A torch that was compiled for
/// an image has a version such as `2.9.0a0`.
fn is_published(version: &Version) -> bool {
    !version.any_prerelease() || version.is_dev()
}

/// Compares the host with what `configs/torch-builds.toml` says of a build for its kind of GPU.
fn look_up_in_table(build_name: &str, version: &Version, host: &Host) -> Option<Incompatibility> {
    let device = Device::for_host(host);
    let hardware = Hardware::from_host(host);
    let Some(build) = builds::table().find(build_name) else {
        return match builds::table().unlisted_incompatibility(build_name, &hardware)? {
            UnlistedIncompatibility::NoKernels(reason) => Some(Incompatibility::wrong_build(
                ErrorKind::NoKernelImage,
                reason,
            )),
            UnlistedIncompatibility::DriverTooOld(reason) => {
                Some(Incompatibility::driver_too_old(reason))
            }
        };
    };
    if let Some(reason) = build.missing_kernels(version, &hardware) {
        let kind = if device == Device::Rocm {
            ErrorKind::RocmArchUnsupported
        } else {
            ErrorKind::NoKernelImage
        };
        return Some(Incompatibility::wrong_build(kind, reason));
    }
    // The build has the kernels, so only the driver can still rule it out.
    let reason = build.incompatibility(version, device, &hardware)?;
    Some(Incompatibility::driver_too_old(reason))
}

/// Returns how to get the same version of torch in a build that suits the host.
fn replacement_fix(context: RuleContext, torch: &Package, version: &Version) -> String {
    let target = match TorchTarget::fitting(version, context.host) {
        Ok(target) => target,
        Err(no_build_suits) => return no_build_suits.fix.clone(),
    };
    let site = context.site_of(torch);
    let build_name = &target.build.name;
    match site.up_command() {
        Some(up) => format!("`{up}` installs {build_name}"),
        None => format!(
            "`{} --force-reinstall --extra-index-url {} torch=={version}+{build_name}`",
            site.install_command(),
            target.index().url(context.settings)
        ),
    }
}
