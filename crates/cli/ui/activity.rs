//! The live line for work under way: a bar on a terminal, and a line now and then in a log.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::{Ui, duration, printable};

const BAR_UNITS: u64 = 1000;
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Activity {
    label: String,
    bar: ProgressBar,
    started: Instant,
    last_logged: Instant,
}

impl Activity {
    pub(super) fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    fn show(&mut self, text: &str, done: Option<f64>) {
        let text = printable(text);
        if self.bar.is_hidden() && self.last_logged.elapsed() > LOG_INTERVAL {
            self.last_logged = Instant::now();
            let _ = writeln!(
                std::io::stderr(),
                "  ... {} after {}: {text}",
                self.label,
                duration(self.started.elapsed().as_secs_f64())
            );
        }
        let bar = if done.is_some() {
            "[{bar:12.green}] "
        } else {
            ""
        };
        if let Ok(style) = ProgressStyle::with_template(&format!(
            "  {{spinner:.cyan}} {{prefix:.bold}} {{elapsed:>3.dim}} {bar}{{wide_msg}}"
        )) {
            self.bar.set_style(style.progress_chars("=> "));
        }
        self.bar
            .set_position((done.unwrap_or_default() * BAR_UNITS as f64) as u64);
        self.bar.set_message(text);
    }
}

impl Ui {
    pub(crate) fn begin_activity(&self, label: &str, text: &str) {
        self.end_activity();
        let bar = ProgressBar::new(BAR_UNITS).with_prefix(label.to_owned());
        let mut activity = Activity {
            label: label.into(),
            bar,
            started: Instant::now(),
            last_logged: Instant::now(),
        };
        activity.show(text, None);
        if !activity.bar.is_hidden() {
            activity.bar.enable_steady_tick(Duration::from_millis(120));
        }
        *self.activity() = Some(activity);
    }

    pub(super) fn show_progress(&self, text: &str, done: Option<f64>) {
        self.activity()
            .iter_mut()
            .for_each(|activity| activity.show(text, done));
    }

    pub(crate) fn end_activity(&self) {
        self.activity()
            .take()
            .iter()
            .for_each(|activity| activity.bar.finish_and_clear());
    }
}
