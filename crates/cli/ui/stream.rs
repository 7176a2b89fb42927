//! Standard output and standard error.

use std::io::{self, IsTerminal, Write};

use console::Term;

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub(super) fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }

    /// Returns the number of columns, if this is a terminal.
    pub(super) fn width(self) -> Option<usize> {
        if !self.is_terminal() {
            return None;
        }
        let terminal = match self {
            Self::Stdout => Term::stdout(),
            Self::Stderr => Term::stderr(),
        };
        let (_rows, columns) = terminal.size_checked()?;
        Some(columns.into())
    }

    pub(super) fn write(self, text: &str) {
        // A reader that has gone away, as after a dropped SSH connection, must not stop the work.
        let _ = match self {
            Self::Stdout => io::stdout().write_all(text.as_bytes()),
            Self::Stderr => io::stderr().write_all(text.as_bytes()),
        };
    }
}
