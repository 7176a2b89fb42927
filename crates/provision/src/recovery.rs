//! What a command does about a change that an earlier one has left unfinished.

use torchup_base::Result;
use torchup_profile::{Edit, Origin};
use torchup_venv::Venv;

use crate::events::{Event, StepReporter};
use crate::generations::{Generation, History};
use crate::transaction::{Journal, Pending, Transaction};
use crate::venv_lock::VenvLock;

/// A change that was cut off or has failed, or that another process is making now.
pub struct Unfinished {
    pub command: String,
    /// For a rollback, the generation that it was returning to.
    pub return_to: Option<u32>,
}

impl Unfinished {
    pub fn read(venv: &Venv) -> Option<Self> {
        let pending = Pending::read(venv)?;
        Some(Self {
            command: pending.command,
            return_to: pending.return_to,
        })
    }
}

/// Waits for the venv's lock, and finishes the exchange and the edit that a killed run was making.
/// A venv that torchup has never changed has no lock yet.
pub fn lock_and_recover(venv: &Venv, events: &dyn Fn(Event)) -> Result<Option<VenvLock>> {
    if !venv.lock_file().is_file() {
        return Ok(None);
    }
    let lock = VenvLock::acquire(venv, &StepReporter::new(events))?;
    Transaction::new(venv, events).recover()?;
    Ok(Some(lock))
}

/// Does the same for a command that only uses the venv, and so must not wait for one that is
/// changing it.
pub fn recover_if_free(venv: &Venv, events: &dyn Fn(Event)) -> Result<()> {
    if Journal::exists(venv)
        && let Some(_lock) = VenvLock::acquire_if_free(venv)
    {
        Transaction::new(venv, events).recover()?;
    }
    Ok(())
}

/// Returns the edits that undo what torchup has done to the profile since `target`, and that do
/// again what it has undone.
pub fn edits_to_return_to(venv: &Venv, history: &History, target: &Generation) -> Vec<Edit> {
    let made = edits_so_far(venv, history, &target.receipt.origin);
    let common = made
        .iter()
        .zip(&target.edits)
        .take_while(|(a, b)| a == b)
        .count();
    let mut edits: Vec<Edit> = made[common..].iter().rev().map(Edit::inverse).collect();
    edits.extend_from_slice(&target.edits[common..]);
    edits
}

/// Returns every edit that torchup has made to a profile, those of an unfinished change included.
pub(crate) fn edits_so_far(venv: &Venv, history: &History, origin: &Origin) -> Vec<Edit> {
    match Pending::read(venv) {
        Some(pending)
            if venv.editable_profile(&pending.origin) == venv.editable_profile(origin) =>
        {
            pending.edits
        }
        _ => history.edits_for(origin),
    }
}
