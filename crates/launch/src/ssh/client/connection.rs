//! A running `ssh`, with `sh` at its other end.

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use torchup_base::{Error, ErrorKind, IoContext, Result, Settings, signals};

use super::destination::Destination;
use crate::ssh::frames::{CHUNK_BYTES, Decoder, Frame, encode};
use crate::ssh::protocol::{FromAgent, FromClient};
use crate::tail::Tail;

const DEFAULT_TIMEOUT_SECONDS: u32 = 10;
/// ssh's own timeout covers neither looking up a name nor logging in, which get this much more.
const EXTRA_TIME: Duration = Duration::from_secs(4);
/// After three of these without an answer, ssh gives the connection up.
const KEEP_ALIVE_SECONDS: u32 = 15;
/// `ssh` gets this long to end by itself, and to finish its error message.
const EXIT_GRACE: Duration = Duration::from_millis(500);
const REPLY_PREFIX: &str = "torchup-ssh: ";
const EXCERPT_LINES: usize = 12;

/// How `ssh` is started.
pub struct SshCommand {
    /// The program, and the user's own options.
    words: Vec<String>,
    timeout_seconds: u32,
    may_prompt: bool,
}

impl SshCommand {
    /// `may_prompt` says whether ssh may ask for a password or about a new host key.
    pub fn new(settings: &Settings, may_prompt: bool) -> Result<Self> {
        let words = match shlex::split(settings.text("TORCHUP_SSH").unwrap_or("ssh")) {
            Some(words) if !words.is_empty() => words,
            _ => {
                return Err(Error::bad_input(
                    ErrorKind::BadArguments,
                    "TORCHUP_SSH is not a command",
                    "check its quotes; it looks like `ssh -p 2222 -i ~/.ssh/rented`",
                ));
            }
        };
        if settings.which(&words[0]).is_none() {
            return Err(Error::new(
                ErrorKind::NoSsh,
                format!("there is no program `{}`", words[0]),
                "install OpenSSH's client, as with `sudo apt install openssh-client`, or correct TORCHUP_SSH",
            ));
        }
        let timeout_seconds = match settings.text("TORCHUP_SSH_TIMEOUT").map(str::parse) {
            None => DEFAULT_TIMEOUT_SECONDS,
            Some(Ok(seconds @ 1..=86_400)) => seconds,
            Some(_) => {
                return Err(Error::bad_input(
                    ErrorKind::BadArguments,
                    "TORCHUP_SSH_TIMEOUT is not a number of seconds from 1 to 86400",
                    "correct it or unset it",
                ));
            }
        };
        Ok(Self {
            words,
            timeout_seconds,
            may_prompt,
        })
    }

    /// Returns how long a machine may take to answer. A person at a prompt has no deadline.
    pub(super) fn deadline(&self) -> Duration {
        if self.may_prompt {
            return Duration::MAX;
        }
        Duration::from_secs(self.timeout_seconds.into()) + EXTRA_TIME
    }

    fn to_command(&self, destination: &Destination) -> Command {
        let mut command = Command::new(&self.words[0]);
        // ssh takes the first value of each option, so the user's own come first.
        command.args(&self.words[1..]);
        command.args(["-T", "-o", "RemoteCommand=none"]);
        command.args(["-o", &format!("ConnectTimeout={}", self.timeout_seconds)]);
        command.args(["-o", &format!("ServerAliveInterval={KEEP_ALIVE_SECONDS}")]);
        if !self.may_prompt {
            command.args(["-o", "BatchMode=yes"]);
            command.env("SSH_ASKPASS_REQUIRE", "never");
            command.stderr(Stdio::piped());
        }
        // Every login shell reads this one word alike, which cannot be said of any quoting.
        command.args(["--", destination.as_str(), "sh"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());

        let may_prompt = self.may_prompt;
        // SAFETY: the closure only makes system calls, which is safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                if may_prompt {
                    // ssh must share the terminal to prompt, and must outlive a Ctrl-C to pass it on.
                    libc::signal(libc::SIGINT, libc::SIG_IGN);
                } else {
                    // The ssh of a jump host does not inherit BatchMode, but has no terminal either.
                    rustix::process::setsid()?;
                }
                Ok(())
            });
        }
        signals::end_with_this_process(&mut command);
        command
    }
}

