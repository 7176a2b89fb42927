//! Runs the requested torchup command as a child, and turns what it prints into frames.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::setsid;
use rustix::termios::{self, OptionalActions, OutputModes, Winsize};

use crate::ssh::frames::CHUNK_BYTES;
use crate::ssh::protocol::{Ending, FromAgent, Invocation, WindowSize};
use crate::terminal::open_pair;

pub(super) const SERVE_FLAG: &str = "--serve-ssh";
const RESULT_FILE: &str = "result.json";
const NOTEBOOK_FILE: &str = "notebook.md";
/// A process that the command leaves behind may hold its streams open. So once the command has
/// exited, this much silence ends the output.
const QUIET_TIME: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

pub(super) struct RunningCommand {
    child: Child,
    /// Each open stream of the command, with the message that carries its output.
    streams: Vec<(FromAgent, File)>,
    /// The folder into which the command writes its result.
    folder: PathBuf,
}

/// Returns a command that runs this program in a session of its own, where one signal reaches all
/// that it starts, and where the end of the SSH session does not.
pub(super) fn torchup_in_new_session() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    // SAFETY: the closure only makes a system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            Ok(())
        });
    }
    Ok(command)
}

impl RunningCommand {
    /// Starts the command. It writes its result into `folder`.
    pub(super) fn start(invocation: &Invocation, folder: &Path, stdin: Stdio) -> io::Result<Self> {
        let mut command = torchup_in_new_session()?;
        command.arg(&invocation.command);
        command.arg("--result-file").arg(folder.join(RESULT_FILE));
        if invocation.returns_notebook {
            command.arg("--record").arg(folder.join(NOTEBOOK_FILE));
        }
        command
            .args(&invocation.arguments)
            .current_dir(&invocation.folder)
            .env("PWD", &invocation.folder)
            .envs(invocation.variables.iter().cloned())
            .stdin(stdin);

        let terminal = invocation.terminal;
        let (stdout_reader, stdout) = open_stream(terminal.stdout)?;
        let mut streams = vec![(FromAgent::Stdout, stdout_reader)];
        if terminal.stdout.is_some() && terminal.stderr.is_some() {
            // The two share one screen, and only one stream keeps their lines in order.
            command.stderr(stdout.try_clone()?);
        } else {
            let (stderr_reader, stderr) = open_stream(terminal.stderr)?;
            streams.push((FromAgent::Stderr, stderr_reader));
            command.stderr(stderr);
        }
        Ok(Self {
            child: command.stdout(stdout).spawn()?,
            streams,
            folder: folder.to_owned(),
        })
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// Hands each piece of output to `forward`, until the command ends.
    pub(super) fn finish(
        mut self,
        mut forward: impl FnMut(&FromAgent, &[u8]),
    ) -> io::Result<Ending> {
        let mut chunk = vec![0; CHUNK_BYTES];
        while !self.streams.is_empty() {
            // The exit is asked about first, so that no output can arrive unseen before it.
            let has_exited = self.child.try_wait()?.is_some();
            let ready = self.wait_for_output()?;
            if ready.is_empty() && has_exited {
                break;
            }
            for index in ready.into_iter().rev() {
                let (message, stream) = &mut self.streams[index];
                match stream.read(&mut chunk) {
                    // A pseudo-terminal ends with an error.
                    Ok(0) | Err(_) => drop(self.streams.remove(index)),
                    Ok(length) => forward(message, &chunk[..length]),
                }
            }
        }

        let status = self.child.wait()?;
        let exit = match status.signal() {
            Some(signal) => 128 + signal,
            None => status.code().unwrap_or(1),
        };
        // `run` writes no result, and neither does a command that is killed.
        let result = fs::read(self.folder.join(RESULT_FILE)).unwrap_or_default();
        Ok(Ending {
            exit: exit as u8,
            result: serde_json::from_slice(&result).ok(),
            notebook_entry: fs::read_to_string(self.folder.join(NOTEBOOK_FILE)).ok(),
        })
    }

    /// Returns the indexes of the streams that can be read, or none after [`QUIET_TIME`].
    fn wait_for_output(&self) -> io::Result<Vec<usize>> {
        let mut queries = Vec::new();
        for (_, stream) in &self.streams {
            queries.push(PollFd::new(stream, PollFlags::IN));
        }
        rustix::io::retry_on_intr(|| poll(&mut queries, Some(&QUIET_TIME)))?;
        let mut ready = Vec::new();
        for (index, query) in queries.iter().enumerate() {
            if !query.revents().is_empty() {
                ready.push(index);
            }
        }
        Ok(ready)
    }
}

/// Returns the reading and the writing end of a pseudo-terminal of this size, or else of a pipe.
fn open_stream(size: Option<WindowSize>) -> io::Result<(File, OwnedFd)> {
    // Where there are no pseudo-terminals, the command still runs, with plain output.
    if let Some(size) = size
        && let Ok((master, slave)) = open_pair()
    {
        let mut settings = termios::tcgetattr(&slave)?;
        // The user's own terminal translates line ends, and that must not happen twice.
        settings.output_modes.remove(OutputModes::OPOST);
        termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;
        let size = Winsize {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        termios::tcsetwinsize(&slave, size)?;
        return Ok((master.into(), slave));
    }
    let (reader, writer) = io::pipe()?;
    Ok((OwnedFd::from(reader).into(), writer.into()))
}
