//! The `torchup` program: arguments in; progress, tables and JSON out.
//!
//! This is the only code that prints or picks an exit status. What a command does is decided in
//! `torchup-workflow`; the other crates are used here only for the types in arguments and reports.

mod args;
mod dispatch;
mod exit;
mod generate;
mod remote;
mod trace;
mod ui;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{ArgMatches, FromArgMatches};
use torchup_base::{Error, ErrorKind, Log, Settings, mask_secrets, signals};
use torchup_launch::ssh::agent;
use torchup_workflow::Context;

use crate::args::command::{Cli, Command};
use crate::ui::progress::Progress;
use crate::ui::screen::{Format, Ui};

fn main() -> ExitCode {
    let settings = Settings::from_process();
    mask_secrets(&settings);
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let [flag, role] = arguments.as_slice()
        && flag == agent::FLAG
    {
        return match agent::serve(role, &settings) {
            Ok(()) => ExitCode::SUCCESS,
            Err(_) => ExitCode::FAILURE,
        };
    }
    let (cli, matches) = match parse_arguments() {
        Ok(parsed) => parsed,
        Err(error) => return exit::with_usage_error(&error, &arguments, &settings),
    };

    let name = cli.command.name();
    let format = if cli.json { Format::Json } else { Format::Text };
    let ui = Ui::new(format, &settings).with_result_file(cli.result_file.clone());
    let log = Log::new(&settings, name);
    let screen_for_trace = if cli.verbose { Some(ui.clone()) } else { None };
    trace::install(log.clone(), screen_for_trace);
    // `run` and `shell` become another program, whose signals are its own. With `--ssh`, a signal
    // must first be passed on to the other machines.
    let is_remote = cli.ssh.is_used();
    if !is_remote && !matches!(cli.command, Command::Run(_) | Command::Shell(_)) {
        report_interrupts(ui.clone(), name);
    }

    let progress = Progress::new(ui.clone());
    let context = Context::new(&settings, &log, &progress, arguments);
    let outcome = if is_remote {
        remote::run(cli, &matches, &context, &ui)
    } else {
        dispatch::run(cli.command, &context, &ui)
    };
    match outcome {
        Ok(status) => status,
        Err(error) => exit::with_error(&ui, name, error),
    }
}

fn parse_arguments() -> Result<(Cli, ArgMatches), clap::Error> {
    let matches = args::help::definition().try_get_matches()?;
    Ok((Cli::from_arg_matches(&matches)?, matches))
}

fn report_interrupts(ui: Ui, command: &'static str) {
    signals::on_interrupt(move |signal| {
        let error = Error::new(
            ErrorKind::Interrupted,
            format!("interrupted by {signal}"),
            "run the same command again to finish",
        );
        // The status is not needed, because the process dies of the signal.
        let _ = exit::with_error(&ui, command, error);
    });
}
