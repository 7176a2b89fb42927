//! The record of a change that has begun and not ended, in `VENV/.torchup/pending.json`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use pep508_rs::PackageName;
use serde::{Deserialize, Serialize};
use torchup_base::{Error, Result, files};
use torchup_profile::{Edit, Origin};
use torchup_venv::Venv;

use crate::modes;

/// It holds what the next run needs in order to finish the change, and the venv does not show.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Pending {
    pub(super) format: u32,
    pub(crate) command: String,
    /// Any other package in the venv was installed by this change.
    pub(crate) found_at_start: BTreeSet<PackageName>,
    /// The packages that the user has asked to remove.
    pub(crate) remove: Vec<PackageName>,
    /// For an upgrade that has yet to install, the names that it was given.
    pub(crate) upgrade: Option<Vec<PackageName>>,
    /// For a rollback, the generation to return to.
    pub(crate) return_to: Option<u32>,
    /// The profile that the change is for.
    pub(crate) origin: Origin,
    /// Every edit that torchup will have made to that profile, the oldest first.
    pub(crate) edits: Vec<Edit>,
    /// The edits that the profile's file may still lack.
    pub(crate) unsaved_edits: Vec<Edit>,
}

impl Pending {
    const FORMAT: u32 = 1;

    pub(crate) fn new(command: &str, origin: &Origin) -> Self {
        Self {
            format: Self::FORMAT,
            command: command.to_owned(),
            found_at_start: BTreeSet::new(),
            remove: Vec::new(),
            upgrade: None,
            return_to: None,
            origin: origin.clone(),
            edits: Vec::new(),
            unsaved_edits: Vec::new(),
        }
    }

    fn path(venv: &Venv) -> PathBuf {
        venv.state_dir().join("pending.json")
    }

    /// Returns `None` if there is no record, or none that this torchup can read. The disk is the
    /// truth, so `up` can do without.
    pub(crate) fn read(venv: &Venv) -> Option<Self> {
        let pending: Self = serde_json::from_slice(&fs::read(Self::path(venv)).ok()?).ok()?;
        if pending.format == Self::FORMAT {
            Some(pending)
        } else {
            None
        }
    }

    pub(super) fn write(&self, venv: &Venv) -> Result<()> {
        let path = Self::path(venv);
        let json =
            serde_json::to_vec(self).map_err(|cause| Error::io("write", &path, &cause.into()))?;
        files::write_atomically(&path, &json)?;
        modes::open_like_the_venv(venv, &path);
        Ok(())
    }

    pub(super) fn remove(venv: &Venv) -> Result<()> {
        files::remove(&Self::path(venv))
    }
}
