//! `torchup run` and `torchup shell`.

use torchup_host::{Image, Result};
use torchup_provision::{Receipt, Venv};

use crate::args::{Place, Run};
use crate::container::{self, Wish};
use crate::outcome::Outcome;
use crate::selection::{Selection, command_for};
use crate::ui::Ui;

pub(crate) fn run(args: &Run, ui: &Ui) -> Result<Outcome> {
    let venv = usable_venv(&args.place, ui)?;
    let ended = torchup_launch::run(venv.path(), &args.command[0], &args.command[1..])?;
    ui.explain_command(&ended.diagnosis);
    ended.imitate()
}

pub(crate) fn shell(place: &Place, ui: &Ui) -> Result<Outcome> {
    let venv = usable_venv(place, ui)?;
    ui.status_line(&format!("A shell inside {}; `exit` leaves it.", venv.path().display()));
    Err(torchup_launch::exec_shell(venv.path()))
}

/// Where the venv belongs in a container, this goes there and does not return.
fn usable_venv(place: &Place, ui: &Ui) -> Result<Venv> {
    let (venv, named) = (place.venv()?, place.named_profile()?);
    let receipt = Receipt::read(&venv);
    let has_container =
        place.container.is_some() || receipt.as_ref().is_some_and(|receipt| receipt.container.is_some());
    if has_container && Image::current().is_none() {
        let host = torchup_host::detect();
        let selection = Selection::new(named.clone(), receipt.clone(), &host, ui)?;
        if let Some(wish) = Wish::of_built(place, &selection.profile, receipt.as_ref())?
            && !wish.is_met(place, &selection.profile, &venv)
        {
            wish.enter(&selection, &venv, &host, Vec::new(), true)?;
        }
    }
    container::warn_if_changed(receipt.as_ref(), &venv, ui);
    venv.require_usable()?;
    match (receipt, named) {
        (Some(receipt), _) if !receipt.complete => {
            ui.warning(&format!("this venv is unfinished: run `{}`", command_for("up", &venv)))
        }
        (Some(receipt), Some(named)) if receipt.origin != named.origin => {
            ui.warning(&format!("this venv was built from {}, not from {}", receipt.origin, named.origin));
        }
        _ => {}
    }
    Ok(venv)
}
