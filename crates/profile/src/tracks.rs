//! The built-in profiles, and which of them fits a machine.

use torchup_host::{Error, Host, Layer, Result};

use crate::document::{DetectKeys, nearest};
use crate::{Origin, load};

const TRACKS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/tracks.rs"));

pub fn names() -> impl Iterator<Item = &'static str> {
    TRACKS.iter().map(|&(name, _)| name)
}

/// A track's TOML.
pub fn text(name: &str) -> Result<&'static str> {
    TRACKS.iter().find(|&&(known, _)| known == name).map(|&(_, text)| text).ok_or_else(|| {
        let guess = nearest(name, names()).map(|track| format!("did you mean `{track}`? ")).unwrap_or_default();
        let fix = format!("{guess}The tracks are {}", names().collect::<Vec<_>>().join(", "));
        Error::bad_input("unknown-track", format!("there is no track named `{name}`"), fix)
    })
}

pub fn description(name: &str) -> Result<String> {
    Ok(load::open(&Origin::Track(name.into()))?.keys.description.unwrap_or_default())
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
    scored.max().map(|(_, name)| name).ok_or_else(|| unsupported_gpu(host))
}

pub(crate) fn unsupported_gpu(host: &Host) -> Error {
    Error::new(
        "unsupported-gpu",
        format!("torchup has no torch build for this GPU: {}", host.describe_gpus()),
        "to work without the GPU: `torchup up --track cpu`",
    )
    .in_layer(Layer::TorchBuild)
}

fn conditions_met(rule: &DetectKeys, host: &Host) -> Option<usize> {
    let conditions = usize::from(rule.vendor.is_some()) + usize::from(rule.gpu_name.is_some());
    if conditions == 0 {
        return host.has_no_gpu_hardware().then_some(0);
    }
    let matches = host.gpus.iter().any(|gpu| {
        // Whole words, since "GH200" contains "H200".
        let mut words = gpu.name.as_deref().unwrap_or_default().split(|c: char| c.is_whitespace() || c == '-');
        rule.vendor.is_none_or(|vendor| gpu.is(vendor))
            && rule.gpu_name.as_ref().is_none_or(|wanted| words.any(|word| word == wanted))
    });
    matches.then_some(conditions)
}
