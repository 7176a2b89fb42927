//! A folder of wheels, and what a wheel's file name says.

use std::path::{Path, PathBuf};

use pep440_rs::Version;
use torchup_base::files;
use torchup_host::{Host, Os};

/// The folder of `--wheelhouse`, as it was when the run began.
#[derive(Clone)]
pub(crate) struct Wheelhouse {
    pub(crate) folder: PathBuf,
    pub(crate) files: Vec<PathBuf>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wheel {
    pub(crate) version: Version,
    pub(crate) path: PathBuf,
}

impl Wheelhouse {
    pub(crate) fn read(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            files: files::list(folder),
        }
    }

    /// Returns the wheels of `package` that run on `host`, the newest first.
    pub(crate) fn wheels_of(&self, package: &str, host: &Host) -> Vec<Wheel> {
        let mut wheels = Vec::new();
        for path in &self.files {
            if let Some(version) = version_in_name(files::name_of(path), package, host) {
                wheels.push(Wheel {
                    version,
                    path: path.clone(),
                });
            }
        }
        wheels.sort_by(|a, b| b.cmp(a));
        wheels
    }
}

/// Returns the version in a wheel's file name, if the wheel is of `package` and runs on `host`.
pub(crate) fn version_in_name(file_name: &str, package: &str, host: &Host) -> Option<Version> {
    let parts: Vec<&str> = file_name.strip_suffix(".whl")?.split('-').collect();
    let [name, version, _, .., platforms] = parts[..] else {
        return None;
    };
    if name.eq_ignore_ascii_case(package) && platforms.split('.').any(|tag| runs_on(tag, host)) {
        version.parse().ok()
    } else {
        None
    }
}

fn runs_on(platform: &str, host: &Host) -> bool {
    if platform == "any" {
        return true;
    }
    match host.os {
        Os::Macos => platform.starts_with("macosx") && platform.ends_with(host.platform_machine()),
        Os::Linux => {
            let is_for_this_libc = platform.starts_with("musllinux") == host.glibc.is_none();
            platform.contains("linux") && is_for_this_libc && platform.ends_with(&host.arch)
        }
    }
}

/// Returns a file name under which [`Wheelhouse::wheels_of`] finds a wheel for `host`.
pub(crate) fn wheel_name(package: &str, version: &Version, host: &Host) -> String {
    let platform = match host.os {
        Os::Macos => format!("macosx_11_0_{}", host.platform_machine()),
        Os::Linux => format!("linux_{}", host.arch),
    };
    format!("{package}-{version}-py3-none-{platform}.whl")
}
