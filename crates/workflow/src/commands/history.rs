//! `torchup history`: lists a venv's generations.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::Result;
use torchup_provision::{History, PackageChange};
use torchup_venv::Venv;

use super::rollback::require_venv;
use crate::context::Context;
use crate::output::Report;
use crate::unfinished::settle_before_use;

/// The result of `torchup history`.
#[derive(Serialize, JsonSchema)]
pub struct HistoryReport {
    pub venv: PathBuf,
    /// The generations, the oldest first.
    pub generations: Vec<GenerationReport>,
    /// How the venv differs from the current generation, as it does after a `pip install`.
    pub changes: Vec<PackageChange>,
}

impl Report for HistoryReport {}

#[derive(Serialize, JsonSchema)]
pub struct GenerationReport {
    pub number: u32,
    /// When it was made, as in "2026-12-01 09:30 UTC".
    pub date: String,
    /// torchup has last brought the venv to this one.
    pub current: bool,
    /// Its checks have passed.
    pub verified: bool,
    /// The command that made it. It is null for a state that torchup found.
    pub command: Option<String>,
    /// How it differs from the generation that it was made from.
    pub changes: Vec<PackageChange>,
}

pub fn history(context: &Context, venv: Option<&Path>) -> Result<HistoryReport> {
    let venv = Venv::at(venv, context.settings)?;
    require_venv(&venv)?;
    settle_before_use(context, &venv)?;
    let history = History::read(&venv)?;
    let current = history.current();

    let mut generations = Vec::new();
    for generation in history.generations() {
        generations.push(GenerationReport {
            number: generation.number,
            date: generation.date.clone(),
            current: current.is_some_and(|current| current.number == generation.number),
            verified: generation.verified,
            command: generation.command.clone(),
            changes: generation.changes.clone(),
        });
    }
    Ok(HistoryReport {
        venv: venv.path().to_owned(),
        generations,
        changes: match current {
            Some(current) => history.changes_since(current),
            None => Vec::new(),
        },
    })
}
