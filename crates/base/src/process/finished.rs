//! How a child ended, and what it printed.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use crate::signals;

/// How a child ended. It is displayed as the rest of a sentence that starts with the child's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    /// The child was still running at this deadline, and was ended.
    TimedOut(Duration),
}

impl Ending {
    /// This stands for an exit status that the kernel would not give.
    pub(super) const UNKNOWN: Self = Self::Exit(-1);

    pub(super) fn from_status(status: ExitStatus) -> Self {
        if let Some(signal) = status.signal() {
            return Self::Signal(signal);
        }
        match status.code() {
            Some(code) => Self::Exit(code),
            None => Self::UNKNOWN,
        }
    }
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

/// A child that has ended, with its output.
#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    /// The first 16 MiB of standard output, with its line ends.
    pub stdout: String,
    /// The last lines of both streams in the order of arrival, up to 20,000 lines and 4 MiB.
    pub lines: Vec<String>,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.ending == Ending::Exit(0)
    }

    /// Says whether a line of either stream contains `phrase`.
    pub fn mentions(&self, phrase: &str) -> bool {
        self.lines.iter().any(|line| line.contains(phrase))
    }

    /// Returns the last lines that are not blank, up to `most` of them.
    pub fn tail(&self, most: usize) -> Vec<&str> {
        let mut tail: Vec<&str> = self
            .lines
            .iter()
            .rev()
            .map(String::as_str)
            .filter(|line| !line.trim().is_empty())
            .take(most)
            .collect();
        tail.reverse();
        tail
    }
}
