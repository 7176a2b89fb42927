//! Whether a lock is for this machine.

use pep440_rs::Version;
use torchup_base::{Error, ErrorKind, Layer};
use torchup_profile::Source;

use super::{Lock, Package};
use crate::extension::tree;
use crate::job::Job;

const FIX: &str = "make one for this machine: `torchup detect --json > host.json` here, then `torchup lock --host host.json` or `torchup bundle --host host.json`";

impl Lock {
    pub(crate) fn obstacles(&self, job: &Job) -> Vec<Error> {
        let (facts, host) = (&self.document.tool.torchup, job.request.host);
        let refuse = |problem: String| {
            Error::new(
                ErrorKind::WrongPlatform,
                format!("{} is for {problem}", self.path.display()),
                FIX,
            )
            .in_layer(Layer::TorchBuild)
        };
        if (facts.os, &facts.arch) != (host.os, &host.arch) {
            return vec![refuse(format!(
                "{} {}, and this machine is {} {}",
                facts.os, facts.arch, host.os, host.arch
            ))];
        }
        let own_glibc = host
            .glibc
            .as_ref()
            .and_then(|version| version.parse::<Version>().ok());
        let glibc = self
            .glibc()
            .zip(own_glibc)
            .filter(|(needed, own)| own < needed);
        let glibc = glibc
            .map(|(needed, own)| format!("glibc {needed} or later, and this machine has {own}"));
        let torch = job.target.torch.as_ref().and_then(|torch| {
            let version = facts.torch.as_ref()?.version.as_ref()?.parse().ok()?;
            Some(format!(
                "another GPU or driver: {}",
                torch
                    .build
                    .incompatibility(&version, torch.device, &torch.hardware)?
            ))
        });
        glibc
            .into_iter()
            .chain(torch)
            .map(refuse)
            .chain(self.edited_sources(job))
            .collect()
    }

    /// The oldest that runs all of its wheels.
    pub(crate) fn glibc(&self) -> Option<Version> {
        let oldest_for = |package: &Package| {
            let names: Vec<_> = package.wheels.iter().map(|wheel| wheel.name()).collect();
            let minors = names
                .iter()
                .flat_map(|name| name.split("manylinux_2_").skip(1));
            minors
                .filter_map(|rest| rest.split('_').next()?.parse::<u64>().ok())
                .min()
        };
        self.packages()
            .iter()
            .filter_map(oldest_for)
            .max()
            .map(|minor| Version::new([2, minor]))
    }

    fn edited_sources(&self, job: &Job) -> Vec<Error> {
        let extensions = job
            .profile()
            .extensions
            .iter()
            .filter(|extension| self.sources.is_none() && !job.is_skipped(extension));
        let edited = extensions.filter_map(|extension| {
            let Source::Path { path } = &extension.source else {
                return None;
            };
            (tree::fingerprint(path).ok()? != self.extension(&extension.name.normalized)?.revision)
                .then_some(path)
        });
        let refuse = |path: &std::path::PathBuf| {
            Error::new(
                ErrorKind::ChecksumMismatch,
                format!("{} has changed since it was locked", path.display()),
                "restore it, or run `torchup lock` again",
            )
        };
        edited.map(refuse).collect()
    }
}
