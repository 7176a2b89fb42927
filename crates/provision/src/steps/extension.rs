//! One extension, compiled against this environment's torch.

use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::{Extension, Source};

use super::{Need, Step, packages};
use crate::extension::cache::Key;
use crate::extension::{self, source, toolchain};
use crate::job::Job;
use crate::repair;
use crate::site::{Dist, torch_name};

pub(super) struct BuildExtension<'a>(pub(super) &'a Extension);

impl Step for BuildExtension<'_> {
    fn id(&self) -> String {
        format!("extension:{}", self.0.name)
    }

    fn inspect(&self, job: &mut Job) -> Need {
        if job.is_skipped(self.0) {
            return Need::Skipped("left out by --skip".into());
        }
        let key = Key::of(job, self.0);
        let Some(dist) = job.site().get(&self.0.name.normalized) else {
            let how = if key.has_a_wheel() {
                "its built wheel is cached".into()
            } else {
                format!("to be compiled{}", key.purpose())
            };
            return Need::Work(format!("{} is not installed yet; {how}", self.0.source));
        };
        let fault = match key.compare_with_installed(self.0, dist) {
            Some(difference) => difference,
            None => doubt_about_foreign(job, self.0, dist, &key),
        };
        let damage = || {
            job.audit()
                .damaged
                .contains_key(&dist.name)
                .then(|| "its files are damaged".to_owned())
        };
        fault.or_else(damage).map_or_else(
            || Need::Met(format!("{}{}", dist.version, key.purpose())),
            Need::Work,
        )
    }

    fn obstacles(&self, job: &Job) -> Vec<Error> {
        let Extension { name, torch, .. } = self.0;
        let mut obstacles = Vec::new();
        if let Some((range, wanted)) = torch.as_ref().zip(torch_version(job))
            && !range.contains(&wanted)
        {
            let message = format!("{name} builds only with torch {range}, not {wanted}");
            obstacles.push(Error::new(
                ErrorKind::ExtensionTorchMismatch,
                message,
                format!("use such a torch, or `--skip {name}`"),
            ));
        }
        if !job.request.host_is_remote && !Key::of(job, self.0).has_a_wheel() {
            obstacles.extend(source::obstacle(job, self.0));
            obstacles.extend(toolchain::obstacles(job, self.0));
        }
        obstacles
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let (wheel, how) = extension::wheel(job, self.0)?;
        repair::install_wheel(job, &self.0.name.normalized, &wheel)?;
        let needed = packages::close_gaps(job)?;
        Ok([how]
            .into_iter()
            .chain(needed)
            .collect::<Vec<_>>()
            .join("; "))
    }
}

/// The profile's version stands in where there is no target, so that preflight can report everything at once.
fn torch_version(job: &Job) -> Option<pep440_rs::Version> {
    match job.torch() {
        Some(torch) => torch.version?.parse().ok(),
        None => Some(
            job.profile()
                .torch
                .as_ref()?
                .pinned_version(job.request.torch_build.as_ref())?
                .version
                .clone(),
        ),
    }
}

/// Why a copy that torchup did not build must go. One that a venv had before torchup first saw it may stay.
fn doubt_about_foreign(job: &Job, extension: &Extension, dist: &Dist, key: &Key) -> Option<String> {
    const SAME_INSTALL_MS: i64 = 5000;
    let blamed = job
        .failed_checks
        .as_ref()
        .is_some_and(|text| text.replace('_', "-").contains(dist.name.as_ref()));
    if blamed {
        return Some("it fails its check, and torchup did not build it".into());
    }
    if let Source::Package { package } = &extension.source
        && !package.allows(&dist.version)
    {
        return Some(format!(
            "it is {}, but the profile needs {package}",
            dist.version
        ));
    }
    if let Some((receipt, entry)) = job
        .receipt
        .as_ref()
        .and_then(|receipt| Some((receipt, receipt.packages.get(&dist.name)?)))
    {
        match receipt.adopted.get(&dist.name) {
            Some(adopted) if *adopted != key.name => return Some(key.difference_from(adopted)),
            Some(_) if entry.installed_ms == dist.installed_ms => return None,
            None if !entry.by_torchup => {}
            _ => return Some("it was replaced by a build that torchup did not make".into()),
        }
    }
    let torch_ms = job
        .site()
        .get(&torch_name())
        .and_then(|torch| torch.installed_ms);
    let is_older = torch_ms
        .zip(dist.installed_ms)
        .is_some_and(|(torch, own)| own + SAME_INSTALL_MS < torch);
    let is_new_torch = job.needs().will_replace(&torch_name()) || job.has_installed_torch;
    (is_older || is_new_torch).then(|| "it was built before this torch was installed".into())
}
