//! Changes of packages: those of a run, of each generation, and since the last pass.

use console::style;
use torchup_base::text::count;
use torchup_provision::PackageChange;
use torchup_workflow::{GenerationReport, HistoryReport, Regression};

use super::screen::{Format, Ui};

/// A summary lists this many changes. `--json` has them all.
const CHANGES_IN_A_SUMMARY: usize = 10;

/// Prints every change of a run, beneath its steps.
pub(super) fn print_changes(ui: &Ui, changes: &[PackageChange]) {
    if !changes.is_empty() {
        ui.line(ui.report_stream(), "");
        print_list(ui, "  ", changes, usize::MAX);
    }
}

pub(super) fn print_regression(ui: &Ui, regression: Option<&Regression>) {
    let Some(Regression { since, fix }) = regression else {
        return;
    };
    ui.paragraph(&format!(
        "Changed since the last pass, in generation {}:",
        since.generation
    ));
    print_list(ui, "  ", &since.changes, CHANGES_IN_A_SUMMARY);
    ui.line(ui.report_stream(), &format!("Go back with: {fix}"));
}

pub(crate) fn print_report(ui: &Ui, report: &HistoryReport) {
    if ui.format() == Format::Json {
        return;
    }
    if report.generations.is_empty() {
        ui.result_line("No generation yet. The next change or passing check records the first.");
    }
    for generation in &report.generations {
        print_generation(ui, generation);
    }
    if !report.changes.is_empty() {
        ui.paragraph("Changed since the current generation:");
        print_list(ui, "      ", &report.changes, CHANGES_IN_A_SUMMARY);
    }
}

fn print_generation(ui: &Ui, generation: &GenerationReport) {
    let mark = if generation.current { "*" } else { " " };
    let status = if generation.verified {
        style("passed").green()
    } else {
        style("unproven").dim()
    };
    let lead = format!(
        "{mark} {:<3} {}  {status:10}  ",
        style(generation.number).bold(),
        generation.date
    );
    ui.hanging(
        ui.report_stream(),
        &lead,
        generation.command.as_deref().unwrap_or("as found"),
    );

    let changes = &generation.changes;
    if changes.len() > CHANGES_IN_A_SUMMARY && changes.iter().all(|change| change.from.is_none()) {
        ui.result_line(&format!("      + {}", count(changes.len(), "package")));
    } else {
        print_list(ui, "      ", changes, CHANGES_IN_A_SUMMARY);
    }
}

fn print_list(ui: &Ui, indent: &str, changes: &[PackageChange], limit: usize) {
    // A new torch brings a dozen of NVIDIA's libraries, which must not push the rest off the list.
    let mut changes: Vec<&PackageChange> = changes.iter().collect();
    if changes.len() > limit {
        changes.sort_by_key(|change| {
            change.name.starts_with("nvidia-") || change.name.starts_with("cuda-")
        });
    }
    for change in changes.iter().take(limit) {
        ui.hanging(ui.report_stream(), indent, &change.to_string());
    }
    if changes.len() > limit {
        ui.line(
            ui.report_stream(),
            &format!("{indent}and {} more", changes.len() - limit),
        );
    }
}
