//! Standard output and standard error.

use std::io::{self, IsTerminal, Write};

use console::Term;
use torchup_launch::ssh::WindowSize;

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
        self.size().map(|size| size.columns.into())
    }

    pub(super) fn size(self) -> Option<WindowSize> {
        if !self.is_terminal() {
            return None;
        }
        let terminal = match self {
            Self::Stdout => Term::stdout(),
            Self::Stderr => Term::stderr(),
        };
        let (rows, columns) = terminal.size_checked()?;
        Some(WindowSize { rows, columns })
    }

    pub(super) fn write(self, text: &str) {
        // A reader that has gone away, as after a dropped SSH connection, must not stop the work.
        let _ = self.write_bytes(text.as_bytes());
    }

    pub(super) fn write_bytes(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => {
                io::stdout().write_all(bytes)?;
                io::stdout().flush()
            }
            Self::Stderr => io::stderr().write_all(bytes),
        }
    }
}
