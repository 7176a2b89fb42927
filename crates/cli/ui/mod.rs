//! Everything that reaches the screen. Results go to stdout; progress and errors go to stderr.

mod activity;
mod checks;
mod comparison;
mod error;
mod findings;
mod speeds;
mod steps;

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use activity::Activity;
use console::{Term, measure_text_width, style};

#[derive(Clone)]
pub(crate) struct Ui {
    /// Stdout then carries the JSON object alone, and the text for people goes to stderr.
    is_json: bool,
    is_silent: Arc<AtomicBool>,
    activity: Arc<Mutex<Option<Activity>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    Stdout,
    Stderr,
}

impl Ui {
    pub(crate) fn new(is_json: bool) -> Self {
        let wants_colour = torchup_base::dirs::env_text("NO_COLOR").is_none()
            && std::env::var("TERM").as_deref() != Ok("dumb");
        // Text is always styled, and stripped again for a stream that takes no colour.
        console::set_colors_enabled(wants_colour);
        console::set_colors_enabled_stderr(wants_colour);
        Self {
            is_json,
            is_silent: Arc::default(),
            activity: Arc::default(),
        }
    }

    /// For all ranks of a job but the one that reports.
    pub(crate) fn fall_silent(&self) {
        self.is_silent.store(true, Ordering::Relaxed);
    }

    pub(crate) fn speak_again(&self) {
        self.is_silent.store(false, Ordering::Relaxed);
    }

    pub(crate) fn json(&self, value: &serde_json::Value) {
        if self.is_json {
            self.write(Stream::Stdout, &format!("{value:#}"));
        }
    }

    /// A result that the JSON holds too, so it is left out under `--json`.
    pub(crate) fn result_line(&self, text: &str) {
        if !self.is_json {
            self.write(Stream::Stdout, text);
        }
    }

    /// Byte for byte, for text that a program will read.
    pub(crate) fn verbatim(&self, text: &str) {
        if !self.is_json {
            let _ = std::io::stdout().write_all(text.as_bytes());
        }
    }

    pub(crate) fn result_paragraph(&self, text: &str) {
        self.write(self.report_stream(), "");
        self.hanging(self.report_stream(), "", text);
    }

    pub(crate) fn field(&self, name: &str, value: &str) {
        if !self.is_json {
            self.hanging(Stream::Stdout, &format!("{:12}", style(name).bold()), value);
        }
    }

    pub(crate) fn headline(&self, text: &str) {
        self.write(self.report_stream(), &style(text).bold().to_string());
    }

    pub(crate) fn status_line(&self, text: &str) {
        self.write(Stream::Stderr, text);
    }

    pub(crate) fn warning(&self, text: &str) {
        self.hanging(
            Stream::Stderr,
            &format!("{} ", style("warning:").yellow().bold()),
            text,
        );
    }

    /// Where the lines of steps and checks go.
    fn report_stream(&self) -> Stream {
        if self.is_json {
            Stream::Stderr
        } else {
            Stream::Stdout
        }
    }

    /// On a terminal, `text` wraps under its own start. In a pipe it stays one line, for grep.
    fn hanging(&self, stream: Stream, lead: &str, text: &str) {
        let text = printable(text);
        let indent = " ".repeat(measure_text_width(lead));
        let Some(width) = stream.width() else {
            return self.write(stream, format!("{lead}{text}").trim_end());
        };
        let options = textwrap::Options::new(width.saturating_sub(indent.len()).max(20))
            .break_words(false)
            .word_separator(textwrap::WordSeparator::Custom(words))
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        self.write(
            stream,
            &format!(
                "{lead}{}",
                textwrap::wrap(&text, options).join(&format!("\n{indent}"))
            ),
        );
    }

    /// A reader that has gone away, as after a dropped SSH connection, must not stop the work.
    fn write(&self, stream: Stream, text: &str) {
        if self.is_silent.load(Ordering::Relaxed) {
            return;
        }
        let text = if stream.is_terminal() {
            text.into()
        } else {
            console::strip_ansi_codes(text)
        };
        let print = || {
            let _ = match stream {
                Stream::Stdout => writeln!(std::io::stdout(), "{text}"),
                Stream::Stderr => writeln!(std::io::stderr(), "{text}"),
            };
        };
        match &*self.activity() {
            Some(activity) => activity.suspend(print),
            None => print(),
        }
    }

    fn activity(&self) -> MutexGuard<'_, Option<Activity>> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stream {
    fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => std::io::stdout().is_terminal(),
            Self::Stderr => std::io::stderr().is_terminal(),
        }
    }

    fn width(self) -> Option<usize> {
        let term = if self == Self::Stdout {
            Term::stdout()
        } else {
            Term::stderr()
        };
        term.size_checked()
            .filter(|_| self.is_terminal())
            .map(|(_, columns)| columns.into())
    }
}

/// A command in backticks is one word, so that it can be copied whole.
fn words(line: &str) -> Box<dyn Iterator<Item = textwrap::core::Word<'_>> + '_> {
    let mut is_quoted = false;
    let ends_a_word = move |c: char| {
        is_quoted ^= c == '`';
        c == ' ' && !is_quoted
    };
    let pieces: Vec<_> = line
        .split_inclusive(ends_a_word)
        .map(textwrap::core::Word::from)
        .collect();
    Box::new(pieces.into_iter())
}

/// A file name or a tool's output must not drive the terminal.
fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).replace(char::is_control, " ")
}

fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        whole @ 60.. => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{seconds:.1}s"),
    }
}
