//! The built-in profiles, and which of them fits a machine.

use std::sync::LazyLock;

use torchup_base::{Error, ErrorKind, Layer, Result, Settings};
use torchup_host::Host;
use tracing::info;

use crate::device::Device;
use crate::document::Document;
use crate::keys::{DetectKeys, ProfileKeys};
use crate::origin::Origin;
use crate::spelling::closest_match;
pub use crate::track_status::Status;
use crate::values::version::TorchVersion;
use crate::variables::DeclaredVariables;

/// The name and the TOML of each track, sorted by name. `build.rs` makes the list.
const TRACKS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/tracks.rs"));

/// The `[detect]` table of each track that has one. Most commands consult these twice.
static RULES: LazyLock<Vec<Rule>> = LazyLock::new(read_rules);

struct Rule {
    track: &'static str,
    conditions: DetectKeys,
}

/// What a track's `[detect]` table recognised in a machine. A later variant beats an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MatchedBy {
    /// The machine has a GPU of the track's vendor, or no GPU for a track that names no vendor.
    Vendor,
    GpuName,
    Site,
}

/// A track that fits a machine. The greatest is chosen, so the later name settles a tie.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Candidate {
    matched_by: MatchedBy,
    pub(crate) track: &'static str,
}

/// Returns the names of the tracks in alphabetical order.
pub fn names() -> impl Iterator<Item = &'static str> {
    TRACKS.iter().map(|&(name, _)| name)
}

/// Returns a track's TOML.
pub fn text(name: &str) -> Result<&'static str> {
    for &(track, toml) in TRACKS {
        if track == name {
            return Ok(toml);
        }
    }

    let known: Vec<_> = names().collect();
    let list = format!("The tracks are {}", known.join(", "));
    // The closest spelling of these words is `cpu`, which is the opposite of what they mean.
    let guess = match name {
        "cuda" | "gpu" => Some("nvidia"),
        _ => closest_match(name, &known),
    };
    let fix = match guess {
        Some(guess) => format!("did you mean `{guess}`? {list}"),
        None => list,
    };
    Err(Error::bad_input(
        ErrorKind::UnknownTrack,
        format!("there is no track named `{name}`"),
        fix,
    ))
}

/// Returns the release of torch that the tracks use. It is the first choice of a profile that
/// leaves the release open.
pub fn usual_torch() -> &'static TorchVersion {
    static USUAL: LazyLock<TorchVersion> = LazyLock::new(|| {
        let torch = parse("nvidia").ok().and_then(|keys| keys.torch);
        let version = torch.and_then(|torch| torch.version.as_ref()?.version.clone());
        version.expect("the nvidia track names a release")
    });
    &USUAL
}

/// Returns the line that `torchup tracks` shows for a track. It is empty if the track has none.
pub fn description(name: &str) -> Result<String> {
    Ok(parse(name)?.description.unwrap_or_default())
}

/// Returns a track's status, or `None` if it has none or there is no such track.
pub fn status(name: &str) -> Option<Status> {
    parse(name).ok()?.status
}

/// Detects this machine, including the variables by which a track recognises its site.
pub fn detect(settings: &Settings) -> Host {
    let mut host = torchup_host::detect(settings);
    for rule in RULES.iter() {
        for name in rule.conditions.env.keys() {
            if let Some(value) = settings.raw(name)
                && let Some(value) = value.to_str()
            {
                host.site.insert(name.clone(), value.to_owned());
            }
        }
    }
    host
}

/// Returns the track whose `[detect]` table describes the machine most closely.
///
/// This fails for a GPU that is broken or that no track is for, so that such a machine does not
/// get the CPU's track unasked.
pub fn for_host(host: &Host) -> Result<&'static str> {
    if let Some(finding) = host.findings.first() {
        return Err(finding.to_error());
    }
    let Some(candidate) = best_candidate(host) else {
        return Err(unsupported_gpu(host));
    };
    info!(
        "Track {} fits this machine, because {}.",
        candidate.track,
        describe_match(candidate.matched_by, host)
    );
    Ok(candidate.track)
}

pub(crate) fn best_candidate(host: &Host) -> Option<Candidate> {
    let mut candidates = Vec::new();
    for rule in RULES.iter() {
        if let Some(matched_by) = match_conditions(&rule.conditions, host) {
            candidates.push(Candidate {
                matched_by,
                track: rule.track,
            });
        }
    }
    candidates.into_iter().max()
}

fn match_conditions(conditions: &DetectKeys, host: &Host) -> Option<MatchedBy> {
    // A site is recognised by its variables alone, because its login nodes have no GPU.
    if !conditions.env.is_empty() {
        for (name, value) in &conditions.env {
            if host.site.get(name) != Some(value) {
                return None;
            }
        }
        return Some(MatchedBy::Site);
    }

    let device = Device::for_host(host);
    if !device.is_in(host) || conditions.vendor != device.vendor() {
        return None;
    }
    match &conditions.gpu_name {
        Some(word) if has_gpu_named(host, word) => Some(MatchedBy::GpuName),
        Some(_) => None,
        None => Some(MatchedBy::Vendor),
    }
}

/// Says whether a GPU's name has this word. Part of a word is not enough: "GH200" contains "H200".
fn has_gpu_named(host: &Host, wanted: &str) -> bool {
    for gpu in &host.gpus {
        let Some(name) = &gpu.name else {
            continue;
        };
        let mut words = name.split(|c: char| c.is_whitespace() || c == '-');
        if words.any(|word| word == wanted) {
            return true;
        }
    }
    false
}

/// Returns the words that complete "the track fits, because …".
fn describe_match(matched_by: MatchedBy, host: &Host) -> String {
    match matched_by {
        MatchedBy::Site => {
            let mut variables = Vec::new();
            for (name, value) in &host.site {
                variables.push(format!("{name}={value}"));
            }
            format!("its site sets {}", variables.join(" and "))
        }
        MatchedBy::GpuName => format!("it is made for this GPU: {}", host.describe_gpus()),
        MatchedBy::Vendor => match Device::for_host(host) {
            Device::Cpu => "there is no GPU that torch can use".into(),
            device => format!(
                "the machine has {}, and no track is made for that model",
                device.hardware()
            ),
        },
    }
}

fn unsupported_gpu(host: &Host) -> Error {
    let message = format!(
        "torchup has no torch build for this GPU: {}",
        host.describe_gpus()
    );
    let fix = "to work without the GPU: `torchup up --track cpu`";
    Error::new(ErrorKind::UnsupportedGpu, message, fix).in_layer(Layer::TorchBuild)
}

fn read_rules() -> Vec<Rule> {
    let mut rules = Vec::new();
    for track in names() {
        // A track that does not parse is never chosen. Loading it by name reports its mistake.
        if let Ok(keys) = parse(track)
            && let Some(conditions) = keys.detect
        {
            rules.push(Rule { track, conditions });
        }
    }
    rules
}

/// Returns the keys that a track itself sets, without those that it inherits.
fn parse(name: &str) -> Result<ProfileKeys> {
    let origin = Origin::Track(name.into());
    let toml = text(name)?.to_owned();
    Ok(Document::parse(origin, toml, &DeclaredVariables::default())?.keys)
}
