//! What a command that only uses a venv does about a change that has not ended.

use torchup_base::Result;
use torchup_provision::{Unfinished, recover_if_free};
use torchup_venv::{Receipt, Venv};

use crate::context::Context;

/// Puts the files in place that a killed command was moving, so that no package is half of each
/// version. The rest of its work may need the network, and is left to `up`.
pub(crate) fn settle_before_use(context: &Context, venv: &Venv) -> Result<()> {
    recover_if_free(venv, &|event| context.reporter.provision_event(&event))?;
    // A first install that has not ended gets a warning of its own.
    if let Some(change) = Unfinished::read(venv)
        && Receipt::read(venv).is_some_and(|receipt| receipt.complete)
    {
        context.reporter.warning(&format!(
            "`torchup {}` has not finished on this venv: `{}` finishes it",
            change.command,
            venv.command("up")
        ));
    }
    Ok(())
}
