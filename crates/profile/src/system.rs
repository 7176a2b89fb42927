//! Whether an operating system can run the wheels of a release of torch.

use pep440_rs::Version;
use torchup_base::{Error, ErrorKind};
use torchup_host::{Host, Os};

use crate::builds::table::{Release, table};

/// Returns why the operating system cannot run torch's wheels, or `None` if it can.
pub(crate) fn system_incompatibility(torch: &Version, host: &Host) -> Option<Error> {
    let release = table().release(torch)?;
    match host.os {
        Os::Linux => glibc_incompatibility(torch, release, host),
        Os::Macos => mac_incompatibility(torch, release, host),
    }
}

fn glibc_incompatibility(torch: &Version, release: &Release, host: &Host) -> Option<Error> {
    let needed = release.glibc.as_ref().unwrap_or(&table().needs.glibc);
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

fn mac_incompatibility(torch: &Version, release: &Release, host: &Host) -> Option<Error> {
    if host.arch != "aarch64" && !release.intel_mac {
        return Some(Error::new(
            ErrorKind::NoWheelForPlatform,
            format!("torch {torch} has no wheels for an Intel Mac"),
            "use Apple silicon or Linux; the last torch for Intel Macs is 2.2.2",
        ));
    }

    let needed = release
        .macos
        .as_ref()
        .or(table().find("mps")?.macos.as_ref())?;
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
