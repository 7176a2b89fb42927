//! Exchanges an installed package's files for those of a clean copy, one rename at a time.
//!
//! The copy is installed to one side and checked before the venv is touched, and then only the
//! files that differ are exchanged. So a repair that cannot get its packages changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use pep508_rs::PackageName;
use torchup_base::digest::{self, Digest};
use torchup_base::{IoContext, Result, files};
use torchup_venv::site::Dist;
use torchup_venv::site::record::Entry;

use super::context::ApplyContext;
use super::stage::{StagedCopies, read_fresh_record};
use crate::package_set::PinnedPackage;

/// What stands where a clean file belongs.
enum Occupant {
    Nothing,
    /// It is the clean file already.
    Same,
    /// It is a package's own copy, and can be overwritten.
    Disposable,
    Edited,
    /// It is a folder, a link, or a file that cannot be read.
    Foreign,
}

/// `ceded` has, for each package, the files that another package's copies rightly occupy.
pub(super) fn in_clean_copies(
    context: &ApplyContext,
    packages: &[PinnedPackage],
    ceded: &BTreeMap<PackageName, BTreeSet<String>>,
) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let stage = StagedCopies::with_clean_copies(context, packages)?;
    for clean in &stage.site.dists {
        swap_package(context, &stage, clean, ceded.get(&clean.name))?;
    }
    Ok(())
}

fn swap_package(
    context: &ApplyContext,
    stage: &StagedCopies,
    clean: &Dist,
    ceded: Option<&BTreeSet<String>>,
) -> Result<()> {
    let site = &context.snapshot.site;
    // These are the hashes that each file had when it was installed. A doubled package has two.
    let mut installed: HashMap<&str, Vec<Digest>> = HashMap::new();
    let mut owned_by_others: HashSet<&str> = HashSet::new();
    for (dist, entries) in context.snapshot.audit.entries(site) {
        for entry in entries {
            if dist.name != clean.name {
                owned_by_others.insert(&entry.path);
            } else if !is_metadata(entry) {
                installed
                    .entry(&entry.path)
                    .or_default()
                    .extend(entry.sha256);
            }
        }
    }

    for entry in read_fresh_record(clean)? {
        let old_hashes = installed.remove(entry.path.as_str()).unwrap_or_default();
        let is_ceded = ceded.is_some_and(|paths| paths.contains(&entry.path));
        if !is_metadata(&entry) && !is_ceded {
            let from = stage.site.path.join(&entry.path);
            put_file(
                context,
                &from,
                &site.path.join(&entry.path),
                &entry,
                &old_hashes,
            )?;
        }
    }
    // What is left are the files that the clean copy does not have.
    for (path, old_hashes) in installed {
        if !owned_by_others.contains(path) {
            discard_file(context, &site.path.join(path), &old_hashes)?;
        }
    }

    // The old dist-info is moved away whole, because an interruption must not leave half of one.
    for dist in site.named(&clean.name) {
        let name = files::name_of(&dist.folder);
        files::rename(&dist.folder, &stage.site.path.join(format!("{name}.old")))?;
    }
    files::rename(
        &clean.folder,
        &site.path.join(files::name_of(&clean.folder)),
    )
}

fn is_metadata(entry: &Entry) -> bool {
    entry.top_level().ends_with(".dist-info")
}

/// Moves the clean file `from` to `to`, after saving anything there that is the user's work.
fn put_file(
    context: &ApplyContext,
    from: &Path,
    to: &Path,
    entry: &Entry,
    old_hashes: &[Digest],
) -> Result<()> {
    let clean = from.metadata().or_could_not("read", from)?;
    match occupant(to, &clean, entry, old_hashes) {
        Occupant::Same => return Ok(()),
        Occupant::Disposable => {}
        Occupant::Edited => context.save_copy(to)?,
        Occupant::Foreign => context.move_aside(to)?,
        Occupant::Nothing => {
            // A file or a dangling link may stand where one of the folders above it belongs.
            if let Some(nearest) = to.ancestors().find(|path| path.symlink_metadata().is_ok())
                && !nearest.is_dir()
            {
                context.move_aside(nearest)?;
            }
        }
    }
    remove_bytecode_of(to)?;
    files::rename(from, to)
}

fn occupant(path: &Path, clean: &Metadata, entry: &Entry, old_hashes: &[Digest]) -> Occupant {
    let Ok(present) = path.symlink_metadata() else {
        return Occupant::Nothing;
    };
    if present.dev() == clean.dev() && present.ino() == clean.ino() {
        return Occupant::Same;
    }
    if !present.is_file() {
        return Occupant::Foreign;
    }
    let Ok(hash) = digest::of_file(path) else {
        return Occupant::Foreign;
    };
    if Some(hash) == entry.sha256 {
        let has_lost_its_mode = is_executable(clean) && !is_executable(&present);
        if has_lost_its_mode {
            Occupant::Disposable
        } else {
            Occupant::Same
        }
    } else if old_hashes.contains(&hash) {
        Occupant::Disposable
    } else {
        Occupant::Edited
    }
}

fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// Removes a file that the clean copy does not have, and the folders that this leaves empty.
fn discard_file(context: &ApplyContext, path: &Path, old_hashes: &[Digest]) -> Result<()> {
    if !context.saved.is_in_venv(path) {
        return Ok(());
    }
    match digest::of_file(path) {
        Ok(hash) if old_hashes.contains(&hash) => files::remove(path)?,
        Ok(_) => context.move_aside(path)?,
        // It is gone already, or cannot be shown to be the package's own.
        Err(_) => return Ok(()),
    }
    remove_bytecode_of(path)?;

    // Removing a folder fails unless it is empty, which is the very test that is needed here.
    let _ = fs::remove_dir(path.with_file_name("__pycache__"));
    for folder in path.ancestors().skip(1) {
        if folder == context.snapshot.site.path || fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}

/// Python judges a `.pyc` by its source's size and time, which an edit can leave as they were.
fn remove_bytecode_of(source: &Path) -> Result<()> {
    let Some(stem) = files::name_of(source).strip_suffix(".py") else {
        return Ok(());
    };
    let prefix = format!("{stem}.cpython-");
    for file in files::list(&source.with_file_name("__pycache__")) {
        if files::name_of(&file).starts_with(&prefix) {
            files::remove(&file)?;
        }
    }
    Ok(())
}
