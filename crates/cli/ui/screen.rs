//! Writes lines to the right stream, wrapped for a terminal and plain for a pipe.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use console::{measure_text_width, style};
use torchup_base::Settings;

use super::activity::Activity;
use super::stream::Stream;
use super::text::{printable, wrap};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    /// Stdout carries the JSON object alone, and the text for people goes to stderr.
    Json,
}

/// The screen. Clones share its live line, so any thread can print without disturbing that.
#[derive(Clone)]
pub(crate) struct Ui {
    format: Format,
    /// This is set where the command has come over SSH. Its JSON object then goes into this file.
    result_file: Option<PathBuf>,
    /// The home folder with a slash at its end.
    home: String,
    is_quiet: Arc<AtomicBool>,
    activity: Arc<Mutex<Option<Activity>>>,
}

impl Ui {
    pub(crate) fn new(format: Format, settings: &Settings) -> Self {
        let wants_colour =
            settings.text("NO_COLOR").is_none() && settings.text("TERM") != Some("dumb");
        // Text is always styled, and stripped again for a stream that is not a terminal.
        console::set_colors_enabled(wants_colour);
        console::set_colors_enabled_stderr(wants_colour);
        Self {
            format,
            result_file: None,
            home: format!("{}/", settings.home().display()),
            is_quiet: Arc::default(),
            activity: Arc::default(),
        }
    }

    pub(crate) fn with_result_file(self, result_file: Option<PathBuf>) -> Self {
        Self {
            result_file,
            ..self
        }
    }

    pub(crate) fn result_file(&self) -> Option<&Path> {
        self.result_file.as_deref()
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    /// Writes the home folder as `~` on a terminal, where a long path would take a line of its own.
    pub(super) fn with_short_paths(&self, text: &str) -> String {
        if !self.report_stream().is_terminal() {
            return text.to_owned();
        }
        let mut words = Vec::new();
        for word in text.split(' ') {
            words.push(match word.strip_prefix(&self.home) {
                Some(rest) => format!("~/{rest}"),
                None => word.to_owned(),
            });
        }
        words.join(" ")
    }

    pub(super) fn set_quiet(&self, is_quiet: bool) {
        self.is_quiet.store(is_quiet, Ordering::Relaxed);
    }

    pub(crate) fn json(&self, value: &serde_json::Value) {
        self.line(Stream::Stdout, &format!("{value:#}"));
    }

    /// Prints a result that the JSON holds too, so it is left out under `--json`.
    pub(super) fn result_line(&self, text: &str) {
        if self.format == Format::Text {
            self.line(Stream::Stdout, text);
        }
    }

    /// Prints a result byte for byte, because a program will read it.
    pub(super) fn verbatim(&self, text: &str) {
        if self.format == Format::Text {
            Stream::Stdout.write(text);
        }
    }

    /// Prints a named result, with its value in a column of its own.
    pub(super) fn field(&self, name: &str, value: &str) {
        if self.format == Format::Text {
            self.hanging(Stream::Stdout, &format!("{:12}", style(name).bold()), value);
        }
    }

    pub(super) fn paragraph(&self, text: &str) {
        self.line(self.report_stream(), "");
        self.hanging(self.report_stream(), "", text);
    }

    pub(crate) fn status_line(&self, text: &str) {
        self.line(Stream::Stderr, text);
    }

    /// Prints the reason for a choice, which `-v` asks for.
    pub(crate) fn info(&self, text: &str) {
        let lead = format!("{} ", style("info:").dim());
        self.hanging(Stream::Stderr, &lead, text);
    }

    pub(super) fn fix(&self, stream: Stream, text: &str) {
        self.hanging(stream, &format!("  {} ", style("fix:").cyan().bold()), text);
    }

    pub(super) fn cause(&self, stream: Stream, text: &str) {
        self.hanging(stream, &format!("  {} ", style("cause:").bold()), text);
    }

    /// Returns the stream for the lines of steps and checks, which people see under `--json` too.
    pub(super) fn report_stream(&self) -> Stream {
        match self.format {
            Format::Text => Stream::Stdout,
            Format::Json => Stream::Stderr,
        }
    }

    /// Prints `text` after `lead`. On a terminal it wraps under its own start. In a pipe it stays
    /// one line, for grep.
    pub(super) fn hanging(&self, stream: Stream, lead: &str, text: &str) {
        let text = printable(text);
        match stream.width() {
            Some(width) => {
                let wrapped = wrap(&text, width, measure_text_width(lead));
                self.line(stream, &format!("{lead}{wrapped}"));
            }
            None => self.line(stream, format!("{lead}{text}").trim_end()),
        }
    }

    pub(super) fn line(&self, stream: Stream, text: &str) {
        if self.is_quiet.load(Ordering::Relaxed) {
            return;
        }
        let line = if stream.is_terminal() {
            format!("{text}\n")
        } else {
            format!("{}\n", console::strip_ansi_codes(text))
        };
        match &*self.activity() {
            Some(activity) => activity.write_above(stream, &line),
            None => stream.write(&line),
        }
    }

    pub(super) fn begin_activity(&self, label: &str, text: &str) {
        self.end_activity();
        *self.activity() = Some(Activity::begin(label, text));
    }

    pub(super) fn has_activity(&self) -> bool {
        self.activity().is_some()
    }

    pub(super) fn show_progress(&self, text: &str, done: Option<f64>) {
        if let Some(activity) = &mut *self.activity() {
            activity.show(text, done);
        }
    }

    pub(crate) fn end_activity(&self) {
        if let Some(activity) = self.activity().take() {
            activity.end();
        }
    }

    fn activity(&self) -> MutexGuard<'_, Option<Activity>> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
