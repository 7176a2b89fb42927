//! torch and the profile's packages, in one resolution, so that no library can swap torch.

use pep508_rs::PackageName;
use torchup_base::text::{count, some_of};
use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_profile::builds::{self};

use super::{Need, Step};
use crate::audit::Unpacked;
use crate::inherit::resolve;
use crate::job::Job;
use crate::repair;
use crate::site::{Gap, Needs, torch_name};
use crate::uv::{self};
use crate::wanted::{install_keeping_versions, own_torch, profile_install, torch_source};

pub(super) struct Packages;

impl Step for Packages {
    fn id(&self) -> String {
        "packages".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        let gaps = &job.needs().gaps;
        let torch = job.torch().map(|torch| torch.to_string());
        if job.site().dists.is_empty() && !gaps.is_empty() {
            let index = own_torch(job).map(|wanted| match torch_source(job, wanted) {
                _ if job.request.lock.is_some() => " as locked".into(),
                (_, Some(index)) => {
                    format!(" from {}", index.url(torchup_base::Settings::of_process()))
                }
                _ if job.request.wheelhouse.is_some() => String::new(),
                _ => " from the default index".into(),
            });
            let names = torch
                .zip(index)
                .map(|(torch, index)| torch + &index)
                .into_iter()
                .chain(job.profile().packages.iter().map(ToString::to_string));
            return Need::Work(format!("not installed yet: {}", some_of(names, 8, ", ")));
        }
        if !gaps.is_empty() {
            return Need::Work(some_of(gaps.iter().map(|gap| &gap.text), 3, "; "));
        }
        match dropped(job) {
            names if names.is_empty() => Need::Met(format!(
                "{}{}",
                count(job.site().dists.len(), "package"),
                with(torch)
            )),
            names => Need::Work(format!(
                "the profile no longer needs {}",
                some_of(names, 5, ", ")
            )),
        }
    }

    fn report_findings(&self, job: &Job) {
        let is_extra =
            |name: &&PackageName| job.request.lock.is_some() && !job.needs().managed.contains(name);
        let (doomed, names) = (dropped(job), job.site().dists.iter().map(|dist| &dist.name));
        let extra: Vec<_> = names
            .filter(is_extra)
            .filter(|name| !doomed.contains(name))
            .collect();
        if !extra.is_empty() {
            job.warn(&format!(
                "the venv also holds packages of yours that the lock lacks: {}",
                some_of(extra, 5, ", ")
            ));
        }
    }

    fn obstacles(&self, job: &Job) -> Vec<Error> {
        job.base
            .iter()
            .flat_map(|base| resolve::obstacles(job, base))
            .collect()
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let mut done = Vec::new();
        done.extend(close_gaps(job)?);
        let dropped = dropped(job);
        if !dropped.is_empty() {
            uv::uninstall(job, &dropped)?;
            done.push(format!("removed {}", some_of(dropped, 5, ", ")));
            audit_after_uv(job)?;
        }
        Ok(done.join("; "))
    }
}

fn with(torch: Option<String>) -> String {
    torch
        .map(|torch| format!(", with {torch}"))
        .unwrap_or_default()
}

/// Installs what the profile lacks, if anything, and says what that was.
pub(super) fn close_gaps(job: &mut Job) -> Result<Option<String>> {
    if job.needs().gaps.is_empty() {
        return Ok(None);
    }
    repair::prepare_for_replacement(job)?;
    let had_torch = job.site().torch().is_some() && !job.needs().will_replace(&torch_name());
    let mut install = profile_install(job);
    if job.needs().will_replace(&torch_name()) {
        // uv cannot tell the builds apart, and a companion is tied to the build that it came with.
        let companions = builds::table()
            .companions
            .iter()
            .map(|name| name.normalized.clone());
        install = install.with_flags(
            companions
                .chain([torch_name()])
                .map(|name| format!("--reinstall-package={name}")),
        );
    }
    let (installed, unpacked) = Unpacked::during(&job.venv().state(), || {
        install_keeping_versions(job, install)
    });
    let installed = installed?;
    job.unpacked = unpacked;
    job.forget_disk();
    refuse_wrong_build(job)?;
    refuse_incomplete_lock(job)?;
    job.has_installed_torch |= !had_torch && job.site().torch().is_some();
    // uv has now seen and accepted these. One gap can hide another beneath it.
    loop {
        let debatable: Vec<_> = job
            .needs()
            .gaps
            .iter()
            .filter(|gap| gap.is_debatable)
            .map(|gap| gap.text.clone())
            .collect();
        if debatable.is_empty() {
            break;
        }
        job.tolerated.extend(debatable);
        job.forget_disk();
    }
    audit_after_uv(job)?;
    let torch = job
        .torch()
        .filter(|_| !had_torch)
        .map(|torch| torch.to_string());
    Ok(Some(match installed.len() {
        0 => "uv found the installed packages right".into(),
        1..=3 => format!("installed {}", installed.join(", ")),
        number => format!("installed {number} packages{}", with(torch)),
    }))
}

/// uv links from a cache that may hold damage, and removing a package can take another's files along.
fn audit_after_uv(job: &mut Job) -> Result<()> {
    job.forget_disk();
    job.progress("checking the files", None);
    repair::mend(job).map(drop)
}

/// An extension can need a package that only its build reveals.
fn refuse_incomplete_lock(job: &Job) -> Result<()> {
    let is_unlocked = |gap: &&Gap| {
        job.request.lock.is_some_and(|lock| {
            gap.is_missing
                && lock
                    .packages()
                    .iter()
                    .all(|package| package.name != gap.name)
        })
    };
    let Some(gap) = job.needs().gaps.iter().find(is_unlocked) else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::BadLock,
        format!("the lock lacks a package: {}", gap.text),
        format!(
            "add {} to the profile's packages, and lock it again",
            gap.name
        ),
    ))
}

fn refuse_wrong_build(job: &Job) -> Result<()> {
    let Some((installed, wanted)) = job.site().torch().zip(own_torch(job)) else {
        return Ok(());
    };
    let Some(objection) = installed.objection(wanted) else {
        return Ok(());
    };
    let kind = if installed.build.as_deref() == Some("cpu") {
        "cpu-only-torch"
    } else {
        "wrong-torch-build"
    };
    let fix = format!(
        "give the index or the wheelhouse torch {}+{}, and remove any setting of uv's that redirects torch",
        installed.version.clone().without_local(),
        wanted.build.name
    );
    Err(Error::new(
        kind,
        format!("the wrong torch was delivered: {objection}"),
        fix,
    )
    .in_layer(Layer::TorchBuild))
}

/// What torchup installed for an earlier profile, and neither this one nor any of the user's own packages needs.
fn dropped(job: &Job) -> Vec<PackageName> {
    let Some(receipt) = job
        .receipt
        .as_ref()
        .filter(|receipt| receipt.is_of_another_request(job))
    else {
        return Vec::new();
    };
    let others = job
        .site()
        .dists
        .iter()
        .filter(|dist| !job.needs().managed.contains(&dist.name));
    let (ours, theirs): (Vec<_>, Vec<_>) = others.partition(|dist| {
        receipt.packages.get(&dist.name).is_some_and(|entry| {
            entry.by_torchup && entry.version == dist.version && entry.direct == dist.direct
        })
    });
    let in_use = Needs::beneath(job, theirs.into_iter());
    ours.into_iter()
        .map(|dist| dist.name.clone())
        .filter(|name| !in_use.contains(name))
        .collect()
}
