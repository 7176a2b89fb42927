//! Changes to the venv itself: its Python, and the scripts that start it.

use std::collections::BTreeMap;

use torchup_base::{Error, Result, files};
use torchup_venv::links;
use torchup_venv::site::record;
use torchup_venv::{Receipt, scripts};

use super::clean_copies::CleanCopies;
use super::context::ApplyContext;
use super::records::{write_receipt, write_record};
use super::stage::{Stage, update_row};
use super::{install, scaffold};
use crate::generations::{Contents, PackageStore};
use crate::plan::CreateVenv;
use crate::python::how_to_install;
use crate::transaction::Exchange;

pub(super) fn install_python(context: &ApplyContext, request: &str) -> Result<()> {
    let ApplyContext { spec, snapshot, .. } = context;
    let uv = context.tools.uv()?;
    let mut command = uv.command(&["python", "install", "--no-bin", request]);
    let doing = format!("download Python {}", spec.python);
    if let Err(error) = uv.runner.run(uv.with_short_timeout(&mut command), &doing) {
        let by_hand = how_to_install(spec, &snapshot.records, &snapshot.layout);
        let fix = format!("{by_hand}; or set UV_PYTHON_INSTALL_MIRROR");
        return Err(
            Error::new(error.kind.clone(), &error.message, fix).with_excerpt(&error.excerpt)
        );
    }
    Ok(())
}

/// Creates the venv, or mends it in place. Whatever else is in its folder stays.
pub(super) fn create(context: &ApplyContext, create: &CreateVenv) -> Result<String> {
    let ApplyContext { spec, snapshot, .. } = context;
    let python = context.python()?;
    if let Some(trial) = &create.trial_install {
        install::as_trial(context, trial)?;
    }
    CleanCopies::gather(context, &create.trial_packages)?;
    if !snapshot.other_sites.is_empty()
        && let Some(contents) = Contents::read(&spec.venv)
    {
        // The old Python's packages leave bit by bit, and a rollback needs them whole.
        PackageStore::new(&spec.venv).link_packages(&contents, usize::MAX);
    }

    let stage = Stage::new(context)?;
    let mut exchange = context.exchange()?;
    scaffold::prepare(context, &stage, &mut exchange)?;
    repoint_scripts(context, create, &stage, &mut exchange)?;
    exchange.place(&stage.path)?;
    if snapshot.receipt().is_none() {
        // With this, a plain `torchup up` can finish the work if it is cut off.
        let receipt = Receipt {
            python: Some(python.clone()),
            ..spec.blank_receipt.clone()
        };
        write_receipt(context, &receipt)?;
    }
    exchange.commit()?;

    let verb = if snapshot.layout.site_minors.is_empty() {
        "created"
    } else {
        "repaired"
    };
    Ok(format!("{verb} {}", create.path.display()))
}

/// Rewrites the scripts whose Python has moved, is gone or is about to go. That needs no package
/// and no network.
fn repoint_scripts(
    context: &ApplyContext,
    create: &CreateVenv,
    stage: &Stage,
    exchange: &mut Exchange,
) -> Result<()> {
    let venv = &context.spec.venv;
    let mut found = scripts::with_broken_interpreter(venv);
    if let Some(old_place) = &create.moved_from {
        found.extend(scripts::starting_python_of(venv, old_place));
    }
    for script in scripts::starting_python_of(venv, venv.path()) {
        if !stage.place_of(script.python()).is_symlink() {
            found.push(script);
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found.dedup_by(|a, b| a.path == b.path);
    if found.is_empty() {
        return Ok(());
    }

    let snapshot = context.snapshot;
    let mut records = BTreeMap::new();
    let other_dists = snapshot
        .other_sites
        .iter()
        .flat_map(|(_, site)| &site.dists);
    for dist in snapshot.site.dists.iter().chain(other_dists) {
        if let Ok(entries) = record::read(&dist.folder) {
            records.insert(&dist.folder, entries);
        }
    }
    for script in found {
        let text = script.text_for(&venv.python());
        files::write_program_atomically(&stage.place_of(&script.path), text.as_bytes())?;
        if links::is_unedited(&script.text) {
            exchange.discard(&script.path)?;
        }
        for (folder, entries) in &mut records {
            if update_row(entries, &script, &text) {
                write_record(&stage.place_of(folder), entries)?;
                exchange.discard(&folder.join("RECORD"))?;
            }
        }
    }
    Ok(())
}
