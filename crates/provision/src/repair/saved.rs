//! Keeps whatever a repair replaces or moves, in `VENV/.torchup/saved/N/` under its path in the venv.

use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use torchup_base::{IoContext, Result, files};

use crate::Event;
use crate::job::Job;

/// Larger files are linked, which takes no space.
const MAX_COPY_BYTES: u64 = 16 << 20;

/// Leaves the file where it is. Does nothing where there is no file.
pub(crate) fn copy(job: &Job, path: &Path) -> Result<()> {
    let Some(file) = path
        .metadata()
        .ok()
        .filter(|file| file.is_file() && is_in_venv(job, path))
    else {
        return Ok(());
    };
    let place = place_for(job, path)?;
    if file.len() > MAX_COPY_BYTES {
        return files::link_or_copy(path, &place);
    }
    // A real copy: the original may share its content with uv's cache and with other venvs.
    files::write_atomically(&place, &std::fs::read(path).or_could_not("read", path)?)
}

/// Copies the damaged files of the packages that are about to go.
pub(crate) fn edits(job: &Job, is_doomed: impl Fn(&PackageName) -> bool) -> Result<()> {
    let mut damage = job
        .audit()
        .damaged
        .iter()
        .filter(|(name, _)| is_doomed(name))
        .flat_map(|(_, damage)| damage);
    damage.try_for_each(|damage| copy(job, &job.site().path.join(&damage.path)))
}

pub(crate) fn move_aside(job: &Job, path: &Path) -> Result<()> {
    files::rename(path, &place_for(job, path)?)
}

/// A RECORD can name any path, and torchup touches none outside the venv.
pub(super) fn is_in_venv(job: &Job, path: &Path) -> bool {
    within_venv(job, path).is_some()
}

fn within_venv(job: &Job, path: &Path) -> Option<PathBuf> {
    let folder = path.parent()?.canonicalize().ok()?;
    Some(
        folder
            .strip_prefix(job.venv().path().canonicalize().ok()?)
            .ok()?
            .join(path.file_name()?),
    )
}

/// A path that is not taken yet.
fn place_for(job: &Job, path: &Path) -> Result<PathBuf> {
    let known = job.report.borrow().saved.clone();
    let folder = match known {
        Some(folder) => folder,
        None => {
            let all = job.venv().state().join("saved");
            let last = files::list(&all)
                .iter()
                .filter_map(|folder| files::name_of(folder).parse::<u32>().ok())
                .max();
            let folder = all.join((u64::from(last.unwrap_or(0)) + 1).to_string());
            files::create_dir(&folder)?;
            job.report.borrow_mut().saved = Some(folder.clone());
            (job.events)(Event::Saved(&folder));
            folder
        }
    };
    let mut place =
        folder.join(within_venv(job, path).unwrap_or_else(|| files::name_of(path).into()));
    while place.symlink_metadata().is_ok() {
        place.as_mut_os_string().push("~");
    }
    Ok(place)
}
