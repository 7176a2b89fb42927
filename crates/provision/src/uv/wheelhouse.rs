//! Looks up wheels by their file names.

use std::path::PathBuf;

use pep440_rs::Version;
use torchup_base::files;
use torchup_host::Os;

use crate::job::Job;

/// The version in a wheel's file name, if it is of `package` and for this kind of machine.
pub(crate) fn version_in(job: &Job, file_name: &str, package: &str) -> Option<Version> {
    let parts: Vec<_> = file_name.strip_suffix(".whl")?.split('-').collect();
    let [name, version, _, .., platforms] = parts[..] else {
        return None;
    };
    let host = job.request.host;
    let runs_here = |platform: &str| match host.os {
        Os::Macos => platform.starts_with("macosx") && platform.ends_with(host.platform_machine()),
        Os::Linux => {
            let is_for_this_libc = platform.starts_with("musllinux") == host.glibc.is_none();
            platform.contains("linux") && is_for_this_libc && platform.ends_with(&host.arch)
        }
    };
    let fits = name.eq_ignore_ascii_case(package)
        && platforms
            .split('.')
            .any(|platform| platform == "any" || runs_here(platform));
    version.parse().ok().filter(|_| fits)
}

/// The wheelhouse's wheels of `package`, the newest first.
pub(crate) fn wheels_of(job: &Job, package: &str) -> Vec<(Version, PathBuf)> {
    let all = job
        .request
        .wheelhouse
        .iter()
        .flat_map(|folder| files::list(folder));
    let mut wheels: Vec<_> = all
        .filter_map(|path| Some((version_in(job, files::name_of(&path), package)?, path)))
        .collect();
    wheels.sort_by(|a, b| b.cmp(a));
    wheels
}

/// A name under which [`wheels_of`] finds a file on this kind of machine.
pub(crate) fn name_for(job: &Job, package: &str, version: &Version) -> String {
    let host = job.request.host;
    let platform = match host.os {
        Os::Macos => format!("macosx_11_0_{}", host.platform_machine()),
        Os::Linux => format!("linux_{}", host.arch),
    };
    format!("{package}-{version}-py3-none-{platform}.whl")
}
