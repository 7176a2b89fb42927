//! `torchup run` and `torchup shell`.

use torchup_host::Result;
use torchup_provision::{Receipt, Venv};

use crate::args::{Place, Run};
use crate::outcome::Outcome;
use crate::selection::command_for;
use crate::ui::Ui;

pub(crate) fn run(args: &Run, ui: &Ui) -> Result<Outcome> {
    let venv = usable_venv(&args.place, ui)?;
    Err(torchup_launch::exec(venv.path(), &args.command[0], &args.command[1..]))
}

pub(crate) fn shell(place: &Place, ui: &Ui) -> Result<Outcome> {
    let venv = usable_venv(place, ui)?;
    ui.status_line(&format!("A shell inside {}; `exit` leaves it.", venv.path().display()));
    Err(torchup_launch::exec_shell(venv.path()))
}

fn usable_venv(place: &Place, ui: &Ui) -> Result<Venv> {
    let (venv, named) = (place.venv()?, place.named_profile()?);
    venv.require_usable()?;
    match (Receipt::read(&venv), named) {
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
