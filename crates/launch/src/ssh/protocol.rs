//! The messages between the client and the agent.
//!
//! The usual order is `Hello`, `Request`, `Wanted`, `Deleted`, the files, `Start`, the output,
//! `Finished` and `Received`. If the agent finds the same command already running, it goes straight
//! to the output.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use torchup_base::ErrorKind;

/// Raise this with any change to the messages that another build of the same release would misread.
const PROTOCOL: u32 = 1;
/// The agent keeps its own files in this folder, under the root of its copies.
pub(super) const OWN_FOLDER: &str = ".torchup";

/// Returns the text that a program must print to be used as the agent.
pub(super) fn version() -> String {
    format!("{}+ssh{PROTOCOL}", env!("CARGO_PKG_VERSION"))
}

/// Returns where the agent keeps its copy of an absolute path of the client's machine.
///
/// The whole path is repeated under `root`, so that relative paths between files stay right.
pub(super) fn mirrored(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Returns a text that changes whenever the file does.
pub(super) fn stamp(metadata: &Metadata) -> String {
    format!(
        "{} {}.{} {}.{}",
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec()
    )
}

#[derive(Deserialize, Serialize)]
pub(super) enum FromClient {
    Request(Box<Request>),
    /// These `unlisted` files no longer exist. They go first, because a new file may need the place.
    Deleted(Vec<PathBuf>),
    /// The content of the request's file with this index follows, as `Data` up to `FileEnd`.
    File(usize),
    Data,
    FileEnd,
    /// All files have been sent.
    Start,
    /// The frame's data is for the command's standard input.
    Input,
    InputEnd,
    /// The user has pressed Ctrl-C.
    Interrupt,
    /// The result has arrived, so the agent need not keep it.
    Received,
}

#[derive(Deserialize, Serialize)]
pub(super) enum FromAgent {
    Hello {
        /// The folder under which the agent keeps its copies of the client's files.
        root: PathBuf,
        /// The profiles and projects that have been sent before, the newest last.
        sources: Vec<Source>,
    },
    Wanted(Wanted),
    Status(String),
    Warning(String),
    /// The frame's data is what the command has printed on that stream.
    Stdout,
    Stderr,
    /// The command has been given one `Input`, so the client may send another.
    InputTaken,
    Finished(Ending),
    /// The agent could not run the command.
    Failed {
        kind: ErrorKind,
        message: String,
        fix: String,
    },
}

/// The agent's answer to a request. Both lists of indexes are in ascending order.
#[derive(Deserialize, Serialize)]
pub(super) struct Wanted {
    /// The indexes of the request's files that the agent lacks, or has in another version.
    pub(super) files: Vec<usize>,
    /// The indexes of those `files` of which the agent has an earlier version.
    pub(super) outdated: Vec<usize>,
    /// The files that the command may use, which were sent before and are not in this request.
    /// Each has the stamp with which it was sent.
    pub(super) unlisted: Vec<(PathBuf, String)>,
}

/// All paths in a request are absolute paths of the client's machine.
#[derive(Deserialize, Serialize)]
pub(super) struct Request {
    pub(super) invocation: Invocation,
    pub(super) lifetime: Lifetime,
    /// The destination as the user has typed it.
    pub(super) destination: String,
    pub(super) files: Vec<FileEntry>,
    /// The folders whose files are all listed.
    pub(super) folders: Vec<PathBuf>,
    pub(super) source: Option<Source>,
}

/// The torchup command that the agent is to run.
#[derive(Deserialize, Serialize)]
pub(super) struct Invocation {
    pub(super) command: String,
    pub(super) arguments: Vec<OsString>,
    /// The working folder, as a path of the agent's machine.
    pub(super) folder: PathBuf,
    /// These may be credentials, so the agent never stores them or puts them on a command line.
    pub(super) variables: Vec<(String, OsString)>,
    pub(super) terminal: Terminal,
    /// Whether the command is to write a notebook entry, which comes back with the result.
    pub(super) returns_notebook: bool,
}

#[derive(Deserialize, Serialize)]
pub(super) struct FileEntry {
    pub(super) path: PathBuf,
    /// This changes whenever the file does.
    pub(super) stamp: String,
    pub(super) mode: u32,
    /// The file is a symbolic link, and its content is the link's target.
    pub(super) is_link: bool,
}

/// What becomes of a command when the connection drops.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub enum Lifetime {
    EndsWithConnection,
    /// It goes on, and the same command attaches to it. Once it has ended, the same command runs
    /// anew, because an old verdict says nothing of the machine as it is now.
    KeepsRunning,
    /// It goes on, and its result waits until the same command fetches it.
    KeepsResult,
}

/// The sizes of the user's streams, for each one that is a terminal.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Terminal {
    pub stdout: Option<WindowSize>,
    pub stderr: Option<WindowSize>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// A profile or a project that a command has named. Later commands in its folder send it again.
#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
pub struct Source {
    pub path: PathBuf,
    pub folder: PathBuf,
    pub is_project: bool,
}

/// How the command ended.
#[derive(Clone, Deserialize, Serialize)]
pub struct Ending {
    /// The exit status, or 128 plus the number of the signal that ended it.
    pub exit: u8,
    /// The object that the command would have printed with `--json`.
    pub result: Option<Value>,
    pub notebook_entry: Option<String>,
}
