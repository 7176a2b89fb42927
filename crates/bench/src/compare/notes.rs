//! Tells the reader how far the rows of a comparison can be compared.

use std::collections::BTreeSet;

use torchup_base::text::{shell_word, some_of};

use super::row::ComparisonRow;
use crate::models::{Precision, Workload};

const MIXED_WORKLOADS_NOTE: &str = "Plain `torchup bench` and Lambda's benchmark train their \
    models differently, so no ratio is drawn between them.";
const SUITE_ADVICE: &str =
    "`torchup bench --suite lambda` gives a row that compares with Lambda's.";

const TINY_MODELS_NOTE: &str = "Rows with `tiny` in their name ran small stand-ins for the \
    models, and compare only with each other.";

pub(super) fn notes_for(rows: &[ComparisonRow], baseline: &ComparisonRow) -> Vec<String> {
    let mut notes = Vec::new();
    let has_lambdas_workload = rows.iter().any(|row| row.workload == Workload::Lambda);
    if has_lambdas_workload && rows.iter().any(is_from_plain_bench) {
        let suite_row = rows
            .iter()
            .find(|row| row.is_torchups && row.workload == Workload::Lambda);
        notes.push(match suite_row {
            None => format!("{MIXED_WORKLOADS_NOTE} {SUITE_ADVICE}"),
            Some(_) if baseline.workload == Workload::Lambda => MIXED_WORKLOADS_NOTE.to_owned(),
            Some(row) => format!(
                "{MIXED_WORKLOADS_NOTE} `--baseline {}` gives the ratios of Lambda's rows.",
                shell_word(&row.name)
            ),
        });
    }
    let reasons: BTreeSet<&str> = rows
        .iter()
        .flat_map(|row| row.not_comparable.values().copied())
        .collect();
    if !reasons.is_empty() {
        let reasons = some_of(reasons, 2, ", or ");
        notes.push(format!(
            "A result marked * is not comparable, and has no ratio: {reasons}."
        ));
    }
    if rows.iter().any(ComparisonRow::is_tiny) {
        notes.push(TINY_MODELS_NOTE.to_owned());
    }
    if let Some(note) = precision_note(rows) {
        notes.push(note);
    }
    notes
}

/// torchup's other rows are reports of `verify`, which have no precision and train no models.
fn is_from_plain_bench(row: &ComparisonRow) -> bool {
    row.workload == Workload::Torchup
        && (row.precision.is_some() || row.name_in_file.ends_with("_v2"))
}

fn precision_note(rows: &[ComparisonRow]) -> Option<String> {
    let precisions: BTreeSet<&str> = rows
        .iter()
        .filter_map(|row| row.precision)
        .map(Precision::as_str)
        .collect();
    let list = some_of(&precisions, Precision::ALL.len(), ", ");
    match precisions.len() {
        0 => None,
        1 => Some(format!("The precision is {list}.")),
        _ => Some(format!("These rows differ in precision: {list}.")),
    }
}
