//! Parses one profile file, and reports a mistake in it with its line.

use serde::Deserialize;
use torchup_base::secrets::{credentials_in, is_secret_name, mask_values};
use torchup_base::{Error, ErrorKind, Result, text};

use crate::keys::{FORMAT, ProfileKeys};
use crate::located::Mistake;
use crate::origin::Origin;
use crate::spelling::closest_match;
use crate::variables::DeclaredVariables;

/// An error quotes at most this much of the line.
const MAX_QUOTED_CHARS: usize = 200;

/// Only torchup writes these keys, so no error suggests them.
const STORED_ONLY: [&str; 3] = ["unnamed", "project", "written_build"];

/// One profile file or track, before `extends` is followed.
pub(crate) struct Document {
    pub(crate) origin: Origin,
    pub(crate) text: String,
    pub(crate) keys: ProfileKeys,
}

impl Document {
    /// Parses `text`. An error has the secrets among `variables` masked.
    pub(crate) fn parse(
        origin: Origin,
        text: String,
        variables: &DeclaredVariables,
    ) -> Result<Self> {
        match parse_keys(&text) {
            Ok(keys) => Ok(Self { origin, text, keys }),
            Err(mistake) => Err(error_with_line(&origin, &text, &mistake, variables)),
        }
    }

    /// Parses the table `[tool.torchup]` of a project's file. A file without one has no keys.
    pub(crate) fn parse_tool_table(origin: Origin, text: String) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            tool: Option<Tool>,
        }
        #[derive(Deserialize)]
        struct Tool {
            torchup: Option<ProfileKeys>,
        }
        match toml::from_str::<File>(&text) {
            Ok(file) => {
                let keys = file.tool.and_then(|tool| tool.torchup).unwrap_or_default();
                Ok(Self { origin, text, keys })
            }
            Err(error) => Err(error_with_line(
                &origin,
                &text,
                &reword_toml_error(&error),
                &DeclaredVariables::default(),
            )),
        }
    }

    /// Returns the error for a mistake in this document, with the secrets among `variables` masked.
    pub(crate) fn error(&self, mistake: &Mistake, variables: &DeclaredVariables) -> Error {
        error_with_line(&self.origin, &self.text, mistake, variables)
    }
}

fn parse_keys(text: &str) -> std::result::Result<ProfileKeys, Mistake> {
    let keys: ProfileKeys = toml::from_str(text).map_err(|error| reword_toml_error(&error))?;
    if let Some(format) = &keys.format
        && *format.value() != FORMAT
    {
        let problem = format!(
            "this torchup reads profiles of format {FORMAT}, not {}",
            format.value()
        );
        return Err(Mistake::at(format, problem, "update torchup"));
    }
    Ok(keys)
}

fn error_with_line(
    origin: &Origin,
    text: &str,
    mistake: &Mistake,
    variables: &DeclaredVariables,
) -> Error {
    let number = text::line_at(text.as_bytes(), mistake.span.start);
    let message = variables.redact(&format!("{origin}:{number}: {}", mistake.problem));
    let fix = variables.redact(&mistake.fix);
    let error = Error::bad_input(ErrorKind::BadProfile, message, fix);

    if let Some(line) = text.lines().nth(number - 1)
        && let Some(quoted) = quote_line(line, text, variables)
    {
        return error.with_excerpt([format!("{number} | {quoted}")]);
    }
    error
}

/// Returns a line as an error may show it, or `None` if it is empty or could give away a secret.
fn quote_line(line: &str, document: &str, variables: &DeclaredVariables) -> Option<String> {
    // A line that failed to parse has declared no variable, so its value could not be masked.
    for word in line.split(|c: char| !c.is_alphanumeric() && c != '_') {
        if is_secret_name(word) || variables.marked().contains(word) || may_mark(document, word) {
            return None;
        }
    }

    // The masking comes first, because a secret that was cut short would not be recognised.
    let quoted: String = variables
        .redact(&mask_values(line, credentials_in(line)))
        .chars()
        .filter(|c| !c.is_control())
        .take(MAX_QUOTED_CHARS)
        .collect();
    if quoted.is_empty() {
        return None;
    }
    Some(quoted)
}

/// Says whether the `secrets` of a document that does not parse seem to list `name`.
fn may_mark(document: &str, name: &str) -> bool {
    let Some((_, rest)) = document.split_once("secrets") else {
        return false;
    };
    let list = rest.split(']').next().unwrap_or(rest);
    !name.is_empty() && list.split(['"', '\'']).any(|word| word == name)
}

/// Puts serde's message into the words of the manual, which speaks of keys and lists.
fn reword_toml_error(error: &toml::de::Error) -> Mistake {
    // An error that is about the whole file has no span, and is reported at the first line.
    let span = error.span().unwrap_or(0..0);
    let message = error.message().trim();

    // The whole message is "unknown field `x`, expected one of `a`, `b`".
    if let Some(rest) = message.strip_prefix("unknown field ")
        && let [unknown, known @ ..] = words_in_backticks(rest).as_slice()
    {
        let mut known = known.to_vec();
        known.retain(|key| !STORED_ONLY.contains(key));
        let problem = match closest_match(unknown, &known) {
            Some(key) => format!("unknown key `{unknown}`; did you mean `{key}`?"),
            None => format!("unknown key `{unknown}`"),
        };
        let fix = format!("the keys here are {}", known.join(", "));
        return Mistake { span, problem, fix };
    }

    Mistake {
        span,
        problem: message
            .replace("missing field", "missing key")
            .replace("a sequence", "a list"),
        fix: "correct that line; `torchup tracks gh200` prints an example".into(),
    }
}

fn words_in_backticks(text: &str) -> Vec<&str> {
    // The pieces between backticks are outside and inside a pair in turn.
    text.split('`').skip(1).step_by(2).collect()
}
