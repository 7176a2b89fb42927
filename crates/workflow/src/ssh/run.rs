//! Runs the command on every destination at once.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::join_all;
use torchup_base::secrets::mask_variable;
use torchup_base::{Error, ErrorKind, IoContext, Result, Scratch, Settings, process};
use torchup_launch::ssh::{
    Argument, Destination, Ending, Interrupts, Lifetime, Program, ReleaseFetcher, Session,
    Shipment, Source, SshCommand, Task, Terminal,
};
use torchup_provision::fetch_release_archive;

use super::differences::mark_differences;
use super::facts::HostFacts;
use super::inputs::Inputs;
use super::options::SshOptions;
use super::report::{HostReport, HostsReport};
use super::returns::Returns;
use crate::context::Context;
use crate::output::{Document, ErrorReport};

/// The commands that work with `--ssh`.
pub const SSH_COMMANDS: [&str; 6] = ["up", "verify", "doctor", "detect", "bench", "run"];
/// These variables change what a command does or prints, hold no credential, and name no path.
const VARIABLES_ALWAYS_SENT: [&str; 6] = [
    "NAME_GPU",
    "NAME_TASKS",
    "NAME_TYPE",
    "NO_COLOR",
    "TERM",
    "TORCHUP_CHECK_TIMEOUT",
];
/// This is the status of any work that could not be done.
const UNUSABLE_HOST_EXIT: u8 = 3;
/// A shell gives this status to a command that Ctrl-C has ended.
pub const INTERRUPTED_EXIT: u8 = 130;

/// An error means that no machine was contacted. What goes wrong on one is in its part of the report.
pub fn run_over_ssh(context: &Context, options: &SshOptions) -> Result<HostsReport> {
    let settings = context.settings;
    validate(options)?;
    // The prompts of several machines would be mixed up.
    let ssh = SshCommand::new(
        settings,
        options.is_interactive && options.destinations.len() == 1,
    )?;
    let inputs = Inputs::new(settings, options);
    let task = make_task(settings, options, inputs.arguments()?)?;
    let named = Rc::new(inputs.collect(&[])?);
    named.refuse_credentials()?;
    let returns = Returns::open(context, options)?;
    let downloads = match settings.text("TORCHUP_RELEASE") {
        Some(release) => Some((release, Scratch::new(settings)?)),
        None => None,
    };
    let program = Program {
        build_id: options.build_id,
        source: options.source,
        release: downloads
            .as_ref()
            .map(|(release, scratch)| release_fetcher(context, release, scratch.path())),
    };
    let choose_files = |sent: &[Source]| -> Result<Rc<Shipment>> {
        let earlier = sources_to_send_again(sent, &named, &task);
        if earlier.is_empty() {
            return Ok(named.clone());
        }
        Ok(Rc::new(inputs.collect(&earlier)?))
    };

    context.reporter.begin_hosts(&options.destinations);
    let run_everywhere = async {
        let interrupts = Interrupts::listen().or_could_not("listen for", Path::new("Ctrl-C"))?;
        let run_on = async |destination: &Destination| {
            let session = Session {
                ssh: &ssh,
                destination,
                program: &program,
                task: &task,
                home: settings.home(),
                choose_files: &choose_files,
                interrupts: &interrupts,
                listener: &|event| context.reporter.host_event(destination, &event),
            };
            let outcome = session.run().await;
            context
                .reporter
                .end_host(destination, outcome.as_ref().err());
            outcome.unwrap_or_else(|error| ending_of(error, options.command))
        };
        let endings = join_all(options.destinations.iter().map(|one| run_on(one))).await;
        Ok::<_, Error>((endings, interrupts.count() > 0))
    };
    let (endings, was_interrupted) = process::block_on(run_everywhere)??;
    let mut report = make_report(context, options, endings, returns);
    report.was_interrupted = was_interrupted;
    Ok(report)
}

fn validate(options: &SshOptions) -> Result<()> {
    if !SSH_COMMANDS.contains(&options.command) {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!(
                "--ssh works with {}, and not with {}",
                SSH_COMMANDS.join(", "),
                options.command
            ),
            "log in and run it there, or edit your files here and run `up` with --ssh again",
        ));
    }
    for (index, destination) in options.destinations.iter().enumerate() {
        if options.destinations[..index].contains(destination) {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("--ssh names {destination} twice"),
                "name each machine once",
            ));
        }
    }
    Ok(())
}

