//! Makes the rows' names unique, and finds rows by name.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Result};

use super::row::ComparisonRow;

/// Tells rows of the same name apart: by their precision, then by their file, then by a number.
pub(super) fn make_unique(rows: &mut [ComparisonRow]) {
    append_label(rows, precision_label);
    append_label(rows, file_label);

    let mut counts: HashMap<String, usize> = HashMap::new();
    for row in rows {
        let count = counts.entry(row.name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            row.name = format!("{} ({count})", row.name);
        }
    }
}

/// Appends a label to the names of those rows that share a name and differ in that label.
fn append_label(rows: &mut [ComparisonRow], label_for: fn(&ComparisonRow) -> String) {
    let mut labels_by_name: HashMap<String, BTreeSet<String>> = HashMap::new();
    for row in rows.iter() {
        let labels = labels_by_name.entry(row.name.clone()).or_default();
        labels.insert(label_for(row));
    }
    for row in rows {
        let label = label_for(row);
        if labels_by_name[&row.name].len() > 1 && !label.is_empty() {
            row.name = format!("{} ({label})", row.name);
        }
    }
}

fn precision_label(row: &ComparisonRow) -> String {
    if row.is_batch_sizes {
        return "batch size".to_owned();
    }
    match row.precision {
        Some(precision) => precision.as_str().to_owned(),
        None => String::new(),
    }
}

fn file_label(row: &ComparisonRow) -> String {
    let stem = Path::new(&row.file).file_stem().unwrap_or_default();
    stem.display().to_string()
}

/// Returns the indexes of the rows that `text` names. It tries a row's exact name, then its GPUs as
/// a group is named, then a part of its name in any case. It fails if none of them finds a row.
pub(super) fn find_rows(rows: &[ComparisonRow], text: &str) -> Result<Vec<usize>> {
    let lowercase_text = text.to_lowercase();
    let mut exact = Vec::new();
    let mut same_gpus = Vec::new();
    let mut partial = Vec::new();
    let mut in_longer_model = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let name = row.name.to_lowercase();
        if row.name == text {
            exact.push(index);
        } else if let Some(hardware) = &row.hardware
            && hardware.describe() == text
        {
            same_gpus.push(index);
        } else if let Some(hardware) = &row.hardware
            && hardware.model_only_ends_with(text)
        {
            // `H200` must not find a GH200 while there is an H200.
            in_longer_model.push(index);
        } else if name.contains(&lowercase_text) {
            partial.push(index);
        }
    }
    for found in [exact, same_gpus, partial, in_longer_model] {
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let names = some_of(rows.iter().map(|row| &row.name), 5, ", ");
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        format!("no row's name holds `{text}`"),
        format!("the rows are {names}"),
    ))
}

/// Returns the index of the one row that `text` names, and fails if it names several.
pub(super) fn find_baseline(rows: &[ComparisonRow], text: &str) -> Result<usize> {
    let found = find_rows(rows, text)?;
    if let [only] = found[..] {
        return Ok(only);
    }
    let count = found.len();
    let names = some_of(found.iter().map(|&index| &rows[index].name), 4, ", ");
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        format!("{count} rows hold `{text}`, and the baseline must be one"),
        format!("choose among {names}"),
    ))
}
