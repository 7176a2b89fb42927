//! Exchanges an installed package's files for those of a clean copy, one rename at a time.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use torchup_base::digest::{self, Digest};
use torchup_base::{Result, files};

use super::saved;
use super::stage::{self, Stage, Wanted};
use crate::job::Job;
use crate::site::Dist;
use crate::site::record::Entry;

pub(super) fn all(job: &Job, packages: &[Wanted]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let stage = stage::clean_copies(job, packages)?;
    stage
        .site
        .dists
        .iter()
        .try_for_each(|clean| one(job, &stage, clean))
}

fn one(job: &Job, stage: &Stage, clean: &Dist) -> Result<()> {
    let site = job.site();
    let is_metadata = |entry: &&Entry| {
        entry
            .path
            .split('/')
            .next()
            .is_some_and(|top| top.ends_with(".dist-info"))
    };
    let (own, others): (Vec<_>, Vec<_>) = site
        .dists
        .iter()
        .zip(&job.audit().records)
        .partition(|(dist, _)| dist.name == clean.name);
    let mut old: HashMap<&str, Vec<Digest>> = HashMap::new();
    for entry in own
        .iter()
        .flat_map(|(_, entries)| *entries)
        .filter(|entry| !is_metadata(entry))
    {
        old.entry(&entry.path).or_default().extend(entry.sha256);
    }

    for entry in stage::entries_of(clean)?
        .iter()
        .filter(|entry| !is_metadata(entry))
    {
        let as_installed = old.remove(entry.path.as_str()).unwrap_or_default();
        if !job
            .audit()
            .shared
            .contains(&(clean.name.clone(), entry.path.clone()))
        {
            put(
                job,
                &stage.site.path.join(&entry.path),
                &site.path.join(&entry.path),
                entry,
                &as_installed,
            )?;
        }
    }
    if !old.is_empty() {
        let owned_by_others: HashSet<_> = others
            .iter()
            .flat_map(|(_, entries)| *entries)
            .map(|entry| entry.path.as_str())
            .collect();
        for (path, as_installed) in old
            .iter()
            .filter(|(path, _)| !owned_by_others.contains(*path))
        {
            discard(job, &site.path.join(path), as_installed)?;
        }
    }

    // Moved away whole, not deleted in place: an interruption must not leave half a dist-info.
    for (dist, _) in own {
        files::rename(
            &dist.folder,
            &stage
                .site
                .path
                .join(format!("{}.old", files::name_of(&dist.folder))),
        )?;
    }
    files::rename(
        &clean.folder,
        &site.path.join(files::name_of(&clean.folder)),
    )
}

/// `as_installed` are the hashes that the file had when it was installed; anything else is the user's work.
fn put(job: &Job, from: &Path, to: &Path, entry: &Entry, as_installed: &[Digest]) -> Result<()> {
    match (to.symlink_metadata(), from.metadata()) {
        (Ok(present), Ok(clean))
            if (present.dev(), present.ino()) == (clean.dev(), clean.ino()) =>
        {
            return Ok(());
        }
        (Ok(present), Ok(clean)) if present.is_file() => match digest::of_file(to).ok() {
            Some(found)
                if Some(found) == entry.sha256
                    && present.mode() & 0o100 >= clean.mode() & 0o100 =>
            {
                return Ok(());
            }
            Some(found) if Some(found) == entry.sha256 || as_installed.contains(&found) => {}
            Some(_) => saved::copy(job, to)?,
            None => saved::move_aside(job, to)?,
        },
        (Ok(_), _) => saved::move_aside(job, to)?,
        // A file or a dangling link may stand where one of its folders belongs.
        (Err(_), _) => {
            let obstacle = to
                .ancestors()
                .find(|folder| folder.symlink_metadata().is_ok())
                .filter(|folder| !folder.is_dir());
            obstacle.map_or(Ok(()), |obstacle| saved::move_aside(job, obstacle))?;
        }
    }
    remove_bytecode_of(to)?;
    files::rename(from, to)
}

/// Removes a file that the clean copy does not have, and the folders that this leaves empty.
fn discard(job: &Job, path: &Path, as_installed: &[Digest]) -> Result<()> {
    if !saved::is_in_venv(job, path) {
        return Ok(());
    }
    match digest::of_file(path) {
        Ok(found) if as_installed.contains(&found) => files::remove(path)?,
        Ok(_) => saved::move_aside(job, path)?,
        Err(_) => return Ok(()),
    }
    remove_bytecode_of(path)?;
    let _ = std::fs::remove_dir(path.with_file_name("__pycache__"));
    let folders = path
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != job.site().path);
    let _ = folders
        .map(std::fs::remove_dir)
        .find(std::result::Result::is_err);
    Ok(())
}

/// Python judges a `.pyc` by its source's size and time, which an edit can leave as they were.
fn remove_bytecode_of(source: &Path) -> Result<()> {
    let Some(stem) = files::name_of(source).strip_suffix(".py") else {
        return Ok(());
    };
    let cached = files::list(&source.with_file_name("__pycache__"));
    cached
        .iter()
        .filter(|file| files::name_of(file).starts_with(&format!("{stem}.cpython-")))
        .try_for_each(|file| files::remove(file))
}