fn make_task(
    settings: &Settings,
    options: &SshOptions,
    mut arguments: Vec<Argument>,
) -> Result<Task> {
    if options.bench.is_some() {
        arguments.extend([Argument::Text("--output".into()), Argument::ResultsFolder]);
    }
    let is_alone = options.destinations.len() == 1;
    Ok(Task {
        command: options.command.into(),
        arguments,
        folder: working_folder()?,
        variables: variables_to_send(settings, &options.send_env)?,
        lifetime: match options.command {
            "up" => Lifetime::KeepsRunning,
            "bench" => Lifetime::KeepsResult,
            _ => Lifetime::EndsWithConnection,
        },
        // The output of several machines is shown line by line, which leaves no room for live bars.
        terminal: if is_alone {
            options.terminal
        } else {
            Terminal::default()
        },
        returns_notebook: options.notebook.is_some(),
        forwards_input: is_alone && options.command == "run",
        ends_with_reader: options.command == "run",
    })
}

fn working_folder() -> Result<PathBuf> {
    let folder = std::env::current_dir().or_could_not("find", Path::new("the working folder"))?;
    if folder.to_str().is_none() {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!(
                "the name of the working folder {} is not UTF-8",
                folder.display()
            ),
            "run the command from another folder",
        ));
    }
    Ok(folder)
}

fn variables_to_send(settings: &Settings, named: &[String]) -> Result<Vec<(String, OsString)>> {
    let mut variables = Vec::new();
    for name in VARIABLES_ALWAYS_SENT {
        if let Some(value) = settings.raw(name) {
            variables.push((name.to_owned(), value.to_owned()));
        }
    }
    for text in named {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => {
                mask_variable(name, value);
                (name, Some(OsString::from(value)))
            }
            None => (text.as_str(), settings.raw(text).map(OsString::from)),
        };
        match value {
            Some(value) if !name.is_empty() => variables.push((name.to_owned(), value)),
            _ => {
                return Err(Error::bad_input(
                    ErrorKind::BadArguments,
                    format!("--send-env names `{name}`, and no such variable is set"),
                    "export it first, or write NAME=VALUE",
                ));
            }
        }
    }
    Ok(variables)
}

/// A command that names no profile or project uses those of its folder that the machine was sent
/// before. They are sent again, so that it sees the user's latest edits.
fn sources_to_send_again<'a>(sent: &'a [Source], named: &Shipment, task: &Task) -> Vec<&'a Source> {
    let mut sources = Vec::new();
    if named.source.is_some() || task.command == "detect" {
        return sources;
    }
    for source in sent {
        if task.folder.starts_with(&source.folder) && source.path.exists() {
            sources.push(source);
        }
    }
    sources
}

/// Returns a fetcher that downloads each archive only once, however many machines need it.
fn release_fetcher(context: &Context, release: &str, folder: &Path) -> ReleaseFetcher {
    let settings = context.settings.clone();
    let log = context.log.clone();
    let release = release.to_owned();
    let folder = folder.to_owned();
    let fetched: Mutex<HashMap<String, Result<PathBuf>>> = Mutex::default();
    Arc::new(move |name| {
        let mut fetched = fetched.lock().unwrap_or_else(PoisonError::into_inner);
        let archive = fetched
            .entry(name.to_owned())
            .or_insert_with(|| fetch_release_archive(&release, name, &folder, &settings, &log));
        archive.clone()
    })
}

/// Gives a machine that could not be used the same kind of result as a command that has failed.
fn ending_of(error: Error, command: &str) -> Ending {
    let exit = match error.kind {
        ErrorKind::Interrupted => INTERRUPTED_EXIT,
        _ => UNUSABLE_HOST_EXIT,
    };
    let report = ErrorReport::new(command, error);
    Ending {
        exit,
        result: serde_json::to_value(Document::new(&report)).ok(),
        notebook_entry: None,
    }
}

fn make_report(
    context: &Context,
    options: &SshOptions,
    endings: Vec<Ending>,
    returns: Returns,
) -> HostsReport {
    let mut hosts = Vec::new();
    let mut entries = Vec::new();
    for (destination, ending) in options.destinations.iter().zip(endings) {
        if let Some(entry) = ending.notebook_entry
            && !entry.is_empty()
        {
            entries.push((destination.to_string(), entry));
        }
        hosts.push(HostReport {
            host: destination.to_string(),
            exit: ending.exit,
            facts: ending
                .result
                .as_ref()
                .map(HostFacts::from_result)
                .unwrap_or_default(),
            result: ending.result,
            differences: Vec::new(),
        });
    }
    mark_differences(&mut hosts);
    let mut report = HostsReport {
        hosts,
        files: Vec::new(),
        error: None,
        comparison: None,
        was_interrupted: false,
    };
    report.error = returns.write(context, &mut report, &entries).err();
    report
}
