//! After a change of Python, brings the user's own packages and files over from the old site-packages.

use std::collections::HashSet;
use std::path::Path;

use torchup_base::text::{count, some_of};
use torchup_base::{Result, files};

use super::{Need, Step};
use crate::audit::{self, Stamps};
use crate::inherit::links::PTH_FILE;
use crate::job::Job;
use crate::repair::{self, saved};
use crate::site::{Dist, Site, record};

pub(super) struct Carry;

impl Step for Carry {
    fn id(&self) -> String {
        "carry-over".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        match old_minors(job).first() {
            Some(minor) => Need::Work(format!("what you added is still under Python 3.{minor}")),
            None => Need::Absent,
        }
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let (mut packages, mut loose) = (Vec::new(), 0);
        for minor in old_minors(job) {
            let old = Site::read(job.venv().site_packages(minor));
            let mut is_all_carried = true;
            for dist in old.dists.iter() {
                if !is_users(job, dist) {
                    continue;
                }
                match carry_package(job, &old, dist) {
                    Ok(()) => packages.push(dist.name.clone()),
                    Err(error) => {
                        is_all_carried = false;
                        job.warn(&format!(
                            "your package {} {} was not carried over: {error}",
                            dist.name, dist.version
                        ));
                    }
                }
                job.forget_disk();
            }
            let is_clean = carry_files(job, &old, &mut loose)?;
            if is_all_carried && is_clean {
                // Renamed first, so that an interruption leaves no half of it to be taken for damage.
                let doomed = job.venv().state().join("old-site-packages");
                files::remove(&doomed)?;
                files::rename(&old.path, &doomed)?;
                files::remove(&doomed)?;
            } else {
                saved::move_aside(job, &old.path)?;
            }
            let _ = old.path.parent().map(std::fs::remove_dir);
        }
        job.forget_disk();
        let names = if packages.is_empty() {
            "no package".into()
        } else {
            some_of(packages, 5, ", ")
        };
        Ok(format!(
            "carried over {names} and {} of your own",
            count(loose, "file")
        ))
    }
}

fn old_minors(job: &Job) -> Vec<u64> {
    let current = job.python.as_ref().map(|python| python.minor());
    job.venv()
        .site_minors()
        .into_iter()
        .filter(|&minor| !job.request.host_is_remote && Some(minor) != current)
        .collect()
}

fn is_users(job: &Job, dist: &Dist) -> bool {
    let entry = job
        .receipt
        .as_ref()
        .and_then(|receipt| receipt.packages.get(&dist.name));
    let is_ours = entry.is_some_and(|entry| entry.by_torchup)
        || job.needs().managed.contains(&dist.name)
        || job
            .base
            .as_ref()
            .is_some_and(|base| base.kept.contains(&dist.name));
    !is_ours && job.site().get(&dist.name).is_none()
}

/// Pure Python runs under any version, so it is taken as it is and needs no index. The rest is installed anew.
fn carry_package(job: &Job, old: &Site, dist: &Dist) -> Result<()> {
    let wheel = std::fs::read_to_string(dist.folder.join("WHEEL")).unwrap_or_default();
    let is_pure = wheel.lines().any(|line| line.trim() == "Tag: py3-none-any");
    let Some(mut entries) = record::read(&dist.folder).ok().filter(|_| is_pure) else {
        return repair::reinstall(job, dist);
    };
    // The metadata goes last and its INSTALLER at the very end, so that a cut-off copy reads as half-finished.
    entries.sort_by_key(|entry| {
        (
            entry.path.contains(".dist-info/"),
            entry.path.ends_with("/INSTALLER"),
        )
    });
    let inside = entries
        .iter()
        .filter(|entry| !entry.path.starts_with("../") && !entry.path.starts_with('/'));
    for entry in inside.filter(|entry| old.path.join(&entry.path).exists()) {
        copy_if_absent(
            &old.path.join(&entry.path),
            &job.site().path.join(&entry.path),
        )?;
    }
    Ok(())
}

/// Copies the files that belong to no package, and saves those that were edited.
/// False if something is left that exists nowhere else.
fn carry_files(job: &Job, old: &Site, carried: &mut usize) -> Result<bool> {
    let records: Vec<_> = old
        .dists
        .iter()
        .map(|dist| record::read(&dist.folder).ok())
        .collect();
    // Without its RECORD, a package's files cannot be told from the user's.
    let Some(records) = records.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let entries: Vec<_> = records
        .iter()
        .flatten()
        .filter(|entry| !entry.path.starts_with("../"))
        .collect();
    for (entry, _) in audit::files::check(&old.path, &entries, &Stamps::default())
        .faults
        .iter()
        .map(|&(index, fault)| (entries[index], fault))
    {
        saved::copy(job, &old.path.join(&entry.path))?;
    }
    let owned: HashSet<_> = entries.iter().map(|entry| Path::new(&entry.path)).collect();
    let walk = walkdir::WalkDir::new(&old.path)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != "__pycache__");
    for file in walk.flatten().filter(|entry| !entry.file_type().is_dir()) {
        let relative = file.path().strip_prefix(&old.path).unwrap_or(file.path());
        if owned.contains(relative)
            || relative == Path::new(PTH_FILE)
            || files::name_of(relative).starts_with("_virtualenv.")
        {
            continue;
        }
        if copy_if_absent(file.path(), &job.site().path.join(relative))? {
            *carried += 1;
        } else {
            saved::copy(job, file.path())?;
        }
    }
    Ok(true)
}

fn copy_if_absent(from: &Path, to: &Path) -> Result<bool> {
    let is_absent = to.symlink_metadata().is_err();
    if is_absent {
        files::link_or_copy(from, to)?;
    }
    Ok(is_absent)
}
