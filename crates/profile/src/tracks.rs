//! The built-in profiles, and which of them fits a machine.

use serde::{Deserialize, Serialize};
use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_host::Host;

use crate::document::{DetectKeys, nearest};
use crate::{Device, Origin, load};

const TRACKS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/tracks.rs"));

/// How far a track can be relied on. It is not inherited.
#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[schemars(rename = "TrackStatus")]
#[serde(deny_unknown_fields, expecting = "a [status] table")]
pub struct Status {
    /// How well the hardware's and the libraries' makers support it.
    pub support: String,
    /// The date on which that was last checked.
    pub checked: String,
    /// The track's own kind of hardware that torchup has really run on.
    pub ran_on: Option<String>,
    pub note: Option<String>,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ran = self
            .ran_on
            .as_ref()
            .map_or("not run on this hardware".into(), |hardware| {
                format!("run on {hardware}")
            });
        write!(f, "{}, checked {}; {ran}", self.support, self.checked)?;
        self.note.iter().try_for_each(|note| write!(f, "; {note}"))
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TRACKS.iter().map(|&(name, _)| name)
}

/// A track's TOML.
pub fn text(name: &str) -> Result<&'static str> {
    TRACKS
        .iter()
        .find(|&&(known, _)| known == name)
        .map(|&(_, text)| text)
        .ok_or_else(|| {
            let guess = nearest(name, names())
                .map(|track| format!("did you mean `{track}`? "))
                .unwrap_or_default();
            let fix = format!(
                "{guess}The tracks are {}",
                names().collect::<Vec<_>>().join(", ")
            );
            Error::bad_input(
                ErrorKind::UnknownTrack,
                format!("there is no track named `{name}`"),
                fix,
            )
        })
}

pub fn description(name: &str) -> Result<String> {
    Ok(load::open(&Origin::Track(name.into()))?
        .keys
        .description
        .unwrap_or_default())
}

pub fn status(name: &str) -> Option<Status> {
    load::open(&Origin::Track(name.into())).ok()?.keys.status
}

/// This machine, with the variables by which a track knows its site.
pub fn detect(settings: &torchup_base::Settings) -> Host {
    let rules =
        names().filter_map(|name| load::open(&Origin::Track(name.into())).ok()?.keys.detect);
    let site = rules
        .flat_map(|rule| rule.env.into_keys())
        .filter_map(|name| Some((name.clone(), settings.raw(&name)?.to_str()?.to_owned())));
    Host {
        site: site.collect(),
        ..torchup_host::detect(settings)
    }
}

/// The track whose `[detect]` table matches with the most conditions.
pub fn for_host(host: &Host) -> Result<&'static str> {
    if let Some(finding) = host.findings.first() {
        return Err(finding.to_error());
    }
    let scored = names().filter_map(|name| {
        let rule = load::open(&Origin::Track(name.into())).ok()?.keys.detect?;
        Some((conditions_met(&rule, host)?, name))
    });
    scored
        .max()
        .map(|(_, name)| name)
        .ok_or_else(|| unsupported_gpu(host))
}

fn unsupported_gpu(host: &Host) -> Error {
    Error::new(
        ErrorKind::UnsupportedGpu,
        format!(
            "torchup has no torch build for this GPU: {}",
            host.describe_gpus()
        ),
        "to work without the GPU: `torchup up --track cpu`",
    )
    .in_layer(Layer::TorchBuild)
}

fn conditions_met(rule: &DetectKeys, host: &Host) -> Option<usize> {
    // Whole words, since "GH200" contains "H200".
    let is_named = |wanted: &String| {
        let names = host.gpus.iter().filter_map(|gpu| gpu.name.as_deref());
        names
            .flat_map(|name| name.split(|c: char| c.is_whitespace() || c == '-'))
            .any(|word| word == wanted)
    };
    if !rule.env.is_empty() {
        return rule
            .env
            .iter()
            .all(|(name, value)| host.site.get(name) == Some(value))
            .then_some(usize::MAX);
    }
    let device = Device::for_host(host);
    let matches = device.is_in(host)
        && rule.vendor == device.vendor()
        && rule.gpu_name.as_ref().is_none_or(is_named);
    matches.then_some(usize::from(rule.gpu_name.is_some()))
}
