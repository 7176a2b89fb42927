//! The arguments of `--ssh`, and the command line that the other machines get.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args};
use torchup_launch::ssh::Destination;
use torchup_profile::{Name, Selection};
use torchup_workflow::{PathKind, RemoteArgument};

/// Only this machine acts on the arguments with these ids.
const LOCAL_ARGUMENTS: [&str; 7] = [
    "json",
    "output",
    "record",
    "result_file",
    "send",
    "send_env",
    "ssh",
];

#[derive(Args)]
#[command(next_help_heading = "Over SSH")]
pub(crate) struct SshArgs {
    /// Run up, verify, doctor, detect, bench or run on these machines, and install torchup there first
    #[arg(
        long,
        global = true,
        value_name = "DESTINATION,..",
        value_delimiter = ','
    )]
    pub(crate) ssh: Vec<Destination>,

    /// Also send this file or folder, even if git ignores it. A file that you name may hold a credential
    #[arg(long, global = true, value_name = "PATH")]
    pub(crate) send: Vec<PathBuf>,

    /// Also send this variable, as NAME or NAME=VALUE; may be repeated
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) send_env: Vec<String>,
}

impl SshArgs {
    pub(crate) fn is_used(&self) -> bool {
        !(self.ssh.is_empty() && self.send.is_empty() && self.send_env.is_empty())
    }
}

/// Writes the parsed arguments of `command` out again, with the paths of this machine marked.
pub(crate) fn remote_arguments(
    command: &clap::Command,
    matches: &ArgMatches,
) -> Vec<RemoteArgument> {
    let mut options = Vec::new();
    let mut positionals = Vec::new();
    for arg in command.get_arguments() {
        let id = arg.get_id().as_str();
        let is_given = matches.try_contains_id(id).unwrap_or(false)
            && matches.value_source(id) != Some(ValueSource::DefaultValue);
        if !is_given || LOCAL_ARGUMENTS.contains(&id) {
            continue;
        }
        let values: Vec<&OsStr> = matches.get_raw(id).into_iter().flatten().collect();
        match arg.get_long() {
            Some(long) => options.extend(option_words(arg, long, &values)),
            None => positionals.extend(values.iter().map(|value| value_word(id, value))),
        }
    }
    if !positionals.is_empty() {
        options.push(RemoteArgument::Text("--".into()));
    }
    options.extend(positionals);
    options
}

fn option_words(arg: &Arg, long: &str, values: &[&OsStr]) -> Vec<RemoteArgument> {
    let flag = OsString::from(format!("--{long}"));
    if values.is_empty() || !arg.get_action().takes_values() {
        return vec![RemoteArgument::Text(flag)];
    }
    let mut words = Vec::new();
    for value in values {
        match value_word(arg.get_id().as_str(), value) {
            // A value that is joined to its flag may begin with a dash.
            RemoteArgument::Text(value) => {
                words.push(RemoteArgument::Text(
                    [flag.clone(), value].join(OsStr::new("=")),
                ));
            }
            path => words.extend([RemoteArgument::Text(flag.clone()), path]),
        }
    }
    words
}

fn value_word(id: &str, value: &OsStr) -> RemoteArgument {
    let kind = match id {
        "project" => PathKind::Project,
        "profile" => PathKind::Profile,
        "lock" => PathKind::Lock,
        "bundle" | "wheelhouse" | "host" | "for_file" => PathKind::Plain,
        _ => return RemoteArgument::Text(value.into()),
    };
    RemoteArgument::Path(kind, value.into())
}

/// Says whether the command names a venv that a plain `run` in the same folder would not find.
pub(crate) fn chooses_venv(matches: &ArgMatches) -> bool {
    if let Ok(Some(mut projects)) = matches.try_get_raw("project")
        && projects.any(|project| project != ".")
    {
        return true;
    }
    matches.try_contains_id("venv").unwrap_or(false)
}

/// Returns the extras and groups that `up` has been given.
pub(crate) fn selection(matches: &ArgMatches) -> Selection {
    Selection {
        extras: names(matches, "extra"),
        groups: names(matches, "group"),
        is_folder: false,
    }
}

fn names(matches: &ArgMatches, id: &str) -> Vec<Name> {
    match matches.try_get_many(id) {
        Ok(Some(names)) => names.cloned().collect(),
        _ => Vec::new(),
    }
}
