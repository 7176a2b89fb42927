//! Reads what a command writes to the user's terminal, while the command still has a terminal.
//!
//! The command writes to a pseudo-terminal, which is copied to the real one. It keeps the real one
//! as its stdin and its controlling terminal, so typing, Ctrl-C and Ctrl-Z never pass through here.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags, fcntl_setfd, ioctl_fionread};
use rustix::process::{Signal, getpgrp, kill_current_process_group};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Termios};

use crate::suspension::DelayedSuspension;
use crate::tail::Tail;

/// A change of size or of modes brings no event, so they are looked at this often.
const TICK: Duration = Duration::from_millis(50);
/// A pseudo-terminal holds less than this, so what comes after it is from a leftover process.
const MOST_UNREAD_BYTES: usize = 256 << 10;

/// A pseudo-terminal that stands between a command and the terminal on this process's stderr.
pub(crate) struct PseudoTerminal {
    master: File,
    /// This is the end that the command writes to.
    slave: File,
    /// The real terminal's settings before the command started.
    original: Termios,
    /// The pseudo-terminal's settings when they were last looked at.
    last_seen: Termios,
    /// Since this time, typed keys have been waiting on the real terminal.
    keys_waiting_since: Option<Instant>,
}

/// Opens a pseudo-terminal. Returns the end that is read here, and the end that a command writes to.
pub(crate) fn open_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    fcntl_setfd(&master, FdFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    Ok((master, slave))
}

impl PseudoTerminal {
    /// Opens one with the size and the settings of the real terminal.
    pub(crate) fn open() -> io::Result<Self> {
        let (master, slave) = open_pair()?;
        let original = termios::tcgetattr(io::stderr())?;
        let mut settings = original.clone();
        // The real terminal translates line ends, and that must not happen twice.
        settings.output_modes.remove(OutputModes::OPOST);
        termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;
        termios::tcsetwinsize(&slave, termios::tcgetwinsize(io::stderr())?)?;
        Ok(Self {
            master: master.into(),
            last_seen: termios::tcgetattr(&slave)?,
            slave: slave.into(),
            original,
            keys_waiting_since: None,
        })
    }

    /// Returns a stream for the command to write to.
    pub(crate) fn stream(&self) -> io::Result<File> {
        self.slave.try_clone()
    }

    /// Copies the command's output until `ended` is closed, and returns the end of it.
    ///
    /// If the real terminal hangs up, this returns early. That closes the pseudo-terminal, and so
    /// the command learns of it just as it would have without torchup.
    pub(crate) fn copy_until(mut self, ended: &PipeReader) -> Tail {
        let mut tail = Tail::default();
        if self.copy_while_running(ended, &mut tail).is_ok() {
            self.hand_over_leftovers();
        }
        tail
    }

    fn copy_while_running(&mut self, ended: &PipeReader, tail: &mut Tail) -> io::Result<()> {
        let tick = Timespec::try_from(TICK).map_err(io::Error::other)?;
        let mut suspension = DelayedSuspension::install()?;
        let mut bytes_after_end = 0;
        while bytes_after_end < MOST_UNREAD_BYTES {
            // The end is asked about first, so that no output can arrive unseen before it.
            let mut queries = [
                PollFd::new(ended, PollFlags::IN),
                PollFd::new(&self.master, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut queries, Some(&tick)))?;
            let has_ended = !queries[0].revents().is_empty();
            let has_output = !queries[1].revents().is_empty();

            // The output matters more than these, so their failure does not stop the copying.
            let _ = self.follow_size();
            let _ = self.pass_on_settings();
            let _ = self.pass_on_unread_keys();

            if has_output {
                let mut buffer = [0; 4096];
                let length = self.master.read(&mut buffer)?;
                tail.append(&buffer[..length]);
                write_to_terminal(&buffer[..length])?;
                if has_ended {
                    bytes_after_end += length;
                }
            } else if has_ended {
                break;
            }
            suspension.suspend_if_due();
        }
        Ok(())
    }

    fn follow_size(&self) -> io::Result<()> {
        let real = termios::tcgetwinsize(io::stderr())?;
        let ours = termios::tcgetwinsize(&self.slave)?;
        if (real.ws_row, real.ws_col) != (ours.ws_row, ours.ws_col) {
            termios::tcsetwinsize(&self.slave, real)?;
            // The command has had this signal from the real terminal, but then read the old size.
            kill_current_process_group(Signal::WINCH)?;
        }
        Ok(())
    }

    /// Programs built on curses set the keyboard's modes through their output.
    fn pass_on_settings(&mut self) -> io::Result<()> {
        let mut settings = termios::tcgetattr(&self.slave)?;
        if settings.input_modes == self.last_seen.input_modes
            && settings.output_modes == self.last_seen.output_modes
            && settings.local_modes == self.last_seen.local_modes
        {
            return Ok(());
        }
        self.last_seen = settings.clone();
        settings.output_modes |= self.original.output_modes & OutputModes::OPOST;
        termios::tcsetattr(io::stderr(), OptionalActions::Now, &settings)?;
        Ok(())
    }

    /// Pagers such as `less` read the keyboard from the terminal on their stderr. So if a program has
    /// asked the pseudo-terminal for single keys, it gets those that nobody takes from the real one.
    fn pass_on_unread_keys(&mut self) -> io::Result<()> {
        let has_keys_to_pass_on = !self.last_seen.local_modes.contains(LocalModes::ICANON)
            && termios::tcgetpgrp(io::stderr())? == getpgrp()
            && ioctl_fionread(&self.slave)? == 0
            && ioctl_fionread(io::stderr())? > 0;
        if !has_keys_to_pass_on {
            self.keys_waiting_since = None;
            return Ok(());
        }
        let since = self.keys_waiting_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= TICK {
            self.keys_waiting_since = None;
            let mut keys = [0; 256];
            let length = rustix::io::read(io::stderr(), &mut keys)?;
            self.master.write_all(&keys[..length])?;
        }
        Ok(())
    }

    /// If the command has left a process running, `cat` takes over the copying and outlives this
    /// process. Without a reader, that process could no longer write.
    fn hand_over_leftovers(self) {
        drop(self.slave);
        let mut queries = [PollFd::new(&self.master, PollFlags::IN)];
        let _ = poll(&mut queries, Some(&Timespec::default()));
        if queries[0].revents() != PollFlags::HUP {
            // A pseudo-terminal ends with an error, about which `cat` must keep quiet. If `cat`
            // cannot start, the command's own exit status is still the one to report.
            let _ = Command::new("cat")
                .stdin(self.master)
                .stdout(io::stderr())
                .stderr(Stdio::null())
                .spawn();
        }
    }
}

/// A command that makes its stdin non-blocking does so to this stream too, so this waits by itself.
fn write_to_terminal(mut bytes: &[u8]) -> io::Result<()> {
    let terminal = io::stderr();
    while !bytes.is_empty() {
        match rustix::io::write(&terminal, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&terminal, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
