//! Tells the reader how far the rows of a comparison can be compared.

use std::collections::BTreeSet;

use torchup_base::text::some_of;

use super::row::ComparisonRow;
use crate::models::Precision;

const MIXED_BENCHMARKS_NOTE: &str = "Rows with `torchup` in their name train transformers' models \
    on synthetic data. The others train Lambda's implementations on data sets. They are not the \
    same benchmark, so compare them loosely.";

const TINY_MODELS_NOTE: &str = "Rows with `tiny` in their name ran small stand-ins for the \
    models, and compare only with each other.";

pub(super) fn notes_for(rows: &[ComparisonRow]) -> Vec<String> {
    let mut notes = Vec::new();
    let has_lambdas_rows = rows.iter().any(|row| !row.is_torchups);
    if has_lambdas_rows && rows.iter().any(is_from_torchup_bench) {
        notes.push(MIXED_BENCHMARKS_NOTE.to_owned());
    }
    if rows.iter().any(is_tiny) {
        notes.push(TINY_MODELS_NOTE.to_owned());
    }
    if let Some(note) = precision_note(rows) {
        notes.push(note);
    }
    notes
}

/// torchup's other rows are reports of `verify`, which have no precision and train no models.
fn is_from_torchup_bench(row: &ComparisonRow) -> bool {
    row.is_torchups && (row.precision.is_some() || row.name.ends_with("_v2"))
}

/// A row of a table has only its name to show this.
fn is_tiny(row: &ComparisonRow) -> bool {
    row.is_torchups && row.name.contains("_tiny_v2")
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
