//! A running child, supervised on tokio.

use std::future::pending;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, mem};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{ChildStderr, ChildStdout};

use crate::error::{IoContext, Result};
use crate::process::finished::{Ending, Finished};
use crate::process::group::{self, ProcessGroup};
use crate::process::output::{LINES_KEPT, Output, READ_BYTES, Stream};
use crate::process::supervisor::{Next, Supervisor};

/// A running child with its process group.
///
/// The child is supervised only while one of the async methods is awaited. Dropping it kills the
/// group at once, so call [`Child::terminate`] first to give it its grace.
pub struct Child {
    pid: u32,
    process: tokio::process::Child,
    stdout: Pipe<ChildStdout>,
    stderr: Pipe<ChildStderr>,
    output: Output,
    /// This is `None` once the group has ended and the pipes are closed.
    supervisor: Option<Supervisor>,
    /// This has a meaning only once the supervisor is gone.
    ending: Ending,
}

impl Child {
    /// Starts the command with no input, and with both of its streams captured.
    ///
    /// Call this inside [`block_on`](crate::process::block_on). Linux kills the child when the
    /// thread that started it ends, so that thread must outlive the child.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        group::isolate(command);
        let (mut process, group) = ProcessGroup::start(|| spawn_on_tokio(command))
            .or_could_not("run", Path::new(command.get_program()))?;
        Ok(Self {
            pid: group.leader(),
            stdout: Pipe::new(Stream::Stdout, process.stdout.take()),
            stderr: Pipe::new(Stream::Stderr, process.stderr.take()),
            process,
            output: Output::default(),
            supervisor: Some(Supervisor::new(group)),
            ending: Ending::UNKNOWN,
        })
    }

    /// Returns the child's pid, which is also the id of its group.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Has the child ended as [`Ending::TimedOut`] if it still runs this long after its start.
    pub fn set_deadline(&mut self, deadline: Duration) {
        if let Some(supervisor) = &mut self.supervisor {
            supervisor.set_deadline(deadline);
        }
    }

    /// Returns the next line of either stream, without the white space at its end. Returns `None`
    /// once the child has ended and every line has been returned.
    ///
    /// This is cancel safe: no output is lost if another branch of a `select!` completes first.
    pub async fn next_line(&mut self) -> Option<String> {
        loop {
            // This comes first, so that a backlog of lines cannot put off a deadline.
            let next = self.advance();
            if let Some(line) = self.output.next_line() {
                return Some(line.to_owned());
            }
            match next {
                Next::Wait(until) => self.wait_for_activity(until).await,
                Next::Close => {
                    self.release_group();
                    return None;
                }
            }
        }
    }

    /// Sends SIGTERM to the group, and SIGKILL after a short grace. Returns when the group has ended.
    ///
    /// [`Child::next_line`] still returns what the child prints meanwhile. This is cancel safe: the
    /// other async methods carry on from where it was.
    pub async fn terminate(&mut self) {
        if let Some(supervisor) = &mut self.supervisor {
            supervisor.terminate();
        }
        while let Next::Wait(until) = self.advance() {
            // Nobody takes lines here, and a child that prints without end must not fill memory.
            self.output.skip_to_last(10 * LINES_KEPT);
            self.wait_for_activity(until).await;
        }
        self.release_group();
    }

    /// Waits for the child to end. The result includes the lines that `next_line` has returned.
    pub async fn finish(mut self) -> Finished {
        while self.next_line().await.is_some() {}
        self.output.into_finished(self.ending)
    }

    /// Tells the supervisor how things stand, and closes the pipes when it says so.
    fn advance(&mut self) -> Next {
        let Some(supervisor) = &mut self.supervisor else {
            return Next::Close;
        };
        if !supervisor.has_exited() {
            supervisor.record_status(self.process.try_wait());
        }
        let open_pipes = usize::from(self.stdout.is_open()) + usize::from(self.stderr.is_open());
        let next = supervisor.advance(open_pipes);
        if let Next::Close = next {
            self.stdout.close(&mut self.output);
            self.stderr.close(&mut self.output);
        }
        next
    }

    /// Waits until the child prints or exits, or until the given time.
    async fn wait_for_activity(&mut self, until: Option<Instant>) {
        let has_exited = self.supervisor.as_ref().is_none_or(Supervisor::has_exited);
        tokio::select! {
            biased;
            length = self.stdout.read() => self.stdout.deliver(length, &mut self.output),
            length = self.stderr.read() => self.stderr.deliver(length, &mut self.output),
            // tokio keeps the status, and `advance` asks for it.
            _ = self.process.wait(), if !has_exited => {}
            () = sleep_until(until) => {}
        }
    }

    /// This never returns during an interrupt, so it is called only when no line is left to log.
    fn release_group(&mut self) {
        if let Some(supervisor) = self.supervisor.take() {
            self.ending = supervisor.into_ending();
        }
    }
}

/// Returns the child and its pid.
fn spawn_on_tokio(command: &mut Command) -> io::Result<(tokio::process::Child, u32)> {
    // Outside a runtime, tokio would start the child and then panic.
    tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
    // tokio has to own a command in order to start it, so the caller's is moved out and back.
    let mut owned = tokio::process::Command::from(mem::replace(command, Command::new("")));
    let spawned = owned.spawn();
    *command = owned.into_std();
    let process = spawned?;
    match process.id() {
        Some(pid) => Ok((process, pid)),
        None => Err(io::Error::other("the new process has no id")),
    }
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => pending().await,
    }
}

/// The reading end of one of the child's streams.
struct Pipe<R> {
    stream: Stream,
    /// This is `None` once the pipe is closed.
    reader: Option<R>,
    buffer: Vec<u8>,
}

impl<R: AsyncRead + AsFd + Unpin> Pipe<R> {
    fn new(stream: Stream, reader: Option<R>) -> Self {
        Self {
            stream,
            reader,
            buffer: vec![0; READ_BYTES],
        }
    }

    fn is_open(&self) -> bool {
        self.reader.is_some()
    }

    /// Reads into the buffer and returns the length, which is 0 at the end of the stream or after
    /// an error. For a closed pipe it never returns.
    async fn read(&mut self) -> usize {
        match &mut self.reader {
            Some(reader) => reader.read(&mut self.buffer).await.unwrap_or(0),
            None => pending().await,
        }
    }

    /// Passes on what `read` has read.
    fn deliver(&mut self, length: usize, output: &mut Output) {
        if length == 0 {
            self.close(output);
        } else {
            output.push(self.stream, &self.buffer[..length]);
        }
    }

    fn close(&mut self, output: &mut Output) {
        if let Some(reader) = self.reader.take() {
            output.push_rest(self.stream, reader);
        }
    }
}
