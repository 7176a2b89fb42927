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

impl Verification {
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        CHECK_IDS
            .into_iter()
            .chain(self.commands.iter().map(|command| command.id.as_str()))
    }

    /// For an id that is not among [`Self::ids`], the problem and the fix.
    pub fn objection_to(&self, id: &str) -> Option<(String, String)> {
        if self.ids().any(|known| known == id) {
            return None;
        }
        let guess = nearest(id, self.ids())
            .map(|known| format!("; did you mean `{known}`?"))
            .unwrap_or_default();
        Some((
            format!("there is no check `{id}`{guess}"),
            format!(
                "the checks are {}",
                self.ids().collect::<Vec<_>>().join(", ")
            ),
        ))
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
            let check = |id: &Spanned<String>| match self.objection_to(id.get_ref()) {
                Some((problem, fix)) => Err(document.error(id, &problem, &fix)),
                None => Ok(id.get_ref().clone()),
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
