//! How a command ends: its JSON object, its error and its exit status.

use std::process::ExitCode;
use torchup_base::ErrorKind;

use serde::Serialize;
use serde_json::{Map, Value};
use torchup_base::Error;

use crate::ui::Ui;

const FORMAT: u32 = 1;

#[derive(Default)]
pub(crate) struct Outcome {
    json: Map<String, Value>,
    pub(crate) error: Option<Error>,
    /// The work was done, and its answer is no: a check failed, or a fault was found.
    pub(crate) is_negative: bool,
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
        }
    }
}

impl Outcome {
    pub(crate) fn interrupted(signal: &str) -> Self {
        Error::new(
            ErrorKind::Interrupted,
            format!("interrupted by {signal}"),
            "run the same command again to finish",
        )
        .into()
    }

    pub(crate) fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.json
            .insert(key.into(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    /// Adds each field of a struct.
    pub(crate) fn with_all(mut self, fields: impl Serialize) -> Self {
        if let Ok(Value::Object(fields)) = serde_json::to_value(fields) {
            self.json.extend(fields);
        }
        self
    }

    pub(crate) fn present(&self, ui: &Ui) {
        ui.end_activity();
        self.error.iter().for_each(|error| ui.error(error));
        self.print_json(ui);
    }

    fn print_json(&self, ui: &Ui) {
        let mut json = Map::from_iter([("format".into(), FORMAT.into())]);
        json.extend(self.json.clone());
        json.extend(self.error.as_ref().map(|error| {
            (
                "error".into(),
                serde_json::to_value(error).unwrap_or_default(),
            )
        }));
        ui.json(&json.into());
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(match &self.error {
            Some(error) if error.is_bad_input => 2,
            Some(_) => 3,
            None => u8::from(self.is_negative),
        })
    }
}

/// Also covers `--help` and `--version`, which clap reports as errors.
pub(crate) fn of_usage_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let text = torchup_base::redact(&error.to_string());
    let ui = Ui::new(
        std::env::args_os()
            .take_while(|arg| arg != "--")
            .any(|arg| arg == "--json"),
    );
    ui.status_line(text.trim_end());
    let message = text
        .split("\n\n")
        .next()
        .unwrap_or_default()
        .trim_start_matches("error: ");
    let outcome = Outcome::from(Error::bad_input(
        ErrorKind::BadArguments,
        message,
        "see `torchup --help`",
    ));
    outcome.print_json(&ui);
    outcome.exit_code()
}
