//! After a change of Python, brings the user's own packages and files over from the old
//! site-packages.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::text::{count, some_of};
use torchup_base::{Result, files};
use torchup_venv::audit::{Arrivals, SharedStamps, Stamps, find_faults};
use torchup_venv::links::PTH_FILE;
use torchup_venv::site::Site;
use torchup_venv::site::record::{self, Entry};
use walkdir::WalkDir;

use super::context::ApplyContext;
use super::stage::Stage;
use super::swap;
use crate::package_set::PinnedPackage;
use crate::plan::CarryOver;
use crate::transaction::Exchange;
use crate::{prefix, shims};

pub(super) fn run(context: &ApplyContext, carry: &CarryOver) -> Result<String> {
    let old = Site::read(carry.from.clone());
    let mut carried = Vec::new();
    for package in &carry.packages {
        match carry_package(context, &old, package) {
            Ok(()) => carried.push(package.name.to_string()),
            Err(error) => context.warn(&format!(
                "your package {package} was not carried over: {error}"
            )),
        }
    }

    let stage = Stage::new(context)?;
    let mut exchange = context.exchange()?;
    let mut is_all_carried = carried.len() == carry.packages.len();
    match all_entries(&old) {
        Some(entries) => {
            let loose_files = stage_loose_files(context, &old, &entries, &stage, &mut exchange)?;
            if loose_files > 0 {
                carried.push(format!("{} of your own", count(loose_files, "file")));
            }
            take_out_leftovers(context, &old, &entries, &mut exchange)?;
        }
        // Without its RECORD, a package's files cannot be told from the user's.
        None => is_all_carried = false,
    }
    // The folder of the old Python goes too, unless it holds anything else.
    let mut doomed = old.path.as_path();
    if let Some(library) = doomed.parent()
        && files::list(library).len() == 1
    {
        doomed = library;
    }
    if is_all_carried {
        exchange.discard(doomed)?;
    } else {
        exchange.save(doomed)?;
    }
    exchange.place(&stage.path)?;
    exchange.commit()?;

    if carried.is_empty() {
        return Ok("there was nothing of yours to carry over".into());
    }
    Ok(format!("carried over {}", some_of(carried, 6, ", ")))
}

/// Pure Python runs under any version, so it is taken as it is and needs no index. Any other
/// package is installed anew.
fn carry_package(context: &ApplyContext, old: &Site, package: &PinnedPackage) -> Result<()> {
    let Some(entries) = entries_if_pure(old, package) else {
        return swap::in_clean_copies(context, std::slice::from_ref(package), &BTreeMap::new());
    };
    let stage = Stage::new(context)?;
    for entry in entries {
        if let Some(from) = prefix::file_of(&old.path, &entry)
            && let Some(to) = prefix::file_of(&stage.site, &entry)
            && from.is_file()
            && !to.exists()
        {
            files::link_or_copy(&from, &to)?;
        }
    }
    swap::swap(context, &[stage.read()], &[], &BTreeMap::new())
}

fn entries_if_pure(old: &Site, package: &PinnedPackage) -> Option<Vec<Entry>> {
    let dist = old
        .named(&package.name)
        .iter()
        .find(|dist| dist.version == package.version)?;
    let entries = record::read(&dist.folder).ok()?;
    let is_pure = match fs::read_to_string(dist.folder.join("WHEEL")) {
        Ok(wheel) => wheel
            .lines()
            .any(|line| line.trim().ends_with("py3-none-any")),
        // poetry installs its own project without a wheel, as one `.pth` file.
        Err(_) => entries.iter().all(|entry| !entry.path.ends_with(".so")),
    };
    if is_pure { Some(entries) } else { None }
}

/// Returns the rows of all RECORDs in the site, or `None` if one cannot be read.
fn all_entries(site: &Site) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for dist in &site.dists {
        entries.extend(record::read(&dist.folder).ok()?);
    }
    Some(entries)
}

/// Stages the files that belong to no package, and returns how many there are. Where the new
/// site-packages has such a file already, the old one is saved.
fn stage_loose_files(
    context: &ApplyContext,
    old: &Site,
    entries: &[Entry],
    stage: &Stage,
    exchange: &mut Exchange,
) -> Result<usize> {
    let owned: HashSet<&Path> = entries.iter().map(|entry| Path::new(&entry.path)).collect();
    let mut staged = 0;
    for file in WalkDir::new(&old.path).min_depth(1).into_iter().flatten() {
        let path = file.path();
        let relative = path.strip_prefix(&old.path).unwrap_or(path);
        if file.file_type().is_dir()
            || owned.contains(relative)
            || is_made_again(context, path, relative)
        {
            continue;
        }
        let new_place = context.snapshot.site.path.join(relative);
        let has_no_room =
            new_place.symlink_metadata().is_ok() || !files::nearest_existing(&new_place).is_dir();
        if has_no_room
            || relative
                .iter()
                .any(|part| files::name_of(Path::new(part)).ends_with(".dist-info"))
        {
            exchange.save(path)?;
        } else {
            files::link_or_copy(path, &stage.site.join(relative))?;
            staged += 1;
        }
    }
    Ok(staged)
}

/// Says whether a file is bytecode, or part of the venv itself.
fn is_made_again(context: &ApplyContext, path: &Path, relative: &Path) -> bool {
    let is_bytecode = path
        .parent()
        .is_some_and(|folder| folder.ends_with("__pycache__"))
        && files::name_of(path).ends_with(".pyc");
    is_bytecode
        || relative == Path::new(PTH_FILE)
        || files::name_of(relative).starts_with("_virtualenv.")
        || shims::is_shim(&context.spec.venv, path)
}

/// Saves the old packages' files that were edited, and takes out the scripts and data files that
/// no package of the new Python has.
fn take_out_leftovers(
    context: &ApplyContext,
    old: &Site,
    entries: &[Entry],
    exchange: &mut Exchange,
) -> Result<()> {
    let new = Site::read(context.snapshot.site.path.clone());
    let mut taken_over: HashSet<PathBuf> = HashSet::new();
    for dist in &new.dists {
        for entry in record::read(&dist.folder).unwrap_or_default() {
            taken_over.extend(prefix::file_of(&new.path, &entry));
        }
    }

    let arrivals = Arrivals::new(SharedStamps::read(&context.spec.settings));
    let faults = find_faults(&old.path, entries, &Stamps::default(), &arrivals);
    let faulty: HashSet<usize> = faults.iter().map(|fault| fault.index).collect();
    for (index, entry) in entries.iter().enumerate() {
        let Some(file) = prefix::file_of(&old.path, entry) else {
            continue;
        };
        let is_unproven =
            faulty.contains(&index) || (entry.sha256.is_none() && !prefix::is_metadata(entry));
        let must_leave = if file.starts_with(&old.path) {
            is_unproven
        } else {
            !taken_over.contains(&file)
        };
        if must_leave && file.is_file() && !is_behind_a_link(&file, &old.path) {
            exchange.displace(&file)?;
        }
    }
    Ok(())
}

/// Such a file may lie in the user's checkout. The link itself is carried over or saved.
fn is_behind_a_link(file: &Path, site: &Path) -> bool {
    let mut folders = file
        .ancestors()
        .skip(1)
        .take_while(|folder| !site.starts_with(folder) && !folder.ends_with("bin"));
    folders.any(Path::is_symlink)
}
