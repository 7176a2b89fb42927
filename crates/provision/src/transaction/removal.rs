//! Takes one package out of a venv. Its own files go to the store, and any others are saved.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use torchup_base::{Result, files};
use torchup_venv::audit::{Arrivals, find_faults};
use torchup_venv::site::Dist;
use torchup_venv::site::record::Entry;
use walkdir::WalkDir;

use super::exchange::Exchange;
use crate::generations::{PackageStore, package_key};
use crate::prefix;

pub(crate) struct Departure<'a> {
    pub(crate) dist: &'a Dist,
    pub(crate) entries: &'a [Entry],
    /// The files that stay, because another package or the clean copy of this one owns them too.
    pub(crate) staying: &'a HashSet<PathBuf>,
    /// The same build comes back, so the store has no use for this one.
    pub(crate) is_repair: bool,
}

pub(crate) fn take_out_package(exchange: &mut Exchange, departure: &Departure) -> Result<()> {
    let snapshot = exchange.snapshot;
    let venv = snapshot.venv.path();
    let site = &snapshot.site.path;
    let stored = free_place_in_store(exchange, departure)?;

    let mut entries = Vec::new();
    let mut folders = HashSet::new();
    for entry in departure.entries {
        let Some(file) = prefix::file_of(site, entry) else {
            continue;
        };
        if !departure.staying.contains(&file) && !exchange.gone.contains(&file) {
            entries.push(entry.clone());
            add_folders_above(&file, venv, &mut folders);
        } else if let Some(stored) = &stored
            && file.is_file()
        {
            files::link_or_copy(&file, &prefix::counterpart(&file, venv, stored))?;
        }
    }
    add_folders_above(&departure.dist.folder.join("RECORD"), venv, &mut folders);

    // A folder that is a link may lead into the user's checkout, where nothing is touched.
    let mut sorted: Vec<&PathBuf> = folders.iter().collect();
    sorted.sort();
    for folder in sorted {
        if folder.is_symlink() && !exchange.is_frame(folder) {
            exchange.save(folder)?;
        }
    }

    let own = sort_out_files(exchange, &entries)?;
    // A dist-info folder must go whole, or the package would still seem to be installed.
    for entry in WalkDir::new(&departure.dist.folder)
        .min_depth(1)
        .into_iter()
        .flatten()
    {
        if entry.file_type().is_dir() {
            folders.insert(entry.into_path());
        } else if !own.contains(entry.path()) {
            exchange.displace(entry.path())?;
        }
    }

    let mut leaving = Vec::new();
    collect_leaving(exchange, venv, &own, &folders, &mut leaving);
    for path in leaving {
        match &stored {
            Some(stored) => exchange.retire(&path, &prefix::counterpart(&path, venv, stored))?,
            None => exchange.discard(&path)?,
        }
    }
    exchange.gone.extend(own);
    Ok(())
}

/// Saves the files under `top` that no package owns. This is for a package whose RECORD is lost,
/// because its old files would otherwise hide those of its next version.
pub(crate) fn take_out_remains(
    exchange: &mut Exchange,
    top: &Path,
    staying: &HashSet<PathBuf>,
) -> Result<()> {
    if !staying.iter().any(|file| file.starts_with(top)) {
        return exchange.save(top);
    }
    let walk = WalkDir::new(top).follow_root_links(false).into_iter();
    for entry in walk
        .filter_entry(|entry| entry.file_name() != "__pycache__")
        .flatten()
    {
        if !entry.file_type().is_dir() && !exchange.owners().has_owner(entry.path()) {
            exchange.save(entry.path())?;
        }
    }
    Ok(())
}

/// Returns the folder to move the package to, or `None` if the store does not need it.
fn free_place_in_store(exchange: &Exchange, departure: &Departure) -> Result<Option<PathBuf>> {
    let store = PackageStore::new(&exchange.snapshot.venv);
    let key = package_key(departure.dist, departure.entries);
    if departure.is_repair
        || departure.entries.is_empty()
        || store.has_links_to(&key, departure.dist)
    {
        return Ok(None);
    }
    files::remove(&store.folder(&key))?;
    Ok(Some(store.folder(&key)))
}

fn add_folders_above(path: &Path, venv: &Path, folders: &mut HashSet<PathBuf>) {
    for folder in path.ancestors().skip(1) {
        if folder == venv || !folders.insert(folder.to_owned()) {
            break;
        }
    }
}

/// Returns the files that match their rows, and displaces the others.
///
/// The files are looked at again, because the user may have edited one during a long download.
fn sort_out_files(exchange: &mut Exchange, entries: &[Entry]) -> Result<HashSet<PathBuf>> {
    let snapshot = exchange.snapshot;
    let site = &snapshot.site.path;
    let faults = find_faults(site, entries, &snapshot.audit.stamps, &Arrivals::default());
    let faulty: HashSet<usize> = faults.iter().map(|fault| fault.index).collect();

    let mut own = HashSet::new();
    for (index, entry) in entries.iter().enumerate() {
        let Some(file) = prefix::file_of(site, entry) else {
            continue;
        };
        // A RECORD cannot hold its own hash.
        let is_record = prefix::is_metadata(entry) && entry.path.ends_with("/RECORD");
        if !faulty.contains(&index) && (entry.sha256.is_some() || is_record) {
            own.insert(file);
        } else if !file.is_dir() {
            exchange.displace(&file)?;
        }
    }
    Ok(own)
}

/// Adds to `leaving` the fewest paths under `folder` that cover the files `own`, so that even torch
/// leaves in a few renames. Returns true, and adds nothing, if the whole folder can leave.
fn collect_leaving(
    exchange: &Exchange,
    folder: &Path,
    own: &HashSet<PathBuf>,
    folders: &HashSet<PathBuf>,
    leaving: &mut Vec<PathBuf>,
) -> bool {
    let mut can_leave = !exchange.is_frame(folder);
    let mut found = Vec::new();
    for child in files::list(folder) {
        if exchange.gone.contains(&child) {
            continue;
        }
        if own.contains(&child)
            || (folders.contains(&child)
                && child.is_dir()
                && collect_leaving(exchange, &child, own, folders, &mut found))
        {
            found.push(child);
        } else if !holds_only_bytecode(&child) {
            can_leave = false;
        }
    }
    if !can_leave {
        leaving.append(&mut found);
    }
    can_leave
}

fn holds_only_bytecode(folder: &Path) -> bool {
    folder.ends_with("__pycache__")
        && files::list(folder)
            .iter()
            .all(|file| files::name_of(file).ends_with(".pyc"))
}
