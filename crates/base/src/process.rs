//! Runs a child with a deadline, streaming its output, and leaves nothing of it running.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::process::Signal;

use crate::{IoContext, Log, Result, signals, text};

const TICK: Duration = Duration::from_millis(250);
/// How long to wait for the pipes after the child has ended: a daemon that it started may hold them for ever.
const DRAIN: Duration = Duration::from_secs(1);
const LINES_KEPT: usize = 20_000;
const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_STDOUT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    TimedOut(Duration),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exit(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by {}", signals::name(signal)),
            Self::TimedOut(limit) => write!(f, "gave no answer in {} s", limit.as_secs()),
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    pub stdout: String,
    /// The end of both streams, in the order of arrival.
    pub lines: Vec<String>,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.ending == Ending::Exit(0)
    }

    pub fn mentions(&self, phrase: &str) -> bool {
        self.lines.iter().any(|line| line.contains(phrase))
    }

    /// The last lines that are not blank.
    pub fn tail(&self, most: usize) -> Vec<&str> {
        let lines: Vec<_> = self
            .lines
            .iter()
            .map(String::as_str)
            .filter(|line| !line.trim().is_empty())
            .collect();
        lines[lines.len().saturating_sub(most)..].to_vec()
    }
}

/// What a watcher hears while the child runs.
#[derive(Clone, Copy)]
pub enum Activity<'a> {
    Started { pid: u32 },
    Line(&'a str),
    Quiet { pid: u32 },
}

enum Message {
    Stdout(String),
    Stderr(String),
    Ended(io::Result<ExitStatus>),
}

/// Asks a program a short question. `None` unless it starts and succeeds in time.
pub fn capture_stdout(command: &mut Command, deadline: Duration) -> Option<String> {
    run(command, Some(deadline), &mut |_| {})
        .ok()
        .filter(Finished::succeeded)
        .map(|finished| finished.stdout)
}

/// Like [`run`], with the command line and the output written to `log`.
pub fn run_logged(
    command: &mut Command,
    deadline: Option<Duration>,
    log: &Log,
    watch: &mut dyn FnMut(Activity),
) -> Result<Finished> {
    let words: Vec<_> = std::iter::once(command.get_program())
        .chain(command.get_args())
        .map(text::shell_word)
        .collect();
    log.line(&format!("$ {}", words.join(" ")));
    let finished = run(command, deadline, &mut |activity| {
        if let Activity::Line(line) = activity {
            log.line(line);
        }
        watch(activity);
    })?;
    if !finished.succeeded() {
        log.line(&format!("[{}]", finished.ending));
    }
    Ok(finished)
}

pub fn run(
    command: &mut Command,
    deadline: Option<Duration>,
    watch: &mut dyn FnMut(Activity),
) -> Result<Finished> {
    let mut child = spawn(command).or_could_not("run", Path::new(command.get_program()))?;
    let pid = child.id();
    let (sender, messages) = mpsc::sync_channel(1024);
    forward(child.stdout.take(), Message::Stdout, sender.clone());
    forward(child.stderr.take(), Message::Stderr, sender.clone());
    thread::spawn(move || sender.send(Message::Ended(child.wait())));

    watch(Activity::Started { pid });
    let started = Instant::now();
    let (mut stdout, mut lines) = (String::new(), VecDeque::new());
    let mut ended: Option<(Ending, Instant)> = None;
    let end = |ending| {
        signals::signal_group(pid, Signal::KILL);
        (ending, Instant::now())
    };
    while ended.is_none_or(|(_, at)| at.elapsed() < DRAIN) {
        let line = match messages.recv_timeout(TICK) {
            Ok(Message::Stdout(line)) => {
                if stdout.len() < MAX_STDOUT_BYTES {
                    stdout.push_str(&line);
                }
                Some(line)
            }
            Ok(Message::Stderr(line)) => Some(line),
            Ok(Message::Ended(status)) => {
                ended.get_or_insert_with(|| end(ending_of(status)));
                None
            }
            Err(RecvTimeoutError::Timeout) => {
                watch(Activity::Quiet { pid });
                None
            }
            Err(RecvTimeoutError::Disconnected) => break,
        };
        if let Some(line) = line {
            watch(Activity::Line(line.trim_end()));
            if lines.len() == LINES_KEPT {
                lines.pop_front();
            }
            lines.push_back(line.trim_end().to_owned());
        }
        if let Some(limit) = deadline.filter(|&limit| started.elapsed() > limit) {
            ended.get_or_insert_with(|| end(Ending::TimedOut(limit)));
        }
    }
    signals::groups().retain(|&leader| leader != pid);
    Ok(Finished {
        ending: ended.map_or(Ending::Exit(-1), |(ending, _)| ending),
        stdout,
        lines: lines.into(),
    })
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // SAFETY: the closure only makes a system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            // A session of its own: one kill ends the whole tree, and there is no terminal to prompt on.
            rustix::process::setsid()?;

            Ok(())
        });
    }
    signals::end_with_this_process(command);
    let mut groups = signals::groups();
    let child = command.spawn()?;
    groups.push(child.id());
    Ok(child)
}

fn forward(
    pipe: Option<impl Read + Send + 'static>,
    wrap: fn(String) -> Message,
    sender: SyncSender<Message>,
) {
    let Some(mut reader) = pipe.map(BufReader::new) else {
        return;
    };
    thread::spawn(move || {
        let mut line = Vec::new();
        while reader
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|read| read > 0)
        {
            if sender
                .send(wrap(String::from_utf8_lossy(&line).into_owned()))
                .is_err()
            {
                return;
            }
            line.clear();
        }
    });
}

fn ending_of(status: io::Result<ExitStatus>) -> Ending {
    let status = status.ok();
    match status.and_then(|status| status.signal()) {
        Some(signal) => Ending::Signal(signal),
        None => Ending::Exit(status.and_then(|status| status.code()).unwrap_or(-1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, deadline: Duration) -> Finished {
        run(
            Command::new("sh").args(["-c", script]),
            Some(deadline),
            &mut |_| {},
        )
        .unwrap()
    }

    #[test]
    fn keeps_stdout_apart_and_survives_bad_bytes() {
        let finished = shell(
            r"echo out; printf 'e\377rr\n' >&2; exit 7",
            Duration::from_secs(60),
        );
        assert_eq!(
            (finished.ending, finished.stdout.as_str()),
            (Ending::Exit(7), "out\n")
        );
        assert!(finished.mentions("e\u{fffd}rr"));
    }

    #[test]
    fn a_deadline_ends_a_child_that_never_stops_printing() {
        let limit = Duration::from_millis(100);
        assert_eq!(
            shell("while :; do echo y; done", limit).ending,
            Ending::TimedOut(limit)
        );
    }

    #[test]
    fn names_the_signal() {
        assert_eq!(
            shell("kill -SEGV $$", Duration::from_secs(60))
                .ending
                .to_string(),
            "was killed by SIGSEGV"
        );
    }
}
