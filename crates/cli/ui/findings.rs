//! The results of `doctor` and `explain`: each finding with its layer, its cause and its fix.

use console::style;
use torchup_failures::{Diagnosis, Finding};
use torchup_workflow::{DoctorReport, ExplainReport};

use super::screen::Ui;
use super::stream::Stream;

/// Which list of a diagnosis a finding is in.
#[derive(Clone, Copy)]
enum Heading {
    Fault,
    Warning,
}

pub(crate) fn print_doctor(ui: &Ui, report: &DoctorReport) {
    if let Some(markdown) = &report.markdown {
        ui.result_line(markdown);
        return;
    }
    for fact in &report.facts {
        ui.field(fact.name, &fact.value);
    }
    print_diagnosis(ui, &report.diagnosis);
    match report.diagnosis.findings.len() {
        0 => ui.paragraph(&format!(
            "No fault found. `{}` proves that it trains.",
            report.verify_command
        )),
        1 => ui.paragraph("1 fault."),
        faults => ui.paragraph(&format!(
            "{faults} faults. Begin with the first: it may cause the others."
        )),
    }
}

pub(crate) fn print_explain(ui: &Ui, report: &ExplainReport) {
    print_diagnosis(ui, &report.diagnosis);
    if report.diagnosis.findings.is_empty() {
        ui.paragraph(
            "This log shows no failure of the environment that torchup knows. The cause may be in \
             the program itself; `torchup doctor` examines the environment.",
        );
    }
}

/// Explains why the user's command failed. It goes to stderr, because stdout is that command's own.
pub(crate) fn print_cause_of_command(ui: &Ui, finding: &Finding) {
    ui.line(Stream::Stderr, "\ntorchup knows this failure:");
    // Only the end of the output was read, so a line's number would mislead.
    let finding = Finding {
        line: None,
        ..finding.clone()
    };
    print_finding(ui, Stream::Stderr, &finding, Heading::Fault);
}

fn print_diagnosis(ui: &Ui, diagnosis: &Diagnosis) {
    for finding in &diagnosis.findings {
        print_finding(ui, ui.report_stream(), finding, Heading::Fault);
    }
    for finding in &diagnosis.warnings {
        print_finding(ui, ui.report_stream(), finding, Heading::Warning);
    }
}

fn print_finding(ui: &Ui, stream: Stream, finding: &Finding, heading: Heading) {
    let word = match heading {
        _ if finding.harmless => style("harmless").green().bold(),
        Heading::Fault => style("fault").red().bold(),
        Heading::Warning => style("warning").yellow().bold(),
    };
    let kind = style(&finding.kind).bold();
    let layer = finding.layer;
    ui.line(stream, &format!("\n{word}: {kind} (layer: {layer})"));
    if let Some(quote) = &finding.quote {
        let place = match finding.line {
            Some(line) => format!("line {line}:"),
            None => "log:".into(),
        };
        ui.hanging(stream, &format!("  {} ", style(place).dim()), quote);
    }
    ui.cause(stream, &finding.cause);
    ui.fix(stream, &finding.fix);
}
