//! A track's `[status]` table. Its doc comments are also the descriptions in the JSON Schema.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far a track can be relied on.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [status] table")]
#[schemars(rename = "TrackStatus")]
pub struct Status {
    /// How well the makers of the hardware and the libraries support it.
    pub support: String,
    /// The date on which that was last checked.
    pub checked: String,
    /// The real hardware of the track's own kind that torchup has run on.
    pub ran_on: Option<String>,
    /// Anything else that a user should know.
    pub note: Option<String>,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, checked {}", self.support, self.checked)?;
        match &self.ran_on {
            Some(hardware) => write!(f, "; run on {hardware}")?,
            None => f.write_str("; not run on this hardware")?,
        }
        if let Some(note) = &self.note {
            write!(f, "; {note}")?;
        }
        Ok(())
    }
}
