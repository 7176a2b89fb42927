//! Warnings, and errors with their cause, the lines that show it, the next step and the log.

use console::style;
use torchup_base::Error;

use super::screen::Ui;
use super::stream::Stream;
use super::text::{printable, wrap};

pub(super) fn print_warning(ui: &Ui, text: &str) {
    let lead = format!("{} ", style("warning:").yellow().bold());
    ui.hanging(Stream::Stderr, &lead, text);
}

pub(crate) fn print_error(ui: &Ui, error: &Error) {
    if error.problems.is_empty() {
        print_problem(ui, error);
    }
    for problem in &error.problems {
        print_problem(ui, problem);
    }
    if let Some(log) = &error.log {
        ui.line(Stream::Stderr, &format!("  log: {}", log.display()));
    }
}

fn print_problem(ui: &Ui, error: &Error) {
    let lead = format!("{} ", style("error:").red().bold());
    let text = match error.layer {
        Some(layer) => format!("{} (layer: {layer})", error.message),
        None => error.message.clone(),
    };
    ui.hanging(Stream::Stderr, &lead, &text);
    for line in &error.excerpt {
        let mut line = format!("    {}", printable(line));
        if let Some(width) = Stream::Stderr.width() {
            // A tool's own indentation shows which of its lines belong together.
            let text = line.trim_start();
            let indent = line.len() - text.len();
            line = " ".repeat(indent) + &wrap(text, width, indent);
        }
        ui.line(Stream::Stderr, &style(line).dim().to_string());
    }
    ui.fix(Stream::Stderr, &error.fix);
}
