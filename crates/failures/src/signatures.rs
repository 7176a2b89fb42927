//! `configs/failures.toml`. A pattern is compiled only once a log has shown its plain text.

use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};
use serde::Deserialize;
use torchup_base::{Layer, files};

use crate::facts::Facts;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    pub(crate) source_line: Pattern,
    pub(crate) own_bugs: Vec<Pattern>,
    pub(crate) crashes: Vec<Pattern>,
    pub(crate) successes: Vec<Pattern>,
    #[serde(rename = "failure")]
    pub(crate) signatures: Vec<Signature>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Signature {
    pub(crate) kind: String,
    pub(crate) layer: Layer,
    #[serde(default)]
    pub(crate) role: Role,
    #[serde(default)]
    pub(crate) steps_only: bool,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) unless: Option<Pattern>,
    pub(crate) near: Option<Pattern>,
    pub(crate) not_near: Option<Pattern>,
    #[serde(default)]
    pub(crate) details: Vec<Pattern>,
    #[serde(default)]
    pub(crate) explains: Vec<String>,
    pub(crate) cause: String,
    pub(crate) fix: String,
    pub(crate) step_fix: Option<String>,
    #[cfg_attr(not(test), expect(dead_code))]
    pub(crate) example: String,
    #[cfg_attr(not(test), expect(dead_code))]
    pub(crate) near_miss: String,
}

/// In the order of a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    #[default]
    Error,
    Warning,
    Consequence,
    Harmless,
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Pattern {
    text: String,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../configs/failures.toml"))
        .expect("the embedded table is valid")
});

/// What a log of this kind from the packages in `site` would be told.
pub fn fix_of(kind: &str, site: &Path) -> String {
    let version = site
        .parent()
        .and_then(|folder| files::name_of(folder).strip_prefix("python"));
    let values = [("site", site.to_str()), ("version", version)];
    let facts = Facts::here(
        values
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into())))
            .collect(),
        None,
    );
    TABLE
        .signatures
        .iter()
        .find(|row| row.kind == kind)
        .map(|row| facts.fill(&row.fix))
        .unwrap_or_default()
}

impl Pattern {
    /// For text without white space.
    pub(crate) fn squeezed(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let pattern = self.text.replace(' ', "");
            RegexBuilder::new(&pattern)
                .unicode(false)
                .case_insensitive(true)
                .build()
                .expect("a valid pattern")
        })
    }

    /// For text as it was written.
    pub(crate) fn plain(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            RegexBuilder::new(&self.text)
                .unicode(false)
                .build()
                .expect("a valid pattern")
        })
    }

    /// The longest text that every match of [`Self::squeezed`] holds.
    pub(crate) fn trigger(&self) -> Vec<u8> {
        fn longest(hir: &Hir) -> &[u8] {
            match hir.kind() {
                HirKind::Literal(literal) => &literal.0,
                HirKind::Capture(group) => longest(&group.sub),
                HirKind::Concat(parts) => parts
                    .iter()
                    .map(longest)
                    .max_by_key(|text| text.len())
                    .unwrap_or_default(),
                _ => &[],
            }
        }
        let mut parser = regex_syntax::ParserBuilder::new()
            .unicode(false)
            .utf8(false)
            .build();
        longest(
            &parser
                .parse(&self.text.replace(' ', ""))
                .expect("a valid pattern"),
        )
        .to_vec()
    }
}
