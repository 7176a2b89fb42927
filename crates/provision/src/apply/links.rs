//! Writes and removes a venv's ties to an inherited torch.

use std::fs;
use std::path::Path;

use torchup_base::{Result, files};
use torchup_venv::links::{self, PTH_FILE};

use super::context::ApplyContext;
use super::stage::Stage;
use crate::plan::LinkChanges;
use crate::transaction::Exchange;

pub(super) fn change(context: &ApplyContext, changes: &LinkChanges) -> Result<String> {
    let stage = Stage::new(context)?;
    let mut exchange = context.exchange()?;
    for path in &changes.move_aside {
        exchange.save(path)?;
    }
    for path in &changes.remove_launchers {
        take_out(&mut exchange, path)?;
    }
    for (path, text) in &changes.write_launchers {
        take_out(&mut exchange, path)?;
        files::write_program_atomically(&stage.place_of(path), text.as_bytes())?;
    }
    let pth = context.snapshot.site.path.join(PTH_FILE);
    take_out(&mut exchange, &pth)?;
    if let Some(text) = &changes.pth {
        files::write_atomically(&stage.place_of(&pth), text.as_bytes())?;
    }
    exchange.place(&stage.path)?;
    exchange.commit()?;

    Ok(match context.spec.base() {
        Some(base) => format!(
            "torch {} comes from {}",
            base.torch.version,
            base.site.path.display()
        ),
        None => "the venv sees only its own packages".into(),
    })
}

fn take_out(exchange: &mut Exchange, path: &Path) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|text| links::is_unedited(&text)) {
        exchange.discard(path)
    } else {
        exchange.save(path)
    }
}
