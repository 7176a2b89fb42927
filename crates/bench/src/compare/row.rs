//! One system's results in a comparison.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::models::Precision;

/// One system's results, from a table, a record of `bench` or a report of `verify`.
#[derive(Default, Serialize, JsonSchema)]
pub struct ComparisonRow {
    pub name: String,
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
    /// Each result divided by the system's price in dollars an hour.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub per_dollar: BTreeMap<String, f64>,
    /// The facts of a record of `bench`, under keys such as `packages.torch`. Other rows have none.
    #[serde(skip)]
    pub(super) environment: BTreeMap<String, String>,
}

impl ComparisonRow {
    /// Says whether the row is from a record of `bench`.
    pub(super) fn is_record(&self) -> bool {
        !self.environment.is_empty()
    }
}
