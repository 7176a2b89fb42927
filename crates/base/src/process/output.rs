//! Splits a child's two streams into lines, and keeps a bounded amount of them.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::AsFd;

use rustix::io::{ioctl_fionread, retry_on_intr};

use crate::process::finished::{Ending, Finished};

pub(super) const LINES_KEPT: usize = 20_000;
/// Long lines reach this bound before they reach the one on their number.
const BYTES_KEPT: usize = 4 << 20;
/// A longer line is cut into several, so that a progress bar with no line end cannot fill memory.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_STDOUT_BYTES: usize = 16 << 20;
/// A pipe on Linux holds this much, so one read empties it.
pub(super) const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

#[derive(Default)]
pub(super) struct Output {
    /// These two hold the start of a line whose end has not arrived.
    partial_stdout: Vec<u8>,
    partial_stderr: Vec<u8>,
    /// These lines have not been handed out yet.
    unread: VecDeque<String>,
    unread_bytes: usize,
    /// These are the last lines that were handed out.
    kept: VecDeque<String>,
    kept_bytes: usize,
    stdout: String,
}

impl Output {
    /// Takes the bytes of one read.
    pub(super) fn push(&mut self, stream: Stream, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let partial = self.partial(stream);
            let room = MAX_LINE_BYTES - partial.len();
            let fitting = &bytes[..bytes.len().min(room)];
            let length = match fitting.iter().position(|&byte| byte == b'\n') {
                Some(line_end) => line_end + 1,
                None => fitting.len(),
            };
            partial.extend_from_slice(&bytes[..length]);
            bytes = &bytes[length..];
            if partial.ends_with(b"\n") || partial.len() == MAX_LINE_BYTES {
                self.end_line(stream);
            }
        }
    }

    /// Takes what a pipe holds at this moment, without waiting for more, and ends its last line.
    pub(super) fn push_rest(&mut self, stream: Stream, pipe: impl AsFd) {
        // A pipe that cannot be asked or read has nothing more to give.
        let available = ioctl_fionread(&pipe).unwrap_or(0);
        if available > 0 {
            let mut buffer = vec![0; available as usize];
            if let Ok(length) = retry_on_intr(|| rustix::io::read(&pipe, &mut buffer)) {
                self.push(stream, &buffer[..length]);
            }
        }
        self.end_line(stream);
    }

    /// Makes a line of what the stream has sent since its last one.
    fn end_line(&mut self, stream: Stream) {
        let bytes = mem::take(self.partial(stream));
        if bytes.is_empty() {
            return;
        }
        let line = String::from_utf8_lossy(&bytes);
        if stream == Stream::Stdout && self.stdout.len() < MAX_STDOUT_BYTES {
            self.stdout.push_str(&line);
        }
        let line = line.trim_end();
        self.unread_bytes += line.len();
        self.unread.push_back(line.to_owned());
    }

    fn partial(&mut self, stream: Stream) -> &mut Vec<u8> {
        match stream {
            Stream::Stdout => &mut self.partial_stdout,
            Stream::Stderr => &mut self.partial_stderr,
        }
    }

    /// Hands out the oldest unread line.
    pub(super) fn next_line(&mut self) -> Option<&str> {
        let line = self.unread.pop_front()?;
        self.unread_bytes -= line.len();
        self.kept_bytes += line.len();
        self.kept.push_back(line);
        while (self.kept.len() > LINES_KEPT || self.kept_bytes > BYTES_KEPT)
            && let Some(oldest) = self.kept.pop_front()
        {
            self.kept_bytes -= oldest.len();
        }
        self.kept.back().map(String::as_str)
    }

    /// Passes over all unread lines but the last `count`, or fewer if they are long.
    pub(super) fn skip_to_last(&mut self, count: usize) {
        while self.unread.len() > count || self.unread_bytes > BYTES_KEPT {
            self.next_line();
        }
    }

    pub(super) fn into_finished(mut self, ending: Ending) -> Finished {
        self.skip_to_last(0);
        Finished {
            ending,
            stdout: self.stdout,
            lines: self.kept.into(),
        }
    }
}
