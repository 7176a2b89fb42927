//! Takes `up` into its container, and reports that as its first step.

use std::time::Instant;

use torchup_base::{Error, ErrorKind, Log, Result, dirs, files};
use torchup_host::{Host, Image};
use torchup_launch::container::{CommandKind, Container, Invocation, LocalImage};
use torchup_provision::{Event, Status, StepReport, Venv};

use super::{own_arguments, written_folders};
use crate::selection::Selection;
use crate::ui::Ui;

/// Tells the `up` inside how long the pull took.
const PULL_SECONDS: &str = "TORCHUP_PULL_SECONDS";

/// Takes `up` into the container, pulling its image first. Returns `Ok` only for a dry run whose image is not here.
pub(crate) fn bring_up(
    container: &Container,
    selection: &Selection,
    venv: &Venv,
    _host: &Host,
    dry_run: bool,
    offline: bool,
    ui: &Ui,
) -> Result<()> {
    let mut pull_seconds = String::new();
    let found = match container.find_image()? {
        Some(found) => found,
        None => {
            let absent = || {
                Error::new(
                    ErrorKind::ImageNotFound,
                    format!("offline, and {} is not on this machine", container.image),
                    "load or pull the image first",
                )
            };
            Error::all(
                container
                    .preflight_errors()
                    .into_iter()
                    .chain(offline.then(absent))
                    .collect(),
            )
            .map_or(Ok(()), Err)?;
            if dry_run {
                return Ok(());
            }
            let started = Instant::now();
            let found = pull(container, ui)?;
            pull_seconds = started.elapsed().as_secs_f64().to_string();
            found
        }
    };
    container.test_start(&found)?;
    if !dry_run {
        // Made by the engine, they would belong to root.
        written_folders(venv).try_for_each(|folder| files::create_dir(&folder))?;
    }
    // Inside, the same machine can look like another.
    let track = selection
        .is_detected
        .then(|| format!("--track={}", selection.profile.name()).into());
    let args: Vec<_> = own_arguments().into_iter().chain(track).collect();
    Err(container.exec(
        &found,
        &Invocation {
            kind: CommandKind::Torchup,
            args: &args,
            variables: &[(PULL_SECONDS, &pull_seconds)],
        },
    ))
}

fn pull(container: &Container, ui: &Ui) -> Result<LocalImage> {
    let log = &Log::new(torchup_base::Settings::of_process(), "pull");
    ui.status_line(&format!(
        "Pulling {} with {}",
        container.image,
        container.engine.name.as_str()
    ));
    ui.begin_activity("image", "pulling");
    container.pull(log, &|progress| {
        ui.provision_event(&Event::Progress {
            text: &progress.text,
            done: progress.fraction,
        })
    })?;
    ui.end_activity();
    container.find_image()?.ok_or_else(|| {
        Error::new(
            ErrorKind::ImageNotFound,
            format!("{} was pulled, and is not there", container.image),
            "see the log",
        )
        .with_log(log.path())
    })
}

/// The first step of an `up` that runs in a container, or would.
pub(crate) fn step(now: &Image, last: Option<&Image>, is_plan: bool, dry_run: bool) -> StepReport {
    let pull_seconds = dirs::env_text(PULL_SECONDS).and_then(|seconds| seconds.parse::<f64>().ok());
    let changed = if dry_run {
        Status::Planned
    } else {
        Status::Changed
    };
    let runs = if now.engine.is_empty() {
        "already inside one".into()
    } else {
        format!("{} runs {now}", now.engine)
    };
    let (status, reason) = match last {
        _ if is_plan => (
            Status::Planned,
            format!("pull {} if it is not there, and work inside it", now.name),
        ),
        Some(last) if last.digest.is_some() && last.digest != now.digest => {
            (changed, format!("the image was {last}"))
        }
        _ if pull_seconds.is_some() => (changed, "the image was not on this machine".into()),
        _ => (Status::Unchanged, runs.clone()),
    };
    let result = (status == Status::Changed).then_some(runs);
    let seconds = torchup_base::text::rounded_seconds(pull_seconds.unwrap_or_default());
    StepReport {
        id: "container".into(),
        status,
        reason,
        result,
        seconds,
        is_repair: last.is_some(),
    }
}
