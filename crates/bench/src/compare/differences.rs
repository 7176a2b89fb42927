//! Finds what differs between the environments of records of `bench`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::row::ComparisonRow;

/// A row's environment has each model's batch size, under this prefix and the model's name.
pub(super) const BATCH_SIZE_PREFIX: &str = "batch_size.";

/// A fact that is not the same in all records of `bench`.
#[derive(Serialize, JsonSchema)]
pub struct Difference {
    /// The fact's name, such as `driver` or `packages.torch`.
    pub key: String,
    /// The value in each record, in the order of the rows. It is null if that record has none.
    pub values: Vec<Option<String>>,
}

pub(super) fn find_differences(rows: &[ComparisonRow]) -> Vec<Difference> {
    let records: Vec<&ComparisonRow> = rows.iter().filter(|row| row.is_record()).collect();
    let keys: BTreeSet<&String> = records
        .iter()
        .flat_map(|record| record.environment.keys())
        .collect();

    let mut differences = Vec::new();
    for key in keys {
        let values: Vec<Option<String>> = records
            .iter()
            .map(|record| record.environment.get(key).cloned())
            .collect();
        if values.iter().all(|value| *value == values[0]) {
            continue;
        }
        // A model that only some of the records ran is not a difference between environments.
        if key.starts_with(BATCH_SIZE_PREFIX) && values.contains(&None) {
            continue;
        }
        differences.push(Difference {
            key: key.clone(),
            values,
        });
    }
    differences
}
