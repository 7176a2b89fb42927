//! The two ends of a change: what it puts on record when it begins, and the generation that it becomes.

use std::fs;
use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use torchup_base::{Result, Settings, files};
use torchup_profile::Edit;
use torchup_venv::audit::Stamps;
use torchup_venv::{Receipt, Venv};

use crate::generations::{Contents, History, PackageStore};
use crate::recovery::edits_so_far;
use crate::request::Goal;
use crate::shims::add_shims;
use crate::spec::Spec;
use crate::state::State;
use crate::transaction::{Intent, Pending, Transaction};
use crate::venv_lock::VenvLock;

/// Linking a package into the store takes as long as installing it. So where no checks follow,
/// a package with more files than this is linked only once they have passed.
const MAX_FILES_LINKED_UNVERIFIED: usize = 200;

/// The cache has a file with this extension for each venv that has a history.
const VENV_MARK: &str = "venv";

pub(crate) fn intent(spec: &Spec, state: &State) -> Result<Intent> {
    let change = &spec.change;
    let history = History::read(&spec.venv)?;
    let mut pending = Pending::new(&change.command, &spec.profile.origin);
    pending.found_at_start = state.notes.found_at_start.clone();
    pending.remove = state.notes.to_remove.iter().cloned().collect();
    pending.upgrade.clone_from(&state.notes.to_upgrade);
    if let Some(generation) = spec.generation() {
        pending.return_to = Some(generation.number);
        pending.edits = generation.edits.clone();
    } else {
        pending.edits = edits_so_far(&spec.venv, &history, &spec.profile.origin);
        pending
            .edits
            .extend(change.edits.iter().map(Edit::without_credentials));
    }
    Ok(Intent {
        pending,
        edits: change.edits.clone(),
        found_receipt: found_receipt(spec, state, &history),
    })
}

/// Returns a receipt for the venv as it was found, if that is a state worth returning to. The
/// damage that a plain `up` repairs is not, and neither is the middle of a change.
fn found_receipt(spec: &Spec, state: &State, history: &History) -> Option<Receipt> {
    let snapshot = &state.snapshot;
    if state.notes.is_resumed {
        return None;
    }
    let Some(receipt) = snapshot.receipt() else {
        let is_empty = snapshot.site.dists.is_empty() && snapshot.other_sites.is_empty();
        if is_empty || history.current().is_some() {
            return None;
        }
        // Someone else has made this venv, so no profile describes it.
        return Some(Receipt {
            complete: true,
            track: None,
            profile: "packages = []\n".into(),
            python: snapshot.layout.python.clone(),
            torch_build: None,
            skipped: Vec::new(),
            lock: None,
            local_sources: None,
            ..spec.blank_receipt.clone()
        });
    };
    let change = &spec.change;
    let is_repair = matches!(change.goal, Goal::Keep)
        && !change.exact
        && change.remove.is_empty()
        && receipt.is_same_request(&spec.blank_receipt);
    if !receipt.complete || (is_repair && history.current().is_some()) {
        return None;
    }
    Some(receipt.clone())
}

/// Makes a finished change the current generation. Returns the packages whose files got new hard links.
pub(crate) fn finish(spec: &Spec, transaction: &Transaction) -> Result<Vec<PackageName>> {
    let venv = &spec.venv;
    transaction.begin()?;
    add_shims(venv, &spec.settings)?;
    let (Some(pending), Some(receipt), Some(contents)) = (
        Pending::read(venv),
        Receipt::read(venv),
        Contents::read(venv),
    ) else {
        transaction.end()?;
        return Ok(Vec::new());
    };

    let mut history = History::read(venv)?;
    if let Some(number) = pending.return_to {
        history.return_to(number);
    }
    history.record(&contents, receipt, pending.edits, Some(&pending.command))?;
    let max_files = if spec.will_verify {
        usize::MAX
    } else {
        MAX_FILES_LINKED_UNVERIFIED
    };
    let linked = PackageStore::new(venv).link_packages(&contents, max_files);
    history.write_and_prune()?;
    transaction.end()?;
    remember_venv(venv, &spec.settings);
    Ok(linked)
}

/// Marks the venv as it is now as a generation that has passed. Returns the packages whose files got
/// new hard links. The caller must hold the venv's lock.
pub(crate) fn mark_as_verified(venv: &Venv, settings: &Settings) -> Result<Vec<PackageName>> {
    let (None, Some(receipt), Some(contents)) = (
        Pending::read(venv),
        Receipt::read(venv),
        Contents::read(venv),
    ) else {
        return Ok(Vec::new());
    };
    let mut history = History::read(venv)?;
    let edits = history.edits_for(&receipt.origin);
    history.record(&contents, receipt, edits, None)?;
    history.mark_current_as_verified();
    history.write_and_prune()?;
    remember_venv(venv, settings);
    Ok(PackageStore::new(venv).link_packages(&contents, usize::MAX))
}

/// Records that the venv has passed its checks, unless it is being changed or is read-only.
pub fn record_pass(venv: &Venv, settings: &Settings) -> Result<()> {
    if let Some(_lock) = VenvLock::acquire_if_free(venv) {
        mark_as_verified(venv, settings)?;
    }
    Ok(())
}

/// Forgets all generations but the current one, and returns the number of bytes that were freed.
/// A venv that is in the middle of a change keeps them.
pub fn clear_history(venv: &Venv) -> Result<u64> {
    let Some(_lock) = VenvLock::acquire_if_free(venv) else {
        return Ok(0);
    };
    if Pending::read(venv).is_some() {
        return Ok(0);
    }
    let mut history = History::read(venv)?;
    let bytes = history.bytes();
    history.clear()?;
    Ok(bytes)
}

fn mark_of(venv: &Venv, settings: &Settings) -> PathBuf {
    Stamps::file(venv, settings).with_extension(VENV_MARK)
}

fn remember_venv(venv: &Venv, settings: &Settings) {
    let mark = mark_of(venv, settings);
    if !mark.exists() {
        // Without the mark, `torchup cache` does not list this venv, and nothing else is lost.
        let _ = files::write_atomically(&mark, venv.path().as_os_str().as_encoded_bytes());
    }
}

/// Returns the default venv, and the others that torchup has changed since its cache was cleared.
pub fn known_venvs(settings: &Settings) -> Vec<Venv> {
    let mut paths = vec![settings.default_venv()];
    for file in files::list(&settings.cache_dir().join("stamps")) {
        if file
            .extension()
            .is_some_and(|extension| extension == VENV_MARK)
            && let Ok(path) = fs::read_to_string(&file)
        {
            paths.push(path.into());
        }
    }
    paths.sort();
    paths.dedup();
    paths
        .iter()
        .filter_map(|path| Venv::at(Some(Path::new(path)), settings).ok())
        .collect()
}
