//! Answers "is my GPU a normal one?" for each run of torchup's that has others to be compared with,
//! and "which system gives the most for a dollar?".

use std::collections::BTreeMap;

use torchup_base::text::{count, some_of};

use super::groups::{Runs, are_alike};
use super::ratios::{geometric_mean, ratios};
use super::row::ComparisonRow;
use crate::models::Workload;

/// Hosts, drivers and releases of torch move a sound GPU's overall speed by up to this share.
const NORMAL_WITHIN: f64 = 0.1;
/// They move no single model's speed below this share, however well the others do.
const LOWEST_NORMAL_MODEL: f64 = 0.75;
/// This model's speed depends on the processor, so it says little about the GPU.
const PROCESSOR_BOUND_MODEL: &str = "tacotron2";
const MAX_NAMED: usize = 3;

pub(super) fn find(sets: &[Runs]) -> Vec<String> {
    let mut findings = Vec::new();
    for own in sets.iter().filter(|runs| can_have_verdict(runs)) {
        let published = published_like(own, sets);
        for row in own.rows.iter().filter(|row| !row.failed_models.is_empty()) {
            let failed = some_of(&row.failed_models, MAX_NAMED, ", ");
            findings.push(format!("{} failed to train {failed}.", row.name));
        }
        if let Some(published) = published {
            findings.extend(compare_with_published(own, published));
        }
        if own.is_group() {
            // A group's median would hide the one machine that is slow.
            let reference = format!("these {} runs on {}", own.rows.len(), own.describe_gpus());
            for row in &own.rows {
                if let Some(standing) = Standing::new(&row.comparable_results(), own)
                    && standing.is_slow()
                {
                    findings.push(standing.describe(&row.name, &reference));
                }
            }
        }
    }
    findings
}

fn can_have_verdict(runs: &Runs) -> bool {
    let first = runs.rows[0];
    first.is_torchups && !first.is_tiny() && !runs.is_repetition
}

fn published_like<'a>(own: &Runs, sets: &'a [Runs<'a>]) -> Option<&'a Runs<'a>> {
    sets.iter()
        .find(|other| !other.rows[0].is_torchups && are_alike(other.rows[0], own.rows[0]))
}

fn compare_with_published(own: &Runs, published: &Runs) -> Vec<String> {
    let runs = count(published.rows.len(), "published run");
    let mut reference = format!("{runs} on {}", published.describe_gpus());
    if let Some(precision) = published.precision_to_name() {
        reference += &format!(" in {precision}");
    }
    let mut results_by_name = Vec::new();
    if own.is_group() {
        results_by_name.push((own.name(), own.medians()));
    } else {
        // A run in which a model has failed is not normal, whatever the other models' speeds.
        for row in own.rows.iter().filter(|row| row.failed_models.is_empty()) {
            results_by_name.push((row.name.clone(), row.comparable_results()));
        }
    }
    let mut findings = Vec::new();
    for (name, results) in results_by_name {
        if let Some(standing) = Standing::new(&results, published) {
            findings.push(standing.describe(&name, &reference));
        }
    }
    findings
}

/// Explains it if a run of the suite cannot be held against the published rows that are there.
pub(super) fn why_no_verdict(sets: &[Runs]) -> Option<String> {
    if sets.iter().all(|runs| runs.rows[0].is_torchups) {
        return None;
    }
    let unmatched = sets.iter().find(|own| {
        can_have_verdict(own)
            && own.rows[0].workload == Workload::Lambda
            && published_like(own, sets).is_none()
    })?;
    Some(format!(
        "Nothing shows whether {} is normal: no published row is for {} in the same precision. \
         A table's precision is read from its file name.",
        unmatched.rows[0].name,
        unmatched.describe_gpus()
    ))
}

/// How one system's speeds stand beside the medians of others.
struct Standing {
    ratios: BTreeMap<String, f64>,
    overall: f64,
    /// The number of models that the others have, of those that count.
    possible_models: usize,
}

impl Standing {
    /// Returns `None` if they share no model that counts.
    fn new(results: &BTreeMap<String, f64>, others: &Runs) -> Option<Self> {
        let mut medians = others.medians();
        medians.remove(PROCESSOR_BOUND_MODEL);
        let ratios = ratios(results, &medians);
        Some(Self {
            overall: geometric_mean(&ratios)?,
            possible_models: medians.len(),
            ratios,
        })
    }

    fn is_slow(&self) -> bool {
        self.overall < 1.0 - NORMAL_WITHIN
            || self
                .ratios
                .values()
                .any(|ratio| *ratio < LOWEST_NORMAL_MODEL)
    }

    fn describe(&self, name: &str, reference: &str) -> String {
        let verdict = if self.is_slow() {
            "slower than normal"
        } else if self.overall > 1.0 + NORMAL_WITHIN {
            "faster than normal"
        } else {
            "normal"
        };
        let percent = 100.0 * self.overall;
        let mut text = format!("{name} is {verdict}: {percent:.0}% of the median of {reference}");
        let models = self.ratios.len();
        if models < self.possible_models {
            text += &format!(", going by only {}", count(models, "model"));
        }
        if let Some((model, lowest)) = self.ratios.iter().min_by(|a, b| a.1.total_cmp(b.1))
            && models > 1
            && *lowest < 1.0 - NORMAL_WITHIN
        {
            text += &format!(", and lowest on {model}, at {:.0}%", 100.0 * lowest);
        }
        text + "."
    }
}

/// Names the GPUs with the highest overall figure for a dollar, if at least two kinds have a price.
pub(super) fn best_for_a_dollar(sets: &[Runs]) -> Option<String> {
    let mut values = Vec::new();
    for runs in sets {
        if let Some(spread) = runs.spread_of(ComparisonRow::overall_for_a_dollar) {
            values.push((runs.describe_gpus(), spread.median));
        }
    }
    values.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (best, best_value) = values.first()?;
    let (next, next_value) = values.iter().find(|(gpus, _)| gpus != best)?;
    Some(format!(
        "{best} gives the most for a dollar: {:.2} times as much as the next, {next}.",
        best_value / next_value
    ))
}
