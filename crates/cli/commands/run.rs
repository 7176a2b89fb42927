//! `torchup run` and `torchup shell`.

use torchup_base::Result;
use torchup_host::{Image, Rank};
use torchup_launch::VenvLauncher;
use torchup_profile::{Origin, Profile};
use torchup_provision::{Receipt, Venv};

use crate::args::{Place, Run};
use crate::container::{self, Wish};
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

pub(crate) fn run(args: &Run, ui: &Ui) -> Result<Outcome> {
    let (venv, profile) = usable_venv(&args.place, ui)?;
    if Rank::from_settings(torchup_base::Settings::of_process())
        .is_some_and(|rank| rank.rank == 0 && rank.master_addr.is_none())
    {
        ui.warning("this launcher does not name its hosts: give every rank MASTER_ADDR, the host of rank 0");
    }
    let settings = torchup_base::Settings::of_process();
    let launcher = VenvLauncher {
        settings,
        venv: venv.path(),
        profile: profile.as_ref(),
    };
    let finished = launcher.run(&args.command[0], &args.command[1..])?;
    let host = std::cell::LazyCell::new(|| torchup_profile::tracks::detect(settings));
    ui.explain_command(&finished.explain(settings, venv.path(), &|| &host));
    finished.exit_like_child()
}

pub(crate) fn shell(place: &Place, ui: &Ui) -> Result<Outcome> {
    let (venv, profile) = usable_venv(place, ui)?;
    ui.status_line(&format!(
        "A shell inside {}; `exit` leaves it.",
        venv.path().display()
    ));
    Err(VenvLauncher {
        settings: torchup_base::Settings::of_process(),
        venv: venv.path(),
        profile: profile.as_ref(),
    }
    .exec_shell())
}

/// Where the venv belongs in a container, this goes there and does not return.
fn usable_venv(place: &Place, ui: &Ui) -> Result<(Venv, Option<Profile>)> {
    let (venv, named) = (place.venv()?, place.named_profile()?);
    let receipt = Receipt::read(&venv);
    let has_container = place.container.is_some()
        || receipt
            .as_ref()
            .is_some_and(|receipt| receipt.container.is_some());
    if has_container && Image::current(torchup_base::Settings::of_process()).is_none() {
        let host = torchup_profile::tracks::detect(torchup_base::Settings::of_process());
        let selection = Selection::new(named.clone(), receipt.clone(), &host, ui)?;
        if let Some(wish) = Wish::elsewhere(place, &selection.profile, receipt.as_ref(), &venv)? {
            wish.enter(&selection, &venv, &host, Vec::new(), true)?;
        }
    }
    container::warn_if_changed(receipt.as_ref(), &venv, ui);
    venv.require_usable()?;
    // The file itself, where it can be had: the venv's copy lacks the variables that hold credentials.
    let of_venv = receipt.as_ref().and_then(|receipt| match &receipt.origin {
        Origin::File(path) if receipt.lock.is_some() || Selection::is_gone(path) => {
            receipt.stored_profile().ok()
        }
        origin => crate::selection::load_profile(origin)
            .or_else(|_| receipt.stored_profile())
            .ok(),
    });
    match (receipt, &named) {
        (Some(receipt), _) if !receipt.complete => ui.warning(&format!(
            "this venv is unfinished: run `{}`",
            venv.command("up")
        )),
        (Some(receipt), Some(named)) if receipt.origin != named.origin => {
            ui.warning(&format!(
                "this venv was built from {}, not from {}",
                receipt.origin, named.origin
            ));
        }
        _ => {}
    }
    Ok((venv, named.or(of_venv)))
}
