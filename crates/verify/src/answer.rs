//! What comes back from a probe: its measurements, or the reason why there are none.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use torchup_base::Error;
use torchup_base::process::{Ending, Finished};

const MAX_QUOTED_CHARS: usize = 300;

/// What comes back from a probe. A probe writes one of the first three variants as JSON.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Measured(Value),
    /// This device or this torch has no such feature.
    NotApplicable(String),
    /// The probe raised an exception.
    Error {
        stage: Stage,
        message: String,
    },
    /// The probe failed from the environment's own path, but worked through a link without spaces.
    #[serde(skip)]
    MeasuredThroughLink(Value),
    /// The process ended without an answer.
    #[serde(skip)]
    Died(String),
    #[serde(skip)]
    TimedOut(String),
    /// The native program does not exist, and this run may not build it.
    #[serde(skip)]
    NotBuiltYet,
    /// torchup could not set the probe up.
    #[serde(skip)]
    NotStarted(Error),
}

/// How far a probe had come when it raised an exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Import,
    Device,
    Measure,
}

impl Answer {
    /// Wraps measurements that were taken in Rust.
    pub(crate) fn from_measurements(measurements: &impl Serialize) -> Self {
        match serde_json::to_value(measurements) {
            Ok(value) => Self::Measured(value),
            Err(cause) => Self::Died(format!("the measurements are not JSON: {cause}")),
        }
    }

    /// Interprets the end of a probe's process. `written` is the text of its answer file, and
    /// `program` is the subject of the sentence that describes its death.
    pub(crate) fn from_process(finished: &Finished, program: &str, written: &str) -> Self {
        if finished.succeeded()
            && let Ok(answer) = serde_json::from_str(written)
        {
            return answer;
        }
        let mut description = format!("{program} {}", finished.ending);
        if let Some(line) = most_telling_line(finished) {
            description.push_str(": ");
            description.extend(line.chars().take(MAX_QUOTED_CHARS));
        }
        match finished.ending {
            Ending::TimedOut(_) => Self::TimedOut(description),
            _ => Self::Died(description),
        }
    }

    /// Says whether the probe failed before it could use the device at all.
    pub(crate) fn never_reached_device(&self) -> bool {
        match self {
            Self::Error { stage, .. } => *stage != Stage::Measure,
            _ => false,
        }
    }
}

/// Returns the line of a dead probe's output that says most about its death.
fn most_telling_line(finished: &Finished) -> Option<&str> {
    let mut lines = finished.lines.iter().map(|line| line.trim());
    if let Ending::Signal(_) = finished.ending {
        // After a signal Python prints its stack, whose top frame says where it was.
        return lines.find(|line| line.starts_with("File \"") && !line.contains("<frozen"));
    }
    // tch panics with libtorch's message on the next line.
    let panic_message = lines
        .skip_while(|line| !line.contains("panicked at"))
        .nth(1);
    panic_message.or_else(|| finished.tail(1).pop())
}
