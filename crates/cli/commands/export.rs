//! `torchup lock` and `torchup bundle`.

use torchup_base::text::{human_bytes, shell_word};
use torchup_base::{Error, ErrorKind, Log, Result, dirs, files};
use torchup_provision::{Event, Lock, Receipt, Request};

use crate::args::Export;
use crate::container::Wish;
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

pub(crate) fn lock(args: &Export, ui: &Ui) -> Result<Outcome> {
    let output = dirs::expand_home(&args.output);
    let is_another_file = std::fs::read_to_string(&output)
        .is_ok_and(|old| !old.trim().is_empty() && !old.contains("lock-version"));
    if output.is_dir() || is_another_file {
        let message = format!(
            "{} is there, and is not a lock; nothing was touched",
            output.display()
        );
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            message,
            "give -o another name, such as pylock.toml",
        ));
    }
    let lock = export(args, "lock", ui, torchup_provision::lock)?;
    files::write_atomically(&dirs::absolute(&output), lock.to_toml().as_bytes())?;
    ui.result_line(&format!("Locked {}.", lock.summary()));
    ui.result_line(&format!(
        "Install it with: torchup up --lock {}",
        shell_word(&args.output)
    ));
    Ok(outcome(args, &lock))
}

pub(crate) fn bundle(args: &Export, ui: &Ui) -> Result<Outcome> {
    let output = dirs::absolute(&dirs::expand_home(&args.output));
    let (lock, manifest) = export(args, "bundle", ui, |request, log, events| {
        torchup_provision::bundle(request, &output, log, events)
    })?;
    ui.result_line(&format!(
        "Bundled {}: {}.\nThe target must have:",
        lock.summary(),
        human_bytes(manifest.bytes())
    ));
    manifest
        .needs
        .iter()
        .for_each(|need| ui.result_line(&format!("  {need}")));
    ui.result_line(&format!(
        "Install it there with: torchup up --bundle {}",
        shell_word(&args.output)
    ));
    Ok(outcome(args, &lock)
        .with("bytes", manifest.bytes())
        .with("needs", &manifest.needs))
}

fn outcome(args: &Export, lock: &Lock) -> Outcome {
    Outcome::default()
        .with("output", &args.output)
        .with_all(lock.to_json())
}

fn export<T>(
    args: &Export,
    verb: &'static str,
    ui: &Ui,
    work: impl FnOnce(Request, &Log, &dyn Fn(Event)) -> Result<T>,
) -> Result<T> {
    let (venv, named, host) = (
        args.place.venv()?,
        args.place.named_profile()?,
        args.supply.host()?,
    );
    // Another machine gets its own track, unless the venv is named.
    let receipt =
        Receipt::read(&venv).filter(|_| args.supply.host.is_none() || args.place.venv.is_some());
    let last = receipt
        .as_ref()
        .and_then(|receipt| receipt.container.clone());
    let mut selection = Selection::new(named, receipt, &host, ui)?;
    args.supply.amend(&mut selection)?;
    let (host, _) = selection.with_compute_node(host);
    let container = Wish::of(&args.place, &selection.profile, last.as_ref())?
        .map(|wish| wish.record(last.as_ref()));
    let plain = args.supply.request(&selection, &host, &venv)?;
    let request = Request {
        host_is_remote: plain.host_is_remote || container.is_some(),
        container,
        ..plain
    };
    ui.headline(&selection.headline(&host));
    ui.begin_activity(verb, "resolving");
    let log = Log::new(torchup_base::Settings::of_process(), verb);
    let result = work(request, &log, &|event| ui.provision_event(&event));
    ui.end_activity();
    result.map_err(|error| error.with_log(log.path()))
}
