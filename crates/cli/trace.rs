//! Takes the reasons that the crates give through `tracing` to the log, and to the screen for `-v`.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use torchup_base::{Log, redact};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, registry};

use crate::ui::screen::Ui;

/// The name of each of torchup's crates begins with this.
const OWN_TARGET: &str = "torchup";

/// Installs the process's subscriber. Events are printed only if there is a `screen`.
pub(crate) fn install(log: Log, screen: Option<Ui>) {
    let subscriber = registry().with(ReasonLayer::new(log, screen));
    // This fails only if there is a subscriber already, and nothing else installs one.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct ReasonLayer {
    log: Log,
    screen: Option<Ui>,
    /// `up` plans many times, and makes most choices again for the same reason. Each is given once.
    given: Mutex<HashSet<String>>,
}

impl ReasonLayer {
    fn new(log: Log, screen: Option<Ui>) -> Self {
        Self {
            log,
            screen,
            given: Mutex::default(),
        }
    }
}

impl<S: Subscriber> Layer<S> for ReasonLayer {
    /// The libraries beneath torchup trace too, but of things that a user does not decide.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        *metadata.level() <= Level::INFO && metadata.target().starts_with(OWN_TARGET)
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut line = EventText::default();
        event.record(&mut line);
        let mut given = self.given.lock().unwrap_or_else(PoisonError::into_inner);
        if !given.insert(line.text.clone()) {
            return;
        }
        // The log masks what it writes.
        self.log.note(&line.text);
        if let Some(screen) = &self.screen {
            screen.info(&redact(&line.text));
        }
    }
}

/// An event's message, with any other fields as `name=value`.
#[derive(Default)]
struct EventText {
    text: String,
}

impl Visit for EventText {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if !self.text.is_empty() {
            self.text.push(' ');
        }
        match field.name() {
            "message" => self.text += &format!("{value:?}"),
            name => self.text += &format!("{name}={value:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use torchup_base::Settings;

    use super::*;

    #[test]
    fn the_log_gets_only_our_own_info_events_once_each_and_masked() {
        let home = tempfile::tempdir().unwrap();
        let settings = Settings::from_variables(&[("HOME", home.path().to_str().unwrap())]);
        let log = Log::new(&settings, "up");
        let layer = ReasonLayer::new(log.clone(), None);
        tracing::subscriber::with_default(registry().with(layer), || {
            for _ in 0..2 {
                tracing::info!(tries = 2, "The index is https://me:secret@a.example/.");
            }
            tracing::debug!("This is too fine.");
            tracing::info!(target: "hyper_util", "This is another crate's.");
        });
        assert_eq!(log.path(), None);

        log.line("$ uv");
        assert_eq!(
            std::fs::read_to_string(log.path().unwrap()).unwrap(),
            "The index is https://****@a.example/. tries=2\n$ uv\n"
        );
    }
}
