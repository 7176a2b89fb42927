//! `torchup detect`.

use torchup_host::{Host, Os};
use torchup_profile::tracks;

use crate::outcome::Outcome;
use crate::ui::Ui;

pub(crate) fn detect(ui: &Ui) -> Outcome {
    let host = tracks::detect(torchup_base::Settings::of_process());
    let track = tracks::for_host(&host);
    facts(&host)
        .iter()
        .for_each(|(name, value)| ui.field(name, value));
    match &track {
        Ok(name) => ui.field("track", name),
        Err(error) => {
            ui.field("track", "none");
            ui.field("cause", &error.message);
            ui.field("fix", &error.fix);
        }
    }
    host.warnings
        .iter()
        .for_each(|warning| ui.field("warning", &format!("{}: {}", warning.cause, warning.fix)));
    Outcome::default().with_all(&host).with("track", track.ok())
}

pub(super) fn facts(host: &Host) -> Vec<(&'static str, String)> {
    let system = [
        Some(format!("{} {}", host.os, host.arch)),
        host.os_version.clone().filter(|_| host.os == Os::Macos),
        host.glibc
            .as_ref()
            .map(|version| format!("glibc {version}")),
        host.wsl.then(|| "WSL2".into()),
    ];
    let gpus = match host.describe_gpus() {
        _ if host.has_no_gpu_hardware() => "none".into(),
        none if none.is_empty() => "there is one, but it cannot be used".into(),
        gpus => gpus,
    };
    let facts = [
        (
            "system",
            system.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ),
        ("GPU", gpus),
    ];
    facts
        .into_iter()
        .chain(host.driver.clone().map(|driver| ("driver", driver)))
        .collect()
}
