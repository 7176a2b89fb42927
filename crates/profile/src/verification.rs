//! A profile's `[verify]` table: which checks run, which must, and commands of its own.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use torchup_base::Result;

use crate::document::{Document, nearest};

/// The built-in checks, in the order of a report.
pub const CHECK_IDS: [&str; 14] = [
    "device",
    "bf16",
    "matmul",
    "bandwidth",
    "compile",
    "varlen_attn",
    "grouped_mm",
    "grouped_gemm",
    "train",
    "libraries",
    "finetune",
    "mlx",
    "native",
    "distributed",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Verification {
    /// `None` is all that apply.
    pub checks: Option<Vec<String>>,
    /// These fail where they would be skipped.
    pub require: Vec<String>,
    #[serde(rename = "command")]
    pub commands: Vec<CheckCommand>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[verify.command]] table")]
pub struct CheckCommand {
    pub id: String,
    /// The program and its arguments. No shell reads them.
    pub run: Vec<String>,
    /// By default the profile's own folder.
    #[serde(default)]
    pub folder: PathBuf,
    pub timeout: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [verify] table")]
pub(crate) struct VerifyKeys {
    checks: Option<Vec<Spanned<String>>>,
    require: Option<Vec<Spanned<String>>>,
    #[serde(default)]
    command: Vec<Spanned<CheckCommand>>,
}

/// An id that names neither a built-in check nor one of the profile's commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownCheck {
    pub problem: String,
    pub fix: String,
}

impl Verification {
    /// Fails unless `id` is one of `builtin_checks` or the id of one of the profile's commands.
    pub fn validate_check_id(
        &self,
        id: &str,
        builtin_checks: &[&str],
    ) -> std::result::Result<(), UnknownCheck> {
        let mut known = builtin_checks.to_vec();
        for command in &self.commands {
            known.push(&command.id);
        }
        if known.contains(&id) {
            return Ok(());
        }
        let problem = match nearest(id, known.iter().copied()) {
            Some(guess) => format!("there is no check `{id}`; did you mean `{guess}`?"),
            None => format!("there is no check `{id}`"),
        };
        Err(UnknownCheck {
            problem,
            fix: format!("the checks are {}", known.join(", ")),
        })
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn overlay(&mut self, document: &Document, keys: &VerifyKeys) -> Result<()> {
        for table in &keys.command {
            let command = table.get_ref();
            let is_word = !command.id.is_empty()
                && command
                    .id
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            if !is_word || CHECK_IDS.contains(&command.id.as_str()) {
                let problem = format!("{:?} cannot be the id of a command", command.id);
                return Err(document.error(
                    table,
                    &problem,
                    "use one word that no built-in check has",
                ));
            }
            if command.run.first().is_none_or(String::is_empty) {
                return Err(document.error(
                    table,
                    "`run` names no program",
                    "write run = [\"python\", \"smoke.py\"]",
                ));
            }
            self.commands.retain(|inherited| inherited.id != command.id);
            self.commands.push(CheckCommand {
                folder: crate::load::beside(document, &command.folder),
                ..command.clone()
            });
        }
        let known = |ids: &Vec<Spanned<String>>| -> Result<Vec<String>> {
            let check =
                |id: &Spanned<String>| match self.validate_check_id(id.get_ref(), &CHECK_IDS) {
                    Err(UnknownCheck { problem, fix }) => Err(document.error(id, &problem, &fix)),
                    Ok(()) => Ok(id.get_ref().clone()),
                };
            ids.iter().map(check).collect()
        };
        let (checks, require) = (
            keys.checks.as_ref().map(known).transpose()?,
            keys.require.as_ref().map(known).transpose()?,
        );
        if let Some(checks) = checks {
            // To choose the checks anew is to drop what was required of the others.
            self.require.retain(|id| checks.contains(id));
            self.checks = Some(checks);
        }
        self.require = require.unwrap_or(std::mem::take(&mut self.require));
        Ok(())
    }
}
