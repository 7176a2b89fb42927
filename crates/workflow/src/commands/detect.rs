//! `torchup detect`: describes this machine, and names the track that fits it.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::Error;
use torchup_host::Host;
use torchup_profile::tracks;

use crate::context::Context;
use crate::facts::{Fact, host_facts};
use crate::output::Report;

/// The result of `torchup detect`, which is also a host file.
#[derive(Serialize, JsonSchema)]
pub struct DetectReport {
    #[serde(flatten)]
    pub host: Host,
    /// This is null if no track fits.
    pub track: Option<&'static str>,
    /// The reason why no track fits. It is no error of this command, which only describes.
    #[serde(skip)]
    pub why_no_track: Option<Error>,
    #[serde(skip)]
    pub facts: Vec<Fact>,
}

impl Report for DetectReport {}

pub fn detect(context: &Context) -> DetectReport {
    let host = context.host();
    let (track, why_no_track) = match tracks::for_host(host) {
        Ok(track) => (Some(track), None),
        Err(error) => (None, Some(error)),
    };
    DetectReport {
        host: host.clone(),
        track,
        why_no_track,
        facts: host_facts(host),
    }
}
