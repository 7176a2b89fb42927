//! From the signatures in a log to its causes, the root first.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use torchup_base::Layer;

use crate::facts::Facts;
use crate::log::{Hit, Lines, Search};
use crate::signatures::Role;
use crate::{Diagnosis, Finding};

/// Takes a log in pieces of any size.
pub struct Explainer {
    lines: Lines,
    search: Search,
    is_of_a_step: bool,
    environment: Option<PathBuf>,
}

/// The root cause in the output of one of torchup's own steps or checks, which ran in `environment`.
pub fn of_step(output: &str, environment: Option<&Path>) -> Option<Finding> {
    let mut explainer = Explainer {
        search: Search::new(true),
        is_of_a_step: true,
        ..Explainer::new(environment)
    };
    explainer.feed(output.as_bytes());
    explainer
        .finish()
        .findings
        .into_iter()
        .find(|finding| !finding.harmless)
}

impl Explainer {
    /// `environment` is the venv that the log comes from. Without it, the log's own paths tell.
    pub fn new(environment: Option<&Path>) -> Self {
        let environment = environment.map(Into::into);
        Self {
            lines: Lines::default(),
            search: Search::new(false),
            is_of_a_step: false,
            environment,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.lines
            .split(bytes, |line, number| self.search.push(line, number));
    }

    /// Reads UTF-16 too.
    pub fn read(&mut self, log: impl Read) -> io::Result<()> {
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(log);
        io::copy(&mut io::BufReader::with_capacity(64 << 10, text), self).map(drop)
    }

    pub fn finish(mut self) -> Diagnosis {
        self.lines
            .flush(&mut |line, number| self.search.push(line, number));
        self.search.finish();
        let Search {
            hits,
            has_own_bug,
            has_crash,
            last_success,
            ..
        } = &self.search;
        let is_aside = |hit: &&Hit| match hit.role {
            Role::Error => false,
            Role::Warning => *has_own_bug || hit.line < *last_success,
            Role::Consequence => *has_own_bug,
            Role::Harmless => *has_own_bug || (*has_crash && hits.len() == 1),
        };
        let (asides, causes): (Vec<_>, Vec<_>) = hits.values().partition(is_aside);
        let asides = asides
            .into_iter()
            .filter(|hit| hit.role != Role::Consequence)
            .collect();
        Diagnosis {
            findings: self.describe(causes),
            warnings: self.describe(asides),
        }
    }

    fn describe(&self, all: Vec<&Hit>) -> Vec<Finding> {
        let explains =
            |cause: &Hit, symptom: &Hit| cause.signature.explains.contains(&symptom.signature.kind);
        // A cause is as serious as its worst symptom. The driver's warnings come before the errors that they lead to.
        let rank = |hit: &Hit| {
            let symptoms = all
                .iter()
                .filter(|other| explains(hit, other))
                .map(|other| other.role);
            let is_below_all = hit.role == Role::Warning && hit.signature.layer == Layer::Driver;
            (
                symptoms.fold(if is_below_all { Role::Error } else { hit.role }, Role::min),
                hit.line,
            )
        };
        let mut roots: Vec<_> = all
            .iter()
            .filter(|hit| !all.iter().any(|other| explains(other, hit)))
            .collect();
        roots.sort_by_key(|hit| rank(hit));
        let mut findings: Vec<Finding> = Vec::new();
        for hit in roots {
            if findings
                .iter()
                .all(|finding| finding.kind != hit.signature.kind)
            {
                let of_its_kind = all
                    .iter()
                    .filter(|other| other.signature.kind == hit.signature.kind);
                findings.push(
                    self.finding(
                        hit,
                        of_its_kind
                            .chain([hit])
                            .flat_map(|one| one.values.clone())
                            .collect(),
                    ),
                );
            }
        }
        findings
    }

    fn finding(&self, hit: &Hit, values: BTreeMap<String, String>) -> Finding {
        let (signature, facts) = (
            hit.signature,
            Facts::here(values, self.environment.as_deref()),
        );
        let fix = signature
            .step_fix
            .as_ref()
            .filter(|_| self.is_of_a_step)
            .unwrap_or(&signature.fix);
        Finding {
            quote: Some(hit.quote.clone()),
            line: Some(hit.line),
            harmless: hit.role == Role::Harmless,
            ..Finding::new(
                &signature.kind,
                signature.layer,
                facts.fill(&signature.cause),
                facts.fill(fix),
            )
        }
    }
}

impl Write for Explainer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
