//! One profile file as it is written, before `extends` is followed.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::Vendor;

use crate::values::{Argument, VariableName};
use crate::verification::VerifyKeys;
use crate::{
    BuildName, Container, Device, Name, PythonRange, PythonVersion, Requirement, Specifiers,
    TorchVersion,
};

const FORMAT: u32 = 1;

/// Where a profile's text comes from.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Track(String),
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Track(name) => write!(f, "track {name}"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Keys {
    format: Option<Spanned<u32>>,
    pub(crate) extends: Option<Spanned<String>>,
    pub(crate) description: Option<String>,
    pub(crate) python: Option<Spanned<PythonRange>>,
    pub(crate) python_prefer: Option<PythonVersion>,
    #[serde(default)]
    pub(crate) packages: Vec<Spanned<Requirement>>,
    pub(crate) torch: Option<Spanned<TorchKeys>>,
    #[serde(default)]
    pub(crate) extension: Vec<Spanned<ExtensionKeys>>,
    pub(crate) verify: Option<VerifyKeys>,
    pub(crate) container: Option<Container>,
    pub(crate) cluster: Option<Spanned<crate::Cluster>>,
    #[serde(default)]
    pub(crate) env: BTreeMap<VariableName, Spanned<String>>,
    pub(crate) detect: Option<DetectKeys>,
    pub(crate) status: Option<crate::tracks::Status>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [torch] table with a `version`")]
pub(crate) struct TorchKeys {
    pub(crate) version: Option<TorchVersion>,
    pub(crate) build: Option<BuildName>,
    pub(crate) device: Option<Device>,
    pub(crate) python: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[extension]] table")]
pub(crate) struct ExtensionKeys {
    pub(crate) name: Name,
    pub(crate) source: Option<Spanned<SourceKeys>>,
    #[serde(default)]
    pub(crate) env: BTreeMap<VariableName, Spanned<String>>,
    pub(crate) cuda: Option<bool>,
    pub(crate) torch: Option<Specifiers>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table with `package`, `path`, or `git` and `rev`"
)]
pub(crate) struct SourceKeys {
    pub(crate) package: Option<Requirement>,
    pub(crate) git: Option<Argument>,
    pub(crate) rev: Option<Argument>,
    pub(crate) path: Option<PathBuf>,
}

/// The machines for which a track is chosen. It is not inherited.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [detect] table")]
pub(crate) struct DetectKeys {
    pub(crate) vendor: Option<Vendor>,
    pub(crate) gpu_name: Option<String>,
    /// Variables that a site sets. They choose its track on its login nodes too.
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
}

pub(crate) struct Document {
    pub(crate) origin: Origin,
    pub(crate) text: String,
    pub(crate) keys: Keys,
}

impl Document {
    pub(crate) fn parse(origin: Origin, text: String) -> Result<Self> {
        let keys: Keys = toml::from_str(&text).map_err(|error| {
            let (problem, fix) = reword(error.message());
            error_at(
                &origin,
                &text,
                error.span().unwrap_or_default(),
                &problem,
                &fix,
            )
        })?;
        let document = Self { origin, text, keys };
        if let Some(format) = document
            .keys
            .format
            .as_ref()
            .filter(|format| *format.get_ref() != FORMAT)
        {
            let problem = format!(
                "this torchup reads profiles of format {FORMAT}, not {}",
                format.get_ref()
            );
            return Err(document.error(format, &problem, "update torchup"));
        }
        Ok(document)
    }

    pub(crate) fn error<T>(&self, place: &Spanned<T>, problem: &str, fix: &str) -> Error {
        error_at(&self.origin, &self.text, place.span(), problem, fix)
    }
}

fn error_at(origin: &Origin, text: &str, span: Range<usize>, problem: &str, fix: &str) -> Error {
    let number = torchup_base::text::line_at(text.as_bytes(), span.start);
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let holds_secret = line
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(torchup_base::is_secret_name);
    let shown: String = torchup_base::redact(line)
        .chars()
        .filter(|c| !c.is_control())
        .take(200)
        .collect();
    Error::bad_input(
        ErrorKind::BadProfile,
        format!("{origin}:{number}: {problem}"),
        fix,
    )
    .with_excerpt((!holds_secret && !shown.is_empty()).then(|| format!("{number} | {shown}")))
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a problem and a suggestion.
fn reword(message: &str) -> (String, String) {
    let message = message.trim();
    let Some(rest) = message.strip_prefix("unknown field ") else {
        let problem = message
            .replace("missing field", "missing key")
            .replace("a sequence", "a list");
        return (
            problem,
            "correct that line; `torchup tracks gh200` prints an example".into(),
        );
    };
    let mut quoted = rest.split('`').skip(1).step_by(2);
    let unknown = quoted.next().unwrap_or_default();
    let known: Vec<_> = quoted.collect();
    let keys = format!("the keys here are {}", known.join(", "));
    match nearest(unknown, known) {
        Some(key) => (
            format!("unknown key `{unknown}`; did you mean `{key}`?"),
            keys,
        ),
        None => (format!("unknown key `{unknown}`"), keys),
    }
}

/// The candidate that `word` is most likely a slip for.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|&(score, _)| score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