/// Its methods fail with an I/O error once the connection has ended.
pub(super) struct Connection {
    ssh: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
    /// This task returns the end of ssh's error output, unless that goes straight to the terminal.
    stderr: Option<JoinHandle<Tail>>,
    decoder: Decoder,
    chunk: Vec<u8>,
    /// The last lines that the shell has printed besides its replies.
    other_lines: VecDeque<String>,
}

impl Connection {
    pub(super) fn open(ssh: &SshCommand, destination: &Destination) -> Result<Self> {
        Self::spawn(ssh.to_command(destination)).or_could_not("run", Path::new(&ssh.words[0]))
    }

    fn spawn(command: Command) -> io::Result<Self> {
        let mut ssh = tokio::process::Command::from(command).spawn()?;
        let (Some(stdin), Some(stdout)) = (ssh.stdin.take(), ssh.stdout.take()) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        Ok(Self {
            stderr: ssh.stderr.take().map(|pipe| tokio::spawn(read_tail(pipe))),
            ssh,
            stdin,
            stdout,
            decoder: Decoder::default(),
            chunk: vec![0; CHUNK_BYTES],
            other_lines: VecDeque::new(),
        })
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stdin.write_all(bytes).await
    }

    pub(super) async fn send(&mut self, message: &FromClient, data: &[u8]) -> io::Result<()> {
        self.write(&encode(message, data)?).await
    }

    /// Returns the shell's next reply. `on_line` hears of the other lines that come before it.
    pub(super) async fn reply(&mut self, on_line: impl Fn(&str)) -> io::Result<String> {
        self.other_lines.clear();
        loop {
            let Some(line) = self.decoder.next_line() else {
                self.read_more().await?;
                continue;
            };
            if let Some(reply) = line.strip_prefix(REPLY_PREFIX) {
                return Ok(reply.to_owned());
            }
            if !line.trim().is_empty() {
                on_line(line.trim());
                self.other_lines.push_back(line);
            }
            if self.other_lines.len() > EXCERPT_LINES {
                self.other_lines.pop_front();
            }
        }
    }

    /// Returns the agent's next frame. This is cancel safe.
    pub(super) async fn receive(&mut self) -> io::Result<Frame<FromAgent>> {
        loop {
            if let Some(frame) = self.decoder.next_frame()? {
                return Ok(frame);
            }
            self.read_more().await?;
        }
    }

    async fn read_more(&mut self) -> io::Result<()> {
        match self.stdout.read(&mut self.chunk).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => self.decoder.push(&self.chunk[..length]),
        }
        Ok(())
    }

    /// Ends the connection. Returns the last lines that the shell and ssh have printed.
    pub(super) async fn close(mut self) -> Vec<String> {
        drop(self.stdin);
        if timeout(EXIT_GRACE, self.ssh.wait()).await.is_err()
            && let Some(pid) = self.ssh.id()
            && let Some(pid) = signals::to_pid(pid)
        {
            // Unlike SIGKILL, this lets an ssh at a prompt turn the terminal's echo on again.
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
            let _ = timeout(EXIT_GRACE, self.ssh.wait()).await;
        }
        let mut lines = Vec::from(self.other_lines);
        if let Some(task) = self.stderr
            && let Ok(Ok(tail)) = timeout(EXIT_GRACE, task).await
        {
            let text = String::from_utf8_lossy(&tail.bytes);
            lines.extend(text.lines().map(|line| line.trim_end().to_owned()));
        }
        lines.retain(|line| !line.is_empty());
        lines.split_off(lines.len().saturating_sub(EXCERPT_LINES))
    }
}

async fn read_tail(mut pipe: ChildStderr) -> Tail {
    let mut tail = Tail::default();
    let mut chunk = [0; 1024];
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        tail.append(&chunk[..length]);
    }
    tail
}
