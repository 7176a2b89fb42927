//! A line for each step of `up`, with what was wrong beneath it, and the lines that end the run.

use console::{StyledObject, style};
use torchup_base::text::{count, shell_word};
use torchup_provision::{Event, StepReport, StepStatus};
use torchup_venv::Damage;
use torchup_workflow::{Activation, NextSteps, UpEnding, UpReport};

use super::checks::print_summary;
use super::error::print_warning;
use super::history::{print_changes, print_regression};
use super::screen::Ui;
use super::stream::Stream;
use super::text::duration;

const DAMAGE_LINES_PER_PACKAGE: usize = 3;

pub(super) fn print_event(ui: &Ui, event: &Event) {
    match *event {
        Event::Waiting { holder } => {
            let text = format!("Waiting for {holder}, which is working on this venv.");
            ui.hanging(Stream::Stderr, "", &text);
        }
        Event::Started { id, reason } => {
            ui.begin_activity(id.extension_name().unwrap_or(id.kind()), reason);
        }
        Event::Progress { text, done } => ui.show_progress(text, done),
        Event::Finished(step) => print_step(ui, step),
        Event::Damage(damage) => {
            for of_one_package in damage.chunk_by(|a, b| a.package == b.package) {
                print_damage(ui, of_one_package);
            }
        }
        Event::Recovered => ui.hanging(
            Stream::Stderr,
            "",
            "An earlier run was cut off. The files that it was moving are in place now.",
        ),
        Event::Changes(changes) => print_changes(ui, changes),
        Event::Warning(text) => print_warning(ui, text),
        Event::Saved(folder) => {
            let text = format!("what is replaced is kept in {}", folder.display());
            print_note(ui, style("saved").cyan(), &text);
        }
    }
}

fn print_step(ui: &Ui, step: &StepReport) {
    ui.end_activity();
    if step.is_repair && step.result.is_some() {
        print_note(ui, style("found").yellow(), &step.reason);
    }
    let word = match step.status {
        StepStatus::Unchanged => style("ok").green(),
        StepStatus::Changed => style("done").green().bold(),
        StepStatus::Planned => style("to do").cyan().bold(),
        StepStatus::Skipped => style("skip").dim(),
        StepStatus::Failed => style("FAIL").red().bold(),
    };
    let time = match step.status {
        StepStatus::Planned => String::new(),
        _ => duration(step.seconds),
    };
    let kind = step.id.kind();
    let name = step.id.extension_name();
    let text = match name {
        // A failed step gets no description, because the error that follows says it all.
        _ if step.status == StepStatus::Failed => name.unwrap_or("").to_owned(),
        Some(name) => format!("{name}: {}", describe_step(step)),
        None => describe_step(step),
    };
    let lead = format!("  {word:5} {kind:12} {:>5}  ", style(time).dim());
    ui.hanging(ui.report_stream(), &lead, &ui.with_short_paths(&text));
}

/// A finished step says what it has done. Any other says how things stand.
fn describe_step(step: &StepReport) -> String {
    step.result.as_ref().unwrap_or(&step.reason).clone()
}

/// Prints the first few of one package's damaged files.
fn print_damage(ui: &Ui, damage: &[Damage]) {
    let package = match &damage[0].package {
        Some(name) => format!("{name}: "),
        None => String::new(),
    };
    for file in damage.iter().take(DAMAGE_LINES_PER_PACKAGE) {
        let path = file.path.trim_start_matches("../");
        let text = format!("{package}{path} {}", file.problem);
        print_note(ui, style("found").yellow(), &text);
    }
    if damage.len() > DAMAGE_LINES_PER_PACKAGE {
        let more = count(damage.len() - DAMAGE_LINES_PER_PACKAGE, "more file");
        print_note(ui, style("found").yellow(), &format!("{package}{more}"));
    }
}

fn print_note(ui: &Ui, word: StyledObject<&str>, text: &str) {
    ui.hanging(
        ui.report_stream(),
        &format!("  {word:5} "),
        &ui.with_short_paths(text),
    );
}

pub(crate) fn print_ending(ui: &Ui, report: &UpReport) {
    match &report.ending {
        // The error is printed next.
        UpEnding::Stopped => {}
        UpEnding::Planned { steps: 0 } => ui.paragraph("Dry run: there is nothing to do."),
        UpEnding::Planned { steps } => ui.paragraph(&format!(
            "Dry run: {} to do. Nothing was changed.",
            count(*steps, "step")
        )),
        UpEnding::ChecksFailed { summary } => {
            print_summary(ui, summary, &report.checks, report.log.as_deref());
            print_regression(ui, report.since_last_pass.as_ref());
        }
        UpEnding::ChecksPassed { summary, next } => {
            print_summary(ui, summary, &report.checks, None);
            print_next_steps(ui, next);
        }
        UpEnding::Unverified {
            verify_command,
            next,
        } => {
            ui.paragraph(&format!(
                "The checks have not run. `{verify_command}` runs them."
            ));
            print_next_steps(ui, next);
        }
    }
}

fn print_next_steps(ui: &Ui, next: &NextSteps) {
    if let Some(job) = &next.job_command {
        ui.result_line(&format!(
            "This node has no GPU. A job checks its own: {job} --nodes 1 --submit -- CMD"
        ));
    }
    match &next.activation {
        Activation::Command(command) => ui.result_line(&format!("Enter it with: {command}")),
        Activation::Script(script) => {
            ui.result_line(&format!("Activate it with: source {}", shell_word(script)));
        }
    }
}
