//! Runs a command that has `--ssh`, and ends with the worst of its machines' statuses.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory};
use torchup_base::{Error, ErrorKind, Result, signals};
use torchup_workflow::{Context, INTERRUPTED_EXIT, SshOptions, VerifyOptions, run_over_ssh};

use crate::args::command::{Cli, Command};
use crate::args::ssh::{chooses_venv, remote_arguments, selection};
use crate::exit;
use crate::ui::hosts;
use crate::ui::screen::Ui;

/// `build.rs` makes these two.
const BUILD_ID: &str = env!("TORCHUP_BUILD_ID");
const SOURCE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/source.tar.gz"));

pub(crate) fn run(cli: Cli, matches: &ArgMatches, context: &Context, ui: &Ui) -> Result<ExitCode> {
    let name = cli.command.name();
    let mut definition = Cli::command();
    // This gives each command the global flags too.
    definition.build();
    let (Some(command), Some(matches)) = (
        definition.find_subcommand(name),
        matches.subcommand_matches(name),
    ) else {
        unreachable!("clap has parsed this command");
    };
    if cli.ssh.ssh.is_empty() {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            "--send and --send-env need --ssh",
            "name a machine, as in `torchup --ssh ubuntu@box up`",
        ));
    }

    let mut options = SshOptions {
        destinations: cli.ssh.ssh,
        command: name,
        arguments: remote_arguments(command, matches),
        selection: selection(matches),
        bench: None,
        notebook: None,
        send: cli.ssh.send,
        send_env: cli.ssh.send_env,
        terminal: hosts::terminal(ui),
        is_interactive: io::stdin().is_terminal() && io::stderr().is_terminal(),
        build_id: BUILD_ID,
        source: SOURCE,
    };
    match cli.command {
        Command::Bench(args) => options.bench = Some(args.into()),
        Command::Verify(args) => options.notebook = VerifyOptions::from(args).notebook,
        _ => {}
    }

    let report = run_over_ssh(context, &options)?;
    hosts::print_report(ui, &report, name, chooses_venv(matches));
    let own_status = exit::with_report(ui, &report)?;
    // The user's own command of `run` may have handled Ctrl-C, and then its status stands.
    let has_own_status = name == "run" && report.worst_exit() != INTERRUPTED_EXIT;
    if report.was_interrupted && !has_own_status {
        signals::die_of_interrupt();
    }
    if report.error.is_some() {
        return Ok(own_status);
    }
    Ok(ExitCode::from(report.worst_exit()))
}
