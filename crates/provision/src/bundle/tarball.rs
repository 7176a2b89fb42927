//! A bundle as one tar file.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use torchup_base::{IoContext, Result, files, outputs};

use super::folder::BundleFolder;
use super::manifest::{MANIFEST, Manifest};
use super::space::require_space;
use crate::events::StepReporter;

/// What is at the place of a new archive.
#[derive(PartialEq)]
enum Previous {
    /// There is nothing, an empty file, or a bundle as torchup packed it.
    Replaceable,
    /// There is a bundle that has been cut short or added to.
    Changed,
}

/// Fails if `archive` is there and is not a bundle.
pub(super) fn validate(archive: &Path) -> Result<()> {
    inspect(archive)?;
    Ok(())
}

/// Packs a finished folder into `archive`, and removes the folder.
pub(super) fn pack(
    folder: &BundleFolder,
    manifest: &Manifest,
    archive: &Path,
    reporter: &StepReporter,
) -> Result<()> {
    reporter.progress("packing", None);
    require_space(folder.root(), manifest.bytes(), "choose another -o")?;
    let draft = folder.scratch_file(Path::new("bundle.tar"))?;
    write(folder.root(), manifest, &draft).or_could_not("write", &draft)?;
    // The downloads have taken a while, so the place is inspected again.
    if inspect(archive)? == Previous::Changed {
        let saved = outputs::unused_name_for_saving(archive);
        files::rename(archive, &saved)?;
        reporter.warn(&outputs::saved_warning(archive, &saved));
    }
    files::rename(&draft, archive)?;
    folder.remove(manifest)
}

fn inspect(archive: &Path) -> Result<Previous> {
    let Ok(metadata) = archive.metadata() else {
        return Ok(Previous::Replaceable);
    };
    if metadata.is_file() {
        if metadata.len() == 0 {
            return Ok(Previous::Replaceable);
        }
        if let Some(previous) = compare_with_its_manifest(archive) {
            return Ok(previous);
        }
    }
    Err(outputs::refusal(archive, "a bundle of torchup's", "-o"))
}

/// Returns `None` unless the archive begins with a manifest, as those of [`write`] do.
fn compare_with_its_manifest(archive: &Path) -> Option<Previous> {
    let mut tar = tar::Archive::new(File::open(archive).ok()?);
    let mut entries = tar.entries_with_seek().ok()?;
    let first = entries.next()?.ok()?;
    if first.path().ok()? != Path::new(MANIFEST) {
        return None;
    }
    let manifest = Manifest::from_reader(first)?;

    let mut listed = manifest.files.iter();
    for entry in entries {
        let (Ok(entry), Some(file)) = (entry, listed.next()) else {
            return Some(Previous::Changed);
        };
        if entry.size() != file.size || !entry.path().is_ok_and(|path| path == file.path) {
            return Some(Previous::Changed);
        }
    }
    match listed.next() {
        Some(_) => Some(Previous::Changed),
        None => Some(Previous::Replaceable),
    }
}

fn write(root: &Path, manifest: &Manifest, archive: &Path) -> io::Result<()> {
    let mut tar = tar::Builder::new(BufWriter::new(File::create(archive)?));
    tar.append_path_with_name(root.join(MANIFEST), MANIFEST)?;
    for file in &manifest.files {
        tar.append_path_with_name(root.join(&file.path), &file.path)?;
    }
    tar.into_inner()?.into_inner()?.sync_all()
}
