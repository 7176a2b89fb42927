//! The live line for work under way: a bar on a terminal, and a line now and then in a pipe.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::stream::Stream;
use super::text::{duration, printable};

const BAR_UNITS: u64 = 1000;
const SPINNER_INTERVAL: Duration = Duration::from_millis(120);
/// Without a terminal, progress is printed no more often than this.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

const WITH_BAR: &str =
    "  {spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} [{bar:12.green}] {wide_msg}";
const WITHOUT_BAR: &str = "  {spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} {wide_msg}";

pub(super) struct Activity {
    label: String,
    bar: ProgressBar,
    started: Instant,
    last_line: Instant,
}

impl Activity {
    pub(super) fn begin(label: &str, text: &str) -> Self {
        let mut activity = Self {
            label: label.into(),
            bar: ProgressBar::new(BAR_UNITS).with_prefix(label.to_owned()),
            started: Instant::now(),
            last_line: Instant::now(),
        };
        activity.show(text, None);
        if !activity.bar.is_hidden() {
            activity.bar.enable_steady_tick(SPINNER_INTERVAL);
        }
        activity
    }

    /// Shows what is being done. `done` runs from 0 to 1, where the end is known.
    pub(super) fn show(&mut self, text: &str, done: Option<f64>) {
        let text = printable(text);
        if self.bar.is_hidden() && self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            let elapsed = duration(self.started.elapsed().as_secs_f64());
            Stream::Stderr.write(&format!("  ... {} after {elapsed}: {text}\n", self.label));
        }
        let template = match done {
            Some(_) => WITH_BAR,
            None => WITHOUT_BAR,
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.bar.set_style(style.progress_chars("=> "));
        }
        let position = done.unwrap_or(0.0) * BAR_UNITS as f64;
        self.bar.set_position(position as u64);
        self.bar.set_message(text);
    }

    /// Takes the live line away, writes `text`, and draws the line again beneath it.
    pub(super) fn write_above(&self, stream: Stream, text: &str) {
        self.bar.suspend(|| stream.write(text));
    }

    pub(super) fn end(self) {
        self.bar.finish_and_clear();
    }
}
