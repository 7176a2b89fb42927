//! `torchup detect`.

use torchup_host::Os;
use torchup_profile::tracks;

use crate::outcome::Outcome;
use crate::ui::Ui;

pub(crate) fn detect(ui: &Ui) -> Outcome {
    let host = torchup_host::detect();
    let track = tracks::for_host(&host);
    let system = [
        Some(format!("{} {}", host.os, host.arch)),
        host.os_version.clone().filter(|_| host.os == Os::Macos),
        host.glibc.as_ref().map(|version| format!("glibc {version}")),
        host.wsl.then(|| "WSL2".into()),
    ];
    ui.field("system", &system.into_iter().flatten().collect::<Vec<_>>().join(", "));
    match host.describe_gpus() {
        _ if host.has_no_gpu_hardware() => ui.field("GPU", "none"),
        none if none.is_empty() => ui.field("GPU", "there is one, but it cannot be used"),
        gpus => ui.field("GPU", &gpus),
    }
    host.driver.iter().for_each(|driver| ui.field("driver", driver));
    match &track {
        Ok(name) => ui.field("track", name),
        Err(error) => {
            ui.field("track", "none");
            ui.field("cause", &error.message);
            ui.field("fix", &error.fix);
        }
    }
    host.warnings.iter().for_each(|warning| ui.field("warning", &format!("{}: {}", warning.cause, warning.fix)));
    Outcome::default().with_all(&host).with("track", track.ok())
}
