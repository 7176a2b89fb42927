//! The `torchup` program: arguments, progress, tables and JSON. The only code that prints or picks an exit status.

mod args;
mod bug_report;
mod commands;
mod container;
mod outcome;
mod selection;
mod supply;
mod ui;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use outcome::Outcome;
use ui::Ui;

fn main() -> ExitCode {
    torchup_base::mask_secrets(torchup_base::Settings::of_process());
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return outcome::of_usage_error(&error),
    };
    let ui = Ui::new(cli.json);
    // `run` and `shell` become another program, whose signals are its own.
    if !matches!(cli.command, Command::Run(_) | Command::Shell(_)) {
        let ui = ui.clone();
        torchup_base::signals::on_interrupt(move |signal| {
            Outcome::interrupted(signal).present(&ui)
        });
    }
    let outcome = match cli.command {
        Command::Up(args) => commands::up(args, &ui),
        Command::Verify(args) => commands::verify(args, &ui),
        Command::Lock(args) => commands::lock(&args, &ui),
        Command::Bundle(args) => commands::bundle(&args, &ui),
        Command::Job(args) => commands::job(args, &ui),
        Command::Bench(args) => commands::bench(&args, &ui),
        Command::Compare(args) => commands::compare(args, &ui),
        Command::Doctor(args) => commands::doctor(&args, &ui),
        Command::Explain { file } => commands::explain(file.as_deref(), &ui),
        Command::Cache { action } => commands::cache(action, &ui),
        Command::Generate { what } => Ok(commands::generate(what, &ui)),
        Command::Detect => Ok(commands::detect(&ui)),
        Command::Tracks { name } => commands::tracks(name.as_deref(), &ui),
        Command::Run(args) => commands::run(&args, &ui),
        Command::Shell(args) => commands::shell(&args, &ui),
    };
    let outcome = outcome.unwrap_or_else(Outcome::from);
    outcome.present(&ui);
    outcome.exit_code()
}
