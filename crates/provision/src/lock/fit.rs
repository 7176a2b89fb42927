//! Whether a lock is for this machine.

use pep440_rs::Version;
use torchup_base::{Error, ErrorKind, Layer};
use torchup_host::Host;
use torchup_profile::TorchTarget;

use super::format::LockedPackage;
use super::stored::Lock;

const FIX: &str = "make one for this machine: `torchup detect --json > host.json` here, \
                   then `torchup lock --host host.json` or `torchup bundle --host host.json`";

impl Lock {
    /// Returns an error if the lock is for another system or processor.
    pub fn wrong_platform(&self, host: &Host) -> Option<Error> {
        let facts = self.facts();
        if facts.os == host.os && facts.arch == host.arch {
            return None;
        }
        Some(self.is_for(&format!(
            "{} {}, and this machine is {} {}",
            facts.os, facts.arch, host.os, host.arch
        )))
    }

    /// Returns the reasons for which its wheels would not run on this glibc, GPU or driver.
    pub(crate) fn incompatibilities(&self, host: &Host, torch: Option<&TorchTarget>) -> Vec<Error> {
        let mut problems = Vec::new();
        if let Some(needed) = self.minimum_glibc()
            && let Some(Ok(own)) = host.glibc.as_deref().map(str::parse::<Version>)
            && own < needed
        {
            problems.push(self.is_for(&format!(
                "glibc {needed} or later, and this machine has {own}"
            )));
        }
        if let Some(torch) = torch
            && let Some(locked) = &self.facts().torch
            && let Some(Ok(version)) = locked.version.as_deref().map(str::parse::<Version>)
            && let Some(why) = torch
                .build
                .incompatibility(&version, torch.device, &torch.hardware)
        {
            problems.push(self.is_for(&format!("another GPU or driver: {why}")));
        }
        problems
    }

    /// Returns the oldest glibc on which every package has a wheel that runs.
    pub(crate) fn minimum_glibc(&self) -> Option<Version> {
        let minor = self
            .packages()
            .iter()
            .filter_map(oldest_glibc_minor)
            .max()?;
        Some(Version::new([2, minor]))
    }

    fn is_for(&self, other: &str) -> Error {
        let message = format!("{} is for {other}", self.path.display());
        Error::new(ErrorKind::WrongPlatform, message, FIX).in_layer(Layer::TorchBuild)
    }
}

/// Reads tags such as `manylinux_2_28_x86_64`, of which a wheel's name can have several.
fn oldest_glibc_minor(package: &LockedPackage) -> Option<u64> {
    let mut minors = Vec::new();
    for wheel in &package.wheels {
        for tag in wheel.name().split("manylinux_2_").skip(1) {
            if let Some(Ok(minor)) = tag.split('_').next().map(str::parse) {
                minors.push(minor);
            }
        }
    }
    minors.into_iter().min()
}
