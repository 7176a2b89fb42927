//! How a command ends: its error, its JSON object and its exit status.

use std::ffi::OsString;
use std::process::ExitCode;

use torchup_base::{Error, ErrorKind, Result, Settings, redact};
use torchup_workflow::{Document, ErrorReport, Report};

use crate::ui::error::print_error;
use crate::ui::screen::{Format, Ui};

/// The work was done, and its answer is no: a check failed, or a fault was found.
pub(crate) const NEGATIVE: u8 = 1;
const BAD_INPUT: u8 = 2;
const WORK_FAILED: u8 = 3;

/// Prints a report's error and its JSON. Fails if the report cannot be written as JSON.
pub(crate) fn with_report(ui: &Ui, report: &impl Report) -> Result<ExitCode> {
    ui.end_activity();
    if let Some(error) = report.error() {
        print_error(ui, error);
    }
    print_json(ui, report)?;
    Ok(match report.error() {
        Some(error) if error.is_bad_input => ExitCode::from(BAD_INPUT),
        Some(_) => ExitCode::from(WORK_FAILED),
        None if report.is_negative() => ExitCode::from(NEGATIVE),
        None => ExitCode::SUCCESS,
    })
}

/// Ends the command named `command`, which has nothing to report but an error.
pub(crate) fn with_error(ui: &Ui, command: &str, error: Error) -> ExitCode {
    match with_report(ui, &ErrorReport::new(command, error)) {
        Ok(status) => status,
        // This second error holds only text, so it can always be written as JSON.
        Err(unwritable) => with_error(ui, command, unwritable),
    }
}

/// Ends a run whose arguments clap has refused. clap treats `--help` and `--version` as errors too.
pub(crate) fn with_usage_error(
    error: &clap::Error,
    arguments: &[OsString],
    settings: &Settings,
) -> ExitCode {
    if !error.use_stderr() {
        // A reader that has gone away, such as `head`, has had all the help that it wants.
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let ui = Ui::new(guess_format(arguments), settings);
    let text = redact(&error.to_string());
    ui.status_line(text.trim_end());

    // The paragraphs after the first are clap's advice on usage.
    let first_paragraph = match text.split_once("\n\n") {
        Some((first, _)) => first,
        None => &text,
    };
    let error = Error::bad_input(
        ErrorKind::BadArguments,
        first_paragraph.trim_start_matches("error: "),
        "see `torchup --help`",
    );
    match print_json(&ui, &ErrorReport::new(guess_command(arguments), error)) {
        Ok(()) => ExitCode::from(BAD_INPUT),
        Err(unwritable) => with_error(&ui, guess_command(arguments), unwritable),
    }
}

/// Looks for `--json` in arguments that could not be parsed. What follows `--` is the user's command.
fn guess_format(arguments: &[OsString]) -> Format {
    let mut own_arguments = arguments.iter().take_while(|argument| *argument != "--");
    if own_arguments.any(|argument| argument == "--json") {
        Format::Json
    } else {
        Format::Text
    }
}

/// Returns the first word that is neither a global flag nor such a flag's value.
fn guess_command(arguments: &[OsString]) -> &str {
    let mut words = arguments.iter().filter_map(|argument| argument.to_str());
    while let Some(word) = words.next() {
        if matches!(word, "--ssh" | "--send" | "--send-env") {
            words.next();
        } else if !word.starts_with('-') {
            return word;
        }
    }
    ""
}

fn print_json(ui: &Ui, report: &impl Report) -> Result<()> {
    if ui.format() != Format::Json && ui.result_file().is_none() {
        return Ok(());
    }
    // A host and a benchmark's record have a `format` key too. A `Value` keeps each key only once.
    let json = serde_json::to_value(Document::new(report)).map_err(|cause| {
        Error::new(
            ErrorKind::Io,
            format!("could not write the result as JSON: {cause}"),
            "use paths that are UTF-8, or leave out --json",
        )
    })?;
    if let Some(file) = ui.result_file() {
        // The text has been printed, and the exit status still tells how the command went.
        let _ = std::fs::write(file, json.to_string());
    } else {
        ui.json(&json);
    }
    Ok(())
}
