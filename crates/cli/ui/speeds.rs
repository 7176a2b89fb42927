//! The table of `bench`, with a line for each result.

use console::style;
use torchup_base::text::{count, human_bytes};
use torchup_bench::compare::format_figure;
use torchup_bench::{BenchEvent, Figures, Measurement, MeasurementStatus};
use torchup_workflow::BenchCommandReport;

use super::screen::Ui;

pub(super) fn print_header(ui: &Ui) {
    let header = format!(
        "  {:16} {:9} {:>5} {:>9} {:11} {:>6} {:>9} {:>4}",
        "model", "precision", "batch", "speed", "", "spread", "peak", "MFU"
    );
    ui.line(ui.report_stream(), &style(header).dim().to_string());
}

pub(super) fn print_event(ui: &Ui, event: &BenchEvent) {
    match event {
        BenchEvent::Started {
            model,
            precision,
            batch_size,
        } => {
            let text = format!("{}, batch {batch_size}", precision.as_str());
            ui.begin_activity(model, &text);
        }
        BenchEvent::Finished(result) => {
            ui.end_activity();
            match &result.figures {
                Some(figures) => print_speed(ui, result, figures),
                None => print_reason(ui, result),
            }
        }
    }
}

/// Returns the columns that say what was run.
fn leading_columns(result: &Measurement) -> String {
    let precision = if result.tf32 {
        "fp32/TF32"
    } else {
        result.precision.as_str()
    };
    format!(
        "  {:16} {precision:9} {:>5} ",
        result.model, result.batch_size
    )
}

fn print_speed(ui: &Ui, result: &Measurement, figures: &Figures) {
    let peak = match figures.peak_memory_bytes {
        Some(bytes) => human_bytes(bytes),
        None => String::new(),
    };
    let mfu = match figures.mfu {
        Some(share) => format!("{:.0}%", 100.0 * share),
        None => String::new(),
    };
    let line = format!(
        "{}{:>9} {:11} {:>5.1}% {peak:>9} {mfu:>4}",
        leading_columns(result),
        style(format_figure(figures.throughput)).bold(),
        result.unit,
        100.0 * figures.spread,
    );
    ui.line(ui.report_stream(), line.trim_end());
    if result.halvings > 0 {
        let divisor = 1_u64 << result.halvings;
        let note = format!("    at 1/{divisor} of the usual batch, for lack of memory");
        ui.line(ui.report_stream(), &note);
    }
}

/// Prints why a run has no speed.
fn print_reason(ui: &Ui, result: &Measurement) {
    let word = if result.status == MeasurementStatus::Failed {
        style("FAIL").red().bold()
    } else {
        style("SKIP").dim()
    };
    let lead = format!("{}{word} ", leading_columns(result));
    let reason = result.reason.as_deref().unwrap_or("");
    ui.hanging(ui.report_stream(), &lead, reason);
    if let Some(fix) = &result.fix {
        ui.fix(ui.report_stream(), fix);
    }
}

pub(crate) fn print_report(ui: &Ui, report: &BenchCommandReport) {
    let record = &report.record;
    for result in &record.results {
        if result.figures.is_some() && !record.is_comparable(result) {
            ui.paragraph(&format!(
                "{} in {} is not comparable, since its batch was halved. Its cell in the table is 0.",
                result.model,
                result.precision.as_str()
            ));
        }
    }
    ui.paragraph(&format!("The row is {}.", record.name));
    // Over SSH, the user's own machine says where it has put the files.
    let is_local = ui.result_file().is_none();
    if is_local {
        for file in std::iter::once(&report.file).chain(&report.tables) {
            ui.result_line(&format!("  wrote {}", file.display()));
        }
    }
    let failed = report.record.failure_count();
    match &report.log {
        Some(log) if failed > 0 => {
            ui.result_line(&format!("{} failed.", count(failed, "run")));
            ui.result_line(&format!("  log: {}", log.display()));
        }
        _ if is_local => {
            ui.result_line(
                "`torchup compare` puts these files beside other records or Lambda's tables.",
            );
        }
        _ => {}
    }
}
