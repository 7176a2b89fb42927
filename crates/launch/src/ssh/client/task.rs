//! The command that is to run on each machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::ssh::protocol::{Invocation, Lifetime, OWN_FOLDER, Terminal, mirrored};

pub struct Task {
    /// The name of a torchup command, such as `up`.
    pub command: String,
    pub arguments: Vec<Argument>,
    /// The user's working folder. The command runs in the copy of it.
    pub folder: PathBuf,
    pub variables: Vec<(String, OsString)>,
    pub lifetime: Lifetime,
    pub terminal: Terminal,
    pub returns_notebook: bool,
    /// Whether this process's standard input goes to the command.
    pub forwards_input: bool,
    /// Whether the command ends once its output can no longer be written.
    pub ends_with_reader: bool,
}

pub enum Argument {
    /// A word that is passed on as it is.
    Text(OsString),
    /// An absolute path of this machine. The command gets the path of its copy.
    Path(PathBuf),
    /// The folder on that machine in which the records of `bench` stay.
    ResultsFolder,
}

impl Task {
    /// `root` is the folder under which the agent keeps its copies.
    pub(super) fn to_invocation(&self, root: &Path) -> Invocation {
        let mut arguments = Vec::new();
        for argument in &self.arguments {
            arguments.push(match argument {
                Argument::Text(text) => text.clone(),
                Argument::Path(path) => mirrored(root, path).into(),
                Argument::ResultsFolder => root.join(OWN_FOLDER).join("results").into(),
            });
        }
        Invocation {
            command: self.command.clone(),
            arguments,
            folder: mirrored(root, &self.folder),
            variables: self.variables.clone(),
            terminal: self.terminal,
            returns_notebook: self.returns_notebook,
        }
    }
}
