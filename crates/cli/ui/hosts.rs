//! The end of a command with `--ssh`: the table of machines, and the files that came back.

use console::{Alignment, measure_text_width, pad_str, style};
use torchup_base::text::{shell_word, some_of};
use torchup_bench::compare::format_figure;
use torchup_launch::ssh::Terminal;
use torchup_workflow::{HostReport, HostsReport};

use super::comparison::print_comparison;
use super::screen::{Format, Ui};
use super::stream::Stream;
use super::text::{printable, shorten};

const HEADINGS: [&str; 6] = ["host", "status", "GPU", "driver", "torch", "TFLOPS"];
const GPU_COLUMN: usize = 2;
const MIN_SHORTENED_WIDTH: usize = 12;
const MAX_DIFFERENCES_SHOWN: usize = 4;

/// Describes the streams that a machine's output will be written to.
pub(crate) fn terminal(ui: &Ui) -> Terminal {
    Terminal {
        stdout: ui.report_stream().size(),
        stderr: Stream::Stderr.size(),
    }
}

/// `names_venv` says whether a suggested command must name the venv in order to find it.
pub(crate) fn print_report(ui: &Ui, report: &HostsReport, command: &str, names_venv: bool) {
    if let [host] = report.hosts.as_slice() {
        print_files(ui, report);
        print_next_step(ui, host, command, names_venv);
        return;
    }
    print_table(ui, &report.hosts);
    for host in report
        .hosts
        .iter()
        .filter(|host| !host.differences.is_empty())
    {
        let differences = some_of(&host.differences, MAX_DIFFERENCES_SHOWN, "; ");
        ui.paragraph(&format!("{} differs: {differences}.", host.host));
    }
    if let Some(comparison) = &report.comparison
        && ui.format() == Format::Text
    {
        ui.line(Stream::Stdout, "");
        print_comparison(ui, comparison);
    }
    print_files(ui, report);

    let worst = report.worst_exit();
    if worst == 0 {
        ui.paragraph(&format!(
            "All {} machines ended with status 0.",
            report.hosts.len()
        ));
    } else {
        let hosts = report.hosts.iter().filter(|host| host.exit == worst);
        let names = some_of(hosts.map(|host| &host.host), MAX_DIFFERENCES_SHOWN, ", ");
        ui.paragraph(&format!("The worst status is {worst}, on {names}."));
    }
}

fn print_files(ui: &Ui, report: &HostsReport) {
    for file in &report.files {
        ui.result_line(&format!("  wrote {}", file.display()));
    }
}

/// The machine's own advice is for someone who is logged in there.
fn print_next_step(ui: &Ui, host: &HostReport, command: &str, names_venv: bool) {
    let Some(result) = &host.result else {
        return;
    };
    if command == "up" && host.exit == 0 && result["dry_run"] == false {
        let mut run = format!("torchup --ssh {} run", shell_word(&host.host));
        if names_venv && let Some(venv) = result["venv"].as_str() {
            run += &format!(" --venv {}", shell_word(venv));
        }
        let text = format!("Or run a command in it from here: `{run} -- CMD`");
        ui.hanging(ui.report_stream(), "", &text);
    }
}

fn print_table(ui: &Ui, hosts: &[HostReport]) {
    let stream = ui.report_stream();
    let rows: Vec<[String; 6]> = hosts.iter().map(cells).collect();
    let mut widths = [0; 6];
    for (column, width) in widths.iter_mut().enumerate() {
        *width = rows
            .iter()
            .map(|row| measure_text_width(&row[column]))
            .max()
            .unwrap_or(0);
        // A column of which this command knows nothing is left out.
        if *width > 0 {
            *width = (*width).max(HEADINGS[column].len());
        }
    }
    if let Some(columns) = stream.width() {
        for column in [GPU_COLUMN, 0] {
            let needed: usize = widths
                .iter()
                .filter(|width| **width > 0)
                .map(|width| width + 2)
                .sum();
            let shortened = widths[column].saturating_sub(needed.saturating_sub(columns));
            widths[column] = shortened.max(MIN_SHORTENED_WIDTH.min(widths[column]));
        }
    }

    ui.line(stream, "");
    let headings = format_row(&HEADINGS.map(String::from), &widths);
    ui.line(stream, &style(headings).dim().to_string());
    for (row, host) in rows.iter().zip(hosts) {
        let line = style(format_row(row, &widths));
        ui.line(
            stream,
            &if host.exit == 0 { line } else { line.red() }.to_string(),
        );
    }
}

fn cells(host: &HostReport) -> [String; 6] {
    let facts = &host.facts;
    let status = match &facts.outcome {
        Some(outcome) => outcome.clone(),
        None if host.exit == 0 => "ok".into(),
        None => format!("exit {}", host.exit),
    };
    [
        host.host.clone(),
        status,
        facts.gpus.clone().unwrap_or_default(),
        facts.driver.clone().unwrap_or_default(),
        facts.versions.get("torch").cloned().unwrap_or_default(),
        facts.tflops().map(format_figure).unwrap_or_default(),
    ]
}

fn format_row(cells: &[String; 6], widths: &[usize; 6]) -> String {
    let mut line = String::new();
    for (cell, &width) in cells.iter().zip(widths) {
        if width > 0 {
            let cell = shorten(&printable(cell), width);
            line += &format!("  {}", pad_str(&cell, width, Alignment::Left, None));
        }
    }
    line.trim_end().to_owned()
}
