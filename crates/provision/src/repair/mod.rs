//! Mends what the audit found.
//!
//! A clean copy is installed to one side and checked before the venv is touched, and then only the files that
//! differ are exchanged. So a repair that cannot get its packages changes nothing.

pub(crate) mod saved;
mod stage;
mod swap;

use std::path::Path;

use pep440_rs::Version;
use pep508_rs::PackageName;
use stage::Wanted;
use torchup_base::text::{count, some_of};
use torchup_base::{Result, files};
use torchup_profile::builds::{self, Index};

use crate::job::Job;
use crate::site::{Dist, torch_name};
use crate::uv::{self, wheelhouse};

/// The damaged packages to restore here. One that a later step replaces anyway is left to that step.
pub(crate) fn to_restore(job: &Job) -> Vec<PackageName> {
    let is_ours_to_mend = |name: &&PackageName| {
        let has_given_up = job.beyond_repair.contains(name) && !job.needs().managed.contains(name);
        let is_outdated = job.site().get(name).is_none()
            && wanted(job, name).is_none_or(|lost| !profile_allows(job, name, &lost.version));
        let is_inherited = job
            .base
            .as_ref()
            .is_some_and(|base| base.kept.contains(name));
        !(has_given_up
            || is_outdated
            || is_inherited
            || job.is_extension(name)
            || job.needs().will_replace(name))
    };
    job.audit()
        .damaged
        .keys()
        .filter(is_ours_to_mend)
        .cloned()
        .collect()
}

/// Mends, and says how.
pub(crate) fn mend(job: &mut Job) -> Result<String> {
    let mut restored = Vec::new();
    // A restored package can bring its dependencies' damage to light. None gets a second try.
    loop {
        job.report_damage(job.audit().findings());
        let names: Vec<_> = to_restore(job)
            .into_iter()
            .filter(|name| restored.iter().all(|done: &Wanted| &done.name != name))
            .collect();
        if names.is_empty() {
            break;
        }
        let (managed, users): (Vec<_>, Vec<_>) = names
            .iter()
            .filter_map(|name| wanted(job, name))
            .partition(|package| job.needs().managed.contains(&package.name));
        swap::all(job, &managed)?;
        restored.extend(managed);
        for package in users {
            match swap::all(job, std::slice::from_ref(&package)) {
                Ok(()) => restored.push(package),
                Err(error) => {
                    job.warn(&format!(
                        "your own package {package} is damaged, and stays so: {error}"
                    ));
                    job.beyond_repair.insert(package.name);
                }
            }
        }
        job.forget_disk();
    }
    let mut done = Vec::from_iter(
        (!restored.is_empty()).then(|| format!("restored {}", some_of(restored, 4, ", "))),
    );
    done.extend(clear_loose_files(job)?);
    match to_restore(job).as_slice() {
        [] if done.is_empty() => Ok("nothing could be mended".into()),
        [] => Ok(done.join("; ")),
        names => Err(crate::steps::had_no_effect(&format!(
            "there is still damage in {}",
            some_of(names, 5, ", ")
        ))),
    }
}

fn clear_loose_files(job: &mut Job) -> Result<Vec<String>> {
    let (site, audit) = (&job.site().path, job.audit());
    let mut done = Vec::new();
    if !audit.bad_bytecode.is_empty() {
        audit
            .bad_bytecode
            .iter()
            .try_for_each(|path| files::remove(&site.join(path)))?;
        done.push(format!(
            "removed {}",
            count(audit.bad_bytecode.len(), "corrupt .pyc file")
        ));
    }
    for stray in audit.strays.iter().filter(|stray| stray.breaks) {
        saved::move_aside(job, &site.join(&stray.name))?;
        done.push(format!("moved {} aside", stray.name));
    }
    if !done.is_empty() {
        job.forget_disk();
    }
    Ok(done)
}

/// Before uv exchanges packages: saves their edited files, and takes away metadata on which uv would stop.
pub(crate) fn prepare_for_replacement(job: &Job) -> Result<()> {
    saved::edits(job, |name| job.needs().will_replace(name))?;
    let is_in_the_way = |dist: &&Dist| {
        !dist.has_metadata() || (job.needs().will_replace(&dist.name) && !dist.is_readable())
    };
    job.site()
        .dists
        .iter()
        .filter(is_in_the_way)
        .try_for_each(|dist| saved::move_aside(job, &dist.folder))
}

