//! The results of the commands that print only a few lines.

use torchup_base::text::{count, human_bytes, shell_word, some_of};
use torchup_workflow::{
    BundleReport, CacheClearReport, CacheReport, DetectReport, GenerateReport, JobReport,
    KernelReport, LockReport, TrackReport, TracksReport,
};

use super::screen::Ui;

pub(crate) fn print_lock(ui: &Ui, report: &LockReport) {
    let file = shell_word(&report.output);
    match report.outdated.as_deref() {
        Some([]) => return ui.result_line(&format!("{file} is up to date.")),
        Some(reasons) => {
            ui.paragraph(&format!(
                "{file} is out of date: {}.",
                some_of(reasons, 5, "; ")
            ));
            return ui.result_line("The same command without --check writes it.");
        }
        None => {}
    }
    ui.result_line(&format!("Locked {}.", report.contents));
    ui.result_line(&format!("Install it with: torchup up --lock {file}"));
}

pub(crate) fn print_bundle(ui: &Ui, report: &BundleReport) {
    let size = human_bytes(report.bytes);
    ui.result_line(&format!("Bundled {}: {size}.", report.lock.contents));
    ui.result_line("The target must have:");
    for need in &report.needs {
        ui.result_line(&format!("  {need}"));
    }
    let path = shell_word(&report.lock.output);
    ui.result_line(&format!(
        "Install it there with: torchup up --bundle {path}"
    ));
}

pub(crate) fn print_job(ui: &Ui, report: &JobReport) {
    match &report.job {
        Some(id) => ui.result_line(id),
        None => ui.verbatim(&report.script),
    }
}

pub(crate) fn print_detect(ui: &Ui, report: &DetectReport) {
    for fact in &report.facts {
        ui.field(fact.name, &fact.value);
    }
    ui.field("track", report.track.unwrap_or("none"));
    if let Some(error) = &report.why_no_track {
        ui.field("cause", &error.message);
        ui.field("fix", &error.fix);
    }
    for warning in &report.host.warnings {
        ui.field("warning", &format!("{}: {}", warning.cause, warning.fix));
    }
}

pub(crate) fn print_tracks(ui: &Ui, report: &TracksReport) {
    for track in &report.tracks {
        ui.field(&track.name, &track.description);
        if let Some(status) = &track.status {
            ui.field("", &status.to_string());
        }
    }
}

pub(crate) fn print_track(ui: &Ui, report: &TrackReport) {
    ui.result_line(report.toml.trim_end());
}

pub(crate) fn print_cache(ui: &Ui, report: &CacheReport) {
    let total = human_bytes(report.parts.iter().map(|part| part.bytes).sum());
    ui.result_line(&format!("{total} in {}", report.folder.display()));
    for part in &report.parts {
        if part.bytes > 0 {
            let size = human_bytes(part.bytes);
            ui.result_line(&format!("  {:8}{size:>9}  {}", part.name, part.content));
        }
    }
    ui.result_line(
        "`torchup cache clear` deletes it, and `uv cache clean` the downloaded packages.",
    );
    if report.generations.is_empty() {
        return;
    }
    ui.result_line("\nEach venv keeps its earlier generations, for `torchup rollback`:");
    for kept in &report.generations {
        let size = human_bytes(kept.bytes);
        ui.result_line(&format!(
            "  {size:>9}  {} in {}",
            count(kept.count, "generation"),
            kept.venv.display()
        ));
    }
    ui.result_line("`torchup cache clear generations` deletes all but the current ones.");
}

pub(crate) fn print_kernel(ui: &Ui, report: &KernelReport) {
    ui.result_line(&format!("Wrote {}", report.file.display()));
    ui.result_line(&format!(
        "In Jupyter, choose the kernel \"{}\".",
        report.display_name
    ));
}

pub(crate) fn print_cleared_cache(ui: &Ui, report: &CacheClearReport) {
    let freed = human_bytes(report.freed_bytes);
    ui.result_line(&format!("Freed {freed}."));
}

pub(crate) fn print_generated(ui: &Ui, report: &GenerateReport) {
    ui.verbatim(&report.text);
}
