//! Asks a program a short question, through duct. This needs no runtime, and works on any thread.
//!
//! duct starts and reaps the child, but two of its features are left unused on purpose. Its own
//! capture waits for the end of the pipes, which never comes if a daemon holds them. Its timeouts
//! install a SIGCHLD handler for good, which would interrupt the system calls of other threads.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use duct::{Expression, Handle};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::error::{IoContext, Result};
use crate::process::finished::Finished;
use crate::process::group::{self, ProcessGroup};
use crate::process::output::{Output, READ_BYTES, Stream};
use crate::process::supervisor::{Next, Supervisor};

/// macOS refuses a `poll` of more than 24 days, so a long wait is made in parts.
const MAX_POLL: Duration = Duration::from_secs(3600);

/// Returns what a command prints on standard output, if it starts and succeeds in time.
///
/// See [`capture`] for the parts of `command` that count.
pub fn capture_stdout(command: &mut Command, deadline: Duration) -> Option<String> {
    match capture(command, deadline) {
        Ok(finished) if finished.succeeded() => Some(finished.stdout),
        _ => None,
    }
}

/// Runs a command to its end or to its deadline. It is an error if the command cannot be started.
///
/// The program, arguments, working folder and changed variables are taken from `command`. The
/// standard library does not reveal its other settings, such as `env_clear`, so they have no effect.
pub fn capture(command: &mut Command, deadline: Duration) -> Result<Finished> {
    supervise(command, deadline).or_could_not("run", Path::new(command.get_program()))
}

/// An open pipe from the child.
struct Pipe {
    stream: Stream,
    reader: PipeReader,
}

fn supervise(command: &Command, deadline: Duration) -> io::Result<Finished> {
    let (stdout_reader, stdout_writer) = io::pipe()?;
    let (stderr_reader, stderr_writer) = io::pipe()?;
    let (handle, group) = ProcessGroup::start(|| start(command, stdout_writer, stderr_writer))?;
    let mut supervisor = Supervisor::new(group);
    supervisor.set_deadline(deadline);
    let handle = Arc::new(handle);
    let mut exit_notice = Some(notify_of_exit(Arc::clone(&handle))?);

    let mut pipes = vec![
        Pipe {
            stream: Stream::Stdout,
            reader: stdout_reader,
        },
        Pipe {
            stream: Stream::Stderr,
            reader: stderr_reader,
        },
    ];
    let mut output = Output::default();
    let mut buffer = vec![0; READ_BYTES];
    while let Next::Wait(until) = supervisor.advance(pipes.len()) {
        if let Some(index) = wait_for_activity(&pipes, exit_notice.as_ref(), until)? {
            match pipes[index].reader.read(&mut buffer) {
                Ok(0) | Err(_) => {
                    let pipe = pipes.remove(index);
                    output.push_rest(pipe.stream, pipe.reader);
                }
                Ok(length) => output.push(pipes[index].stream, &buffer[..length]),
            }
            output.skip_to_last(0);
        }
        if !supervisor.has_exited() {
            supervisor.record_status(try_wait(&handle));
        }
        if supervisor.has_exited() {
            // The notice stays readable from here on, and would end every wait at once.
            exit_notice = None;
        }
    }
    for pipe in pipes {
        output.push_rest(pipe.stream, pipe.reader);
    }
    Ok(output.into_finished(supervisor.into_ending()))
}

/// Returns the child and its pid. This process's copies of the writers are closed on return.
fn start(command: &Command, stdout: PipeWriter, stderr: PipeWriter) -> io::Result<(Handle, u32)> {
    let handle = to_expression(command)
        .stdin_null()
        .stdout_file(stdout)
        .stderr_file(stderr)
        .unchecked()
        .start()?;
    match handle.pids().first() {
        Some(&pid) => Ok((handle, pid)),
        None => Err(io::Error::other("the new process has no id")),
    }
}

fn to_expression(command: &Command) -> Expression {
    let mut expression = duct::cmd(command.get_program(), command.get_args());
    for (name, value) in command.get_envs() {
        expression = match value {
            Some(value) => expression.env(name, value),
            None => expression.env_remove(name),
        };
    }
    // duct's own `dir` resolves the links in a relative program, which takes a Python out of its venv.
    let working_dir = command.get_current_dir().map(Path::to_owned);
    expression.before_spawn(move |command| {
        if let Some(working_dir) = &working_dir {
            command.current_dir(working_dir);
        }
        group::isolate(command);
        Ok(())
    })
}

/// Returns a pipe that reaches its end when the child exits, so that `poll` can wait for that.
fn notify_of_exit(handle: Arc<Handle>) -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    thread::Builder::new().spawn(move || {
        // The supervising thread gets the same answer from `try_wait`.
        let _ = handle.wait();
        drop(writer);
    })?;
    Ok(reader)
}

fn try_wait(handle: &Handle) -> io::Result<Option<ExitStatus>> {
    Ok(handle.try_wait()?.map(|output| output.status))
}

/// Waits until the child prints or exits, or until the given time. Returns the index of a pipe
/// that can be read, if there is one.
fn wait_for_activity(
    pipes: &[Pipe],
    exit_notice: Option<&PipeReader>,
    until: Option<Instant>,
) -> io::Result<Option<usize>> {
    let mut watched = Vec::new();
    for pipe in pipes {
        watched.push(PollFd::new(&pipe.reader, PollFlags::IN));
    }
    if let Some(exit_notice) = exit_notice {
        watched.push(PollFd::new(exit_notice, PollFlags::IN));
    }
    let remaining = match until {
        Some(until) => until.saturating_duration_since(Instant::now()),
        None => MAX_POLL,
    };
    let timeout = Timespec::try_from(remaining.min(MAX_POLL)).map_err(io::Error::other)?;
    match poll(&mut watched, Some(&timeout)) {
        Ok(_) => Ok(watched[..pipes.len()]
            .iter()
            .position(|pipe| !pipe.revents().is_empty())),
        Err(Errno::INTR) => Ok(None),
        Err(cause) => Err(cause.into()),
    }
}
