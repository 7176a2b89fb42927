//! What a profile means on one machine: the torch to install, and the Pythons that will do.

use pep440_rs::Version;
use torchup_base::{Error, ErrorKind, Layer};
use torchup_host::{Host, Os};

use crate::builds::name::BuildName;
use crate::builds::table::table;
use crate::model::Profile;
use crate::torch_target::{TorchTarget, release_or_nightly};
use crate::values::python::PythonRange;

/// A profile applied to a machine.
///
/// Making one never fails. It holds its problems instead, so that they can be reported together
/// with the machine's other problems.
#[derive(Clone, Debug)]
pub struct Target {
    /// The profile's Pythons, narrowed to those that torch has wheels for.
    pub python: PythonRange,
    /// This is `None` for a profile without torch, and where no build could be chosen.
    pub torch: Option<TorchTarget>,
    pub problems: Vec<Error>,
    pub warnings: Vec<String>,
}

impl Target {
    /// Applies a profile to a machine. `override_build` is the command line's `--torch-build`.
    pub fn new(profile: &Profile, host: &Host, override_build: Option<&BuildName>) -> Self {
        let mut target = Self {
            python: profile.python.clone(),
            torch: None,
            problems: Vec::new(),
            warnings: Vec::new(),
        };
        let Some(torch) = &profile.torch else {
            return target;
        };

        // The table's limits are those of the published wheels, which an inherited torch is not.
        if !torch.is_inherited(override_build) {
            let version = release_or_nightly(torch.pinned_version(override_build));
            if let Some(release) = table().release(&version) {
                target.python = profile.python.narrowed_to(&release.python);
                if let Some(problem) = system_incompatibility(&version, host) {
                    target.problems.push(problem.in_layer(Layer::TorchBuild));
                }
            }
        }

        match TorchTarget::choose(torch, host, override_build, &mut target.warnings) {
            Ok(torch) => target.torch = Some(torch),
            Err(problem) => target.problems.push(problem.in_layer(Layer::TorchBuild)),
        }
        target
    }
}

/// Returns why the operating system cannot run torch's wheels, or `None` if it can.
fn system_incompatibility(torch: &Version, host: &Host) -> Option<Error> {
    match host.os {
        Os::Linux => glibc_incompatibility(torch, host),
        Os::Macos => mac_incompatibility(torch, host),
    }
}

fn glibc_incompatibility(torch: &Version, host: &Host) -> Option<Error> {
    let needed = &table().needs.glibc;
    let found = known_version(host.glibc.as_deref())?;
    if found >= *needed {
        return None;
    }
    Some(Error::new(
        ErrorKind::GlibcTooOld,
        format!("torch {torch} needs glibc {needed}, and this system has {found}"),
        "use a newer system, or `torchup up --container`",
    ))
}

fn mac_incompatibility(torch: &Version, host: &Host) -> Option<Error> {
    if host.arch != "aarch64" {
        return Some(Error::new(
            ErrorKind::NoWheelForPlatform,
            format!("torch {torch} has no wheels for an Intel Mac"),
            "use Apple silicon or Linux; the last torch for Intel Macs is 2.2.2",
        ));
    }

    let needed = table().find("mps")?.macos.as_ref()?;
    let found = known_version(host.os_version.as_deref())?;
    if found >= *needed {
        return None;
    }
    Some(Error::new(
        ErrorKind::MacosTooOld,
        format!("this needs macOS {needed} or later, and this Mac has {found}"),
        "update macOS",
    ))
}

/// Parses a version that the machine reported. One that cannot be read counts as unknown, and is
/// not held against the machine.
fn known_version(text: Option<&str>) -> Option<Version> {
    text?.parse().ok()
}
