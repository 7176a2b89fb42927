//! One system's results in a comparison.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::hardware::Hardware;
use crate::models::{Precision, Workload};

/// One system's results, from a table, a record of `bench` or a report of `verify`.
#[derive(Default, Serialize, JsonSchema)]
pub struct ComparisonRow {
    pub name: String,
    /// Ratios are drawn only between rows of the same workload.
    pub workload: Workload,
    /// The result for each model or check. Failed runs are left out.
    pub results: BTreeMap<String, f64>,
    pub precision: Option<Precision>,
    /// Whether the results are batch sizes, and not speeds.
    pub is_batch_sizes: bool,
    /// Whether torchup measured the results, and not Lambda's benchmark.
    pub is_torchups: bool,
    /// The numbers in a table that describe the system, such as `watt` and `price`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub facts: BTreeMap<String, f64>,
    /// The file that the row was read from.
    pub file: String,
    /// Each result divided by the baseline's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ratios: BTreeMap<String, f64>,
    /// The geometric mean of the ratios.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overall: Option<f64>,
    /// The results that get no ratio, each with the reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub not_comparable: BTreeMap<String, &'static str>,
    /// Each result divided by the system's price in dollars an hour.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub per_dollar: BTreeMap<String, f64>,
    /// The facts of a record of `bench`, under keys such as `packages.torch`. Other rows have none.
    #[serde(skip)]
    pub(super) environment: BTreeMap<String, String>,
    /// The name as it stands in the file, which other rows may have too.
    #[serde(skip)]
    pub(super) name_in_file: String,
    #[serde(skip)]
    pub(super) hardware: Option<Hardware>,
    /// The models whose training has failed. Only a record of `bench` knows them.
    #[serde(skip)]
    pub(super) failed_models: Vec<String>,
    #[serde(skip)]
    pub(super) dollars_an_hour: Option<f64>,
}

impl ComparisonRow {
    /// Says whether small stand-ins were trained. A row of a table has only its name to show this.
    pub(super) fn is_tiny(&self) -> bool {
        self.is_torchups && self.name_in_file.contains("_tiny_v2")
    }

    pub(super) fn is_compiled(&self) -> bool {
        self.is_torchups && self.name_in_file.contains("_compiled_")
    }

    /// Says whether two rows have measured the same work, so that a ratio of them means something.
    pub(super) fn has_same_work(&self, other: &Self) -> bool {
        self.workload == other.workload
            && self.is_batch_sizes == other.is_batch_sizes
            && self.is_tiny() == other.is_tiny()
    }

    /// Returns one model's result, if it may be compared with those of other rows.
    pub(super) fn comparable_result(&self, model: &str) -> Option<f64> {
        if self.not_comparable.contains_key(model) {
            return None;
        }
        self.results.get(model).copied()
    }

    /// Returns the results that may be compared with those of other rows.
    pub(super) fn comparable_results(&self) -> BTreeMap<String, f64> {
        let mut results = self.results.clone();
        results.retain(|model, _| !self.not_comparable.contains_key(model));
        results
    }

    pub(super) fn overall_for_a_dollar(&self) -> Option<f64> {
        Some(self.overall? / self.dollars_an_hour?)
    }

    /// Says whether the row is from a record of `bench`.
    pub(super) fn is_record(&self) -> bool {
        !self.environment.is_empty()
    }
}
