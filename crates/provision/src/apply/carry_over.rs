//! After a change of Python, brings the user's own packages and files over from the old
//! site-packages.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use torchup_base::text::{count, some_of};
use torchup_base::{Result, files};
use torchup_venv::audit::hash_all;
use torchup_venv::links::PTH_FILE;
use torchup_venv::site::Site;
use torchup_venv::site::record::{self, Entry};
use walkdir::WalkDir;

use super::context::ApplyContext;
use super::swap;
use crate::package_set::PinnedPackage;
use crate::plan::CarryOver;

pub(super) fn run(context: &ApplyContext, carry: &CarryOver) -> Result<String> {
    let old = Site::read(carry.from.clone());
    let mut carried = Vec::new();
    for package in &carry.packages {
        match carry_package(context, &old, package) {
            Ok(()) => carried.push(&package.name),
            Err(error) => context.warn(&format!(
                "your package {package} was not carried over: {error}"
            )),
        }
    }

    let mut loose_files = 0;
    let mut is_all_carried = carried.len() == carry.packages.len();
    match all_entries(&old) {
        Some(entries) => loose_files = carry_files(context, &old, &entries)?,
        // Without its RECORD, a package's files cannot be told from the user's.
        None => is_all_carried = false,
    }

    if is_all_carried {
        // It is renamed first, so that an interruption leaves no half of it to be taken for damage.
        let doomed = context.spec.venv.state_dir().join("old-site-packages");
        files::remove(&doomed)?;
        files::rename(&old.path, &doomed)?;
        files::remove(&doomed)?;
    } else {
        context.move_aside(&old.path)?;
    }
    if let Some(library) = old.path.parent() {
        // The folder stays if it holds anything else.
        let _ = fs::remove_dir(library);
    }

    let packages = if carried.is_empty() {
        "no package".into()
    } else {
        some_of(carried, 5, ", ")
    };
    Ok(format!(
        "carried over {packages} and {} of your own",
        count(loose_files, "file")
    ))
}

/// Pure Python runs under any version, so it is taken as it is and needs no index. Any other
/// package is installed anew.
fn carry_package(context: &ApplyContext, old: &Site, package: &PinnedPackage) -> Result<()> {
    let Some(mut entries) = entries_if_pure(old, package) else {
        return swap::in_clean_copies(context, std::slice::from_ref(package), &BTreeMap::new());
    };
    // The metadata goes last and its INSTALLER at the very end, so that a copy which is cut off
    // reads as a half-finished install.
    entries.sort_by_key(|entry| {
        (
            entry.path.contains(".dist-info/"),
            entry.path.ends_with("/INSTALLER"),
        )
    });
    for entry in entries {
        let from = old.path.join(&entry.path);
        let is_inside = !entry.path.starts_with("../") && !entry.path.starts_with('/');
        if is_inside && from.exists() {
            copy_if_absent(&from, &context.snapshot.site.path.join(&entry.path))?;
        }
    }
    Ok(())
}

fn entries_if_pure(old: &Site, package: &PinnedPackage) -> Option<Vec<Entry>> {
    let dist = old
        .named(&package.name)
        .iter()
        .find(|dist| dist.version == package.version)?;
    let wheel = fs::read_to_string(dist.folder.join("WHEEL")).ok()?;
    if wheel.lines().any(|line| line.trim() == "Tag: py3-none-any") {
        record::read(&dist.folder).ok()
    } else {
        None
    }
}

/// Returns the rows of all RECORDs that lie in the site, or `None` if one cannot be read.
fn all_entries(site: &Site) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for dist in &site.dists {
        entries.extend(record::read(&dist.folder).ok()?);
    }
    entries.retain(|entry| !entry.path.starts_with("../"));
    Some(entries)
}

/// Saves the packages' files that were edited, and copies the files that belong to no package.
/// Returns how many it has copied.
fn carry_files(context: &ApplyContext, old: &Site, entries: &[Entry]) -> Result<usize> {
    for fault in hash_all(&old.path, entries) {
        context.save_copy(&old.path.join(&entries[fault.index].path))?;
    }

    let owned: HashSet<&Path> = entries.iter().map(|entry| Path::new(&entry.path)).collect();
    let mut copied = 0;
    let walk = WalkDir::new(&old.path).into_iter();
    for file in walk
        .filter_entry(|entry| entry.file_name() != "__pycache__")
        .flatten()
    {
        let relative = file.path().strip_prefix(&old.path).unwrap_or(file.path());
        let is_part_of_a_venv =
            relative == Path::new(PTH_FILE) || files::name_of(relative).starts_with("_virtualenv.");
        if file.file_type().is_dir() || owned.contains(relative) || is_part_of_a_venv {
            continue;
        }
        if copy_if_absent(file.path(), &context.snapshot.site.path.join(relative))? {
            copied += 1;
        } else {
            context.save_copy(file.path())?;
        }
    }
    Ok(copied)
}

/// Returns false if something is at `to` already.
fn copy_if_absent(from: &Path, to: &Path) -> Result<bool> {
    if to.symlink_metadata().is_ok() {
        return Ok(false);
    }
    files::link_or_copy(from, to)?;
    Ok(true)
}
