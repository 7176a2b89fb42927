//! `torchup tracks`: lists the built-in profiles, or gives one of them.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::Result;
use torchup_profile::tracks;

use crate::output::Report;

/// The result of `torchup tracks`.
#[derive(Serialize, JsonSchema)]
pub struct TracksReport {
    pub tracks: Vec<TrackSummary>,
}

impl Report for TracksReport {}

/// The result of `torchup tracks NAME`.
#[derive(Serialize, JsonSchema)]
pub struct TrackReport {
    #[serde(flatten)]
    pub summary: TrackSummary,
    /// The track as a profile's text.
    pub toml: &'static str,
}

impl Report for TrackReport {}

#[derive(Serialize, JsonSchema)]
pub struct TrackSummary {
    pub name: String,
    pub description: String,
    pub status: Option<tracks::Status>,
}

pub fn tracks() -> Result<TracksReport> {
    let mut summaries = Vec::new();
    for name in tracks::names() {
        summaries.push(summarize(name)?);
    }
    Ok(TracksReport { tracks: summaries })
}

pub fn track(name: &str) -> Result<TrackReport> {
    Ok(TrackReport {
        toml: tracks::text(name)?,
        summary: summarize(name)?,
    })
}

fn summarize(name: &str) -> Result<TrackSummary> {
    Ok(TrackSummary {
        name: name.to_owned(),
        description: tracks::description(name)?,
        status: tracks::status(name),
    })
}
