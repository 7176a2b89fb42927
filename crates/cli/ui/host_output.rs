//! Shows what other machines print, as it arrives.
//!
//! One machine's output is passed on byte for byte. That of several is cut into lines, and each
//! line gets its machine's name in front.

use std::collections::HashMap;
use std::io;

use console::{strip_ansi_codes, style};
use torchup_base::Error;
use torchup_launch::ssh::{Destination, Event};

use super::error::{print_error, print_warning};
use super::screen::Ui;
use super::stream::Stream;
use super::text::{printable, wrap};

/// A line that grows beyond this is printed in parts, so that it cannot fill the memory.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct HostOutput {
    /// The width of the column of names. It is `None` for a single machine.
    name_width: Option<usize>,
    /// The unfinished line of each machine's standard output and standard error.
    unfinished: HashMap<String, [Vec<u8>; 2]>,
    /// Whether a machine's output could not be written.
    has_lost_output: bool,
}

impl HostOutput {
    pub(super) fn new(hosts: &[Destination]) -> Self {
        let mut output = Self::default();
        if hosts.len() > 1 {
            output.name_width = hosts.iter().map(|host| host.as_str().chars().count()).max();
        }
        output
    }

    /// Returns false if nobody reads the output any more.
    pub(super) fn print_event(&mut self, ui: &Ui, host: &Destination, event: &Event) -> bool {
        let host = host.as_str();
        if self.name_width.is_none() {
            self.print_event_of_only_host(ui, host, event);
            return !self.has_lost_output;
        }
        match *event {
            Event::Progress { .. } => {}
            Event::Status(text) => self.print_line(ui, Stream::Stderr, host, text),
            Event::Warning(text) => {
                self.print_line(ui, Stream::Stderr, host, &format!("warning: {text}"));
            }
            Event::Stdout(bytes) => self.print_finished_lines(ui, host, 0, bytes),
            Event::Stderr(bytes) => self.print_finished_lines(ui, host, 1, bytes),
        }
        !self.has_lost_output
    }

    pub(super) fn end_host(&mut self, ui: &Ui, host: &Destination, error: Option<&Error>) {
        let host = host.as_str();
        if self.name_width.is_none() {
            ui.end_activity();
            if let Some(error) = error {
                print_error(ui, error);
            }
            return;
        }
        let rests = self.unfinished.remove(host).unwrap_or_default();
        for (stream, rest) in streams(ui).into_iter().zip(rests) {
            self.print_line(ui, stream, host, &String::from_utf8_lossy(&rest));
        }
        if let Some(error) = error {
            self.print_line(
                ui,
                Stream::Stderr,
                host,
                &format!("error: {}", error.message),
            );
            for line in &error.excerpt {
                self.print_line(ui, Stream::Stderr, host, &format!("    {line}"));
            }
            self.print_line(ui, Stream::Stderr, host, &format!("  fix: {}", error.fix));
        }
    }

    fn print_event_of_only_host(&mut self, ui: &Ui, host: &str, event: &Event) {
        if !matches!(event, Event::Progress { .. }) {
            ui.end_activity();
        }
        match *event {
            Event::Progress { text, done } => {
                if !ui.has_activity() {
                    ui.begin_activity(host, text);
                }
                ui.show_progress(text, done);
            }
            Event::Status(text) => ui.hanging(Stream::Stderr, "", &format!("{host}: {text}")),
            Event::Warning(text) => print_warning(ui, text),
            Event::Stdout(bytes) => self.write(ui, ui.report_stream(), bytes),
            Event::Stderr(bytes) => self.write(ui, Stream::Stderr, bytes),
        }
    }

    fn write(&mut self, ui: &Ui, stream: Stream, bytes: &[u8]) {
        let Err(error) = stream.write_bytes(bytes) else {
            return;
        };
        // A reader such as `head` leaves on purpose, but the user must hear of a full disk.
        if !self.has_lost_output && error.kind() != io::ErrorKind::BrokenPipe {
            print_warning(ui, &format!("could not write the output: {error}"));
        }
        self.has_lost_output = true;
    }

    /// `index` is the stream's place in [`streams`].
    fn print_finished_lines(&mut self, ui: &Ui, host: &str, index: usize, bytes: &[u8]) {
        let pending = &mut self.unfinished.entry(host.to_owned()).or_default()[index];
        pending.extend_from_slice(bytes);
        let end = match pending.iter().rposition(|&byte| byte == b'\n') {
            Some(last_break) => last_break + 1,
            None if pending.len() > MAX_LINE_BYTES => pending.len(),
            None => return,
        };
        let finished: Vec<u8> = pending.drain(..end).collect();
        for line in String::from_utf8_lossy(&finished).lines() {
            // A progress bar redraws its line after each carriage return, so the last drawing counts.
            let line = line.rsplit('\r').next().unwrap_or(line);
            self.print_line(ui, streams(ui)[index], host, line);
        }
    }

    fn print_line(&mut self, ui: &Ui, stream: Stream, host: &str, line: &str) {
        if line.trim().is_empty() {
            return;
        }
        let width = self.name_width.unwrap_or(0);
        let lead = style(format!("{host:width$} | ")).dim();
        let Some(columns) = stream.width() else {
            let line = format!("{lead}{line}\n");
            return self.write(ui, stream, strip_ansi_codes(&line).as_bytes());
        };
        const INDENT: usize = 8;
        let line = printable(line);
        let room = columns.saturating_sub(width + 3);
        let wrapped = if line.chars().count() > room {
            wrap(&line, room, INDENT)
        } else {
            line
        };
        for part in wrapped.lines() {
            ui.line(stream, &format!("{lead}{part}"));
        }
    }
}

/// Returns where a machine's standard output and standard error go.
fn streams(ui: &Ui) -> [Stream; 2] {
    [ui.report_stream(), Stream::Stderr]
}