/// Installs a built wheel in place of whatever has its name.
pub(crate) fn install_wheel(job: &mut Job, name: &PackageName, wheel: &Path) -> Result<()> {
    let version = files::name_of(wheel)
        .split('-')
        .nth(1)
        .and_then(|version| version.parse().ok())
        .unwrap_or_else(|| Version::new([0]));
    let line = format!("{name} @ {}", uv::file_url(wheel));
    swap::all(
        job,
        &[Wanted {
            name: name.clone(),
            version,
            line,
            torch_index: None,
        }],
    )?;
    job.forget_disk();
    Ok(())
}

/// Installs the same release as `dist`, which lies in another site-packages.
pub(crate) fn reinstall(job: &Job, dist: &Dist) -> Result<()> {
    swap::all(
        job,
        &[wanted_as(
            job,
            &dist.name,
            &dist.version,
            dist.direct.as_deref(),
        )],
    )
}

/// The index that a version's label names, as in `2.13.0+cu126`, unless a wheelhouse serves instead.
pub(crate) fn torch_index_of(job: &Job, version: &Version) -> Option<Index> {
    let in_wheelhouse = wheelhouse::wheels_of(job, "torch")
        .iter()
        .any(|(wheel, _)| wheel.local() == version.local());

    // A Mac's nightly has no label.
    let build = builds::table()
        .find(&builds::local_label(version).or(version.is_dev().then(|| "cpu".into()))?)?;
    (!in_wheelhouse && !job.request.has_only_a_wheelhouse()).then_some(Index {
        build,
        is_nightly: version.is_dev(),
    })
}

/// The release that a damaged package had. Of a doubled one: the one that the profile allows and the receipt knows.
fn wanted(job: &Job, name: &PackageName) -> Option<Wanted> {
    let entry = job
        .receipt
        .as_ref()
        .and_then(|receipt| receipt.packages.get(name));
    let remembered = job.remembered_versions().remove(name);
    let rank = |dist: &&Dist| {
        (
            profile_allows(job, name, &dist.version),
            Some(&dist.version) == remembered.as_ref(),
            dist.installed_ms,
        )
    };
    let Some(dist) = job.site().named(name).iter().max_by_key(rank) else {
        return entry.map(|entry| wanted_as(job, name, &entry.version, entry.direct.as_deref()));
    };
    let lost_its_address = entry.filter(|entry| {
        entry.version == dist.version
            && (dist.installed_ms.is_none() || entry.installed_ms == dist.installed_ms)
    });
    Some(wanted_as(
        job,
        name,
        &dist.version,
        dist.direct
            .as_deref()
            .or(lost_its_address.and_then(|entry| entry.direct.as_deref())),
    ))
}

fn wanted_as(job: &Job, name: &PackageName, version: &Version, direct: Option<&str>) -> Wanted {
    // Only the profile has the credentials of an address.
    let with_credentials = |need: &&torchup_profile::Requirement| {
        &need.name == name && need.to_string() != torchup_base::redact(&need.to_string())
    };
    let of_profile = job
        .profile()
        .packages
        .iter()
        .find(with_credentials)
        .map(ToString::to_string);
    let line = of_profile
        .or(direct.map(Into::into))
        .unwrap_or_else(|| format!("{name}==={version}"));
    let is_of_torch = *name == torch_name() || builds::table().is_tied_to_torch(name);
    // Triton's version names no build, so one that the default index lacks is looked for where torch came from.
    let is_special_triton =
        name.as_ref().contains("triton") && (name.as_ref() != "triton" || version.is_local());
    let torch = job.site().get(&torch_name()).filter(|_| is_special_triton);
    let torch_index = torch_index_of(job, torch.map_or(version, |torch| &torch.version))
        .filter(|_| is_of_torch && direct.is_none());
    Wanted {
        name: name.clone(),
        version: version.clone(),
        line,
        torch_index,
    }
}

fn profile_allows(job: &Job, name: &PackageName, version: &Version) -> bool {
    let torch_fits = job.target.torch.as_ref().is_none_or(|torch| {
        *name != torch_name() || torch.version_incompatibility(version).is_none()
    });
    torch_fits
        && job
            .profile()
            .packages
            .iter()
            .all(|need| &need.name != name || need.allows(version))
}
