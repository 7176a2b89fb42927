//! Builds a comparison from files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Result};

use super::differences::{self, Difference};
use super::groups::{Group, Runs, sort_into_runs};
use super::ratios::{geometric_mean, ratios};
use super::read::{self, PrecisionChoice};
use super::row::ComparisonRow;
use super::{findings, names, notes};
use crate::models::Precision;

/// What the user can choose about a comparison.
#[derive(Default)]
pub struct CompareOptions {
    /// The baseline row's name, or a part of it. The default is the first row that has results.
    pub baseline: Option<String>,
    pub prices: Vec<HourlyPrice>,
    /// The precision to take from records of `bench`, which hold several.
    pub precision: Option<Precision>,
    /// The models to keep. An empty list keeps all of them.
    pub only: Vec<String>,
    /// Whether the charts give every run a bar, in place of one for each group.
    pub shows_each_run: bool,
}

/// What it costs to rent the systems of some rows.
#[derive(Clone, Debug)]
pub struct HourlyPrice {
    /// A row's name, or a part of the names of several.
    pub name: String,
    pub dollars: f64,
}

/// The results of several systems, side by side.
#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    pub rows: Vec<ComparisonRow>,
    /// The rows that are repeated runs on the same GPUs, summed up.
    pub groups: Vec<Group>,
    /// Sentences that say whether torchup's runs are normal beside others on the same GPUs, and
    /// which system gives the most for a dollar.
    pub findings: Vec<String>,
    /// The name of the row that the ratios are to.
    pub baseline: String,
    /// What differs between the environments of the rows that are records of `bench`.
    pub differences: Vec<Difference>,
    /// Sentences that tell the reader how far the rows can be compared.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(super) shows_each_run: bool,
}

impl Comparison {
    /// Reads tables, records of `bench` and reports of `verify`, and compares all their rows.
    pub fn from_files(files: &[PathBuf], options: &CompareOptions) -> Result<Self> {
        let precision = choose_precision(files, options.precision);
        let mut rows = Vec::new();
        for file in files {
            rows.extend(read::read_rows(file, precision)?);
        }
        if rows.iter().all(|row| row.results.is_empty()) {
            let files = some_of(files.iter().map(|file| file.display()), 3, ", ");
            return Err(Error::bad_input(
                ErrorKind::BadTable,
                format!("there are no results in {files}"),
                "check --precision, and that the runs passed",
            ));
        }
        if !options.only.is_empty() {
            keep_only(&mut rows, &options.only)?;
        }
        names::make_unique(&mut rows);

        let baseline_index = match &options.baseline {
            Some(name) => names::find_baseline(&rows, name)?,
            None => default_baseline(&rows),
        };
        add_ratios(&mut rows, baseline_index);
        let mut price_notes = Vec::new();
        for price in &options.prices {
            price_notes.extend(add_price(&mut rows, price)?);
        }
        let sets = sort_into_runs(&rows);
        let mut findings = findings::find(&sets);
        if price_notes.is_empty() {
            findings.extend(findings::best_for_a_dollar(&sets));
        }
        let mut notes = notes::notes_for(&rows, &rows[baseline_index]);
        notes.extend(price_notes);
        notes.extend(findings::why_no_verdict(&sets));
        let groups = sets.iter().filter(|runs| runs.is_group());
        Ok(Self {
            groups: groups.map(Runs::to_group).collect(),
            findings,
            shows_each_run: options.shows_each_run,
            baseline: rows[baseline_index].name.clone(),
            differences: differences::find_differences(&rows),
            notes,
            rows,
        })
    }

    /// Returns the names of the rows that [`Self::differences`] is about, in the same order.
    pub fn record_names(&self) -> Vec<&str> {
        self.rows
            .iter()
            .filter(|row| row.is_record())
            .map(|row| row.name.as_str())
            .collect()
    }
}

/// Unless the user has asked for a precision, records follow the tables that they are compared with.
fn choose_precision(files: &[PathBuf], requested: Option<Precision>) -> PrecisionChoice {
    if let Some(precision) = requested {
        return PrecisionChoice::Required(precision);
    }
    let of_tables = files
        .iter()
        .find_map(|file| read::precision_in_file_name(file));
    PrecisionChoice::Preferred(of_tables.unwrap_or(Precision::Fp16))
}

/// Removes the results of all other models. Fails if no row has one of `models`.
fn keep_only(rows: &mut [ComparisonRow], models: &[String]) -> Result<()> {
    let known: BTreeSet<&String> = rows.iter().flat_map(|row| row.results.keys()).collect();
    if let Some(unknown) = models.iter().find(|model| !known.contains(model)) {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("no row has a result for `{unknown}`"),
            format!("they have {}", some_of(known, 20, ", ")),
        ));
    }
    for row in rows {
        row.results.retain(|model, _| models.contains(model));
        row.not_comparable.retain(|model, _| models.contains(model));
        row.failed_models.retain(|model| models.contains(model));
    }
    Ok(())
}

/// Returns the first row that has results. If nothing can be compared with that one, it returns
/// the first of torchup's rows with which something can.
fn default_baseline(rows: &[ComparisonRow]) -> usize {
    let Some(first) = rows.iter().position(|row| !row.results.is_empty()) else {
        return 0;
    };
    for (index, row) in rows.iter().enumerate() {
        let is_candidate = index == first || (row.is_torchups && !row.results.is_empty());
        // The count includes the row itself.
        if is_candidate && rows.iter().filter(|other| other.has_same_work(row)).count() > 1 {
            return index;
        }
    }
    first
}

fn add_ratios(rows: &mut [ComparisonRow], baseline_index: usize) {
    let baseline_results = rows[baseline_index].comparable_results();
    for index in 0..rows.len() {
        if rows[index].has_same_work(&rows[baseline_index]) {
            let row = &mut rows[index];
            row.ratios = ratios(&row.comparable_results(), &baseline_results);
            row.overall = geometric_mean(&row.ratios);
        }
    }
}

/// Divides the speeds of the rows that `price` names by it. A later price replaces an earlier one.
///
/// Returns a warning if those rows differ in their number of GPUs, and so cannot cost the same.
fn add_price(rows: &mut [ComparisonRow], price: &HourlyPrice) -> Result<Option<String>> {
    let mut gpu_counts = BTreeSet::new();
    for index in names::find_rows(rows, &price.name)? {
        let row = &mut rows[index];
        if row.is_batch_sizes {
            continue;
        }
        let mut per_dollar = BTreeMap::new();
        for (model, speed) in row.comparable_results() {
            per_dollar.insert(model, speed / price.dollars);
        }
        row.dollars_an_hour = Some(price.dollars);
        row.per_dollar = per_dollar;
        gpu_counts.extend(row.hardware.as_ref().map(|hardware| hardware.gpus));
    }
    if gpu_counts.len() < 2 {
        return Ok(None);
    }
    Ok(Some(format!(
        "The price for `{}` is applied to whole machines with {} GPUs alike, which favours the larger ones. \
         Name one size, as in `--price 1xH100=2.49`.",
        price.name,
        some_of(gpu_counts, 8, ", ")
    )))
}
