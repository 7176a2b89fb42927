//! The markers of a Python that is not at hand, such as one on another machine.

use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree, StringVersion};
use torchup_host::{Host, Os};

/// The newest Python 3 that a plan reckons with.
pub const NEWEST_MINOR: u64 = 16;

/// Returns the markers that CPython 3.`minor` would have on a machine.
pub fn markers_for(host: &Host, minor: u64) -> MarkerEnvironment {
    let (system, platform) = match host.os {
        Os::Linux => ("Linux", "linux"),
        Os::Macos => ("Darwin", "darwin"),
    };
    let full_version = format!("3.{minor}.0");
    let builder = MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &full_version,
        os_name: "posix",
        platform_machine: host.platform_machine(),
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system: system,
        platform_version: "",
        python_full_version: &full_version,
        python_version: &format!("3.{minor}"),
        sys_platform: platform,
    };
    builder.try_into().expect("the versions are valid")
}

/// Says whether a marker holds on the machine that `markers` describe, under any of its Pythons.
pub fn holds_for_some_python(marker: &MarkerTree, markers: &MarkerEnvironment) -> bool {
    (8..=NEWEST_MINOR).any(|minor| {
        let version: StringVersion = format!("3.{minor}").parse().expect("a valid version");
        let other = markers
            .clone()
            .with_python_version(version.clone())
            .with_python_full_version(version);
        marker.evaluate(&other, &[])
    })
}
