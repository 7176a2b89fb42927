//! Sums up repeated runs on the same GPUs as a median and a range.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::row::ComparisonRow;
use crate::models::Workload;

const MIN_PUBLISHED_RUNS: usize = 2;
/// Two of torchup's runs are most often a before and an after, which their reader wants to see apart.
const MIN_OWN_RUNS: usize = 3;

/// Repeated runs of the same work on the same GPUs.
#[derive(Serialize, JsonSchema)]
pub struct Group {
    pub name: String,
    pub workload: Workload,
    /// The names of its rows.
    pub rows: Vec<String>,
    /// The spread of each model's comparable results.
    pub results: BTreeMap<String, Spread>,
    /// The spread of the rows' `overall` figures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overall: Option<Spread>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Spread {
    fn from_values(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            median: f64::midpoint(values[last / 2], values[values.len() / 2]),
            low: values[0],
            high: values[last],
        })
    }
}

/// The runs of the same work on the same GPUs, of which there is at least one.
pub(super) struct Runs<'a> {
    pub(super) rows: Vec<&'a ComparisonRow>,
    /// Whether this is a table's row for a run whose record is in the comparison too.
    pub(super) is_repetition: bool,
    /// Whether the comparison has several precisions, so that the name must tell them apart.
    names_precision: bool,
}

impl<'a> Runs<'a> {
    fn single(row: &'a ComparisonRow) -> Self {
        Self {
            rows: vec![row],
            is_repetition: false,
            names_precision: false,
        }
    }

    pub(super) fn is_group(&self) -> bool {
        if self.rows[0].is_torchups {
            self.rows.len() >= MIN_OWN_RUNS
        } else {
            self.rows.len() >= MIN_PUBLISHED_RUNS
        }
    }

    /// Returns a text such as "1x H100 80GB SXM".
    pub(super) fn describe_gpus(&self) -> String {
        match &self.rows[0].hardware {
            Some(hardware) => hardware.describe(),
            None => self.rows[0].name.clone(),
        }
    }

    /// Returns the runs' precision, if the comparison has others too.
    pub(super) fn precision_to_name(&self) -> Option<&'static str> {
        if !self.names_precision {
            return None;
        }
        Some(self.rows[0].precision?.as_str())
    }

    /// Returns one of these runs by itself.
    pub(super) fn only(&self, row: &'a ComparisonRow) -> Self {
        Self {
            names_precision: self.names_precision,
            ..Self::single(row)
        }
    }

    pub(super) fn name(&self) -> String {
        let first = self.rows[0];
        let mut name = self.describe_gpus();
        if first.is_torchups {
            name = format!("torchup {name}");
        }
        if first.is_compiled() {
            name += ", compiled";
        }
        if let Some(precision) = self.precision_to_name() {
            name += &format!(", {precision}");
        }
        format!("{name} ({} runs)", self.rows.len())
    }

    /// Returns the spread of one figure over the rows that have it.
    pub(super) fn spread_of(
        &self,
        figure: impl Fn(&ComparisonRow) -> Option<f64>,
    ) -> Option<Spread> {
        Spread::from_values(self.rows.iter().filter_map(|row| figure(row)).collect())
    }

    /// Returns the spread of each model's comparable results.
    fn spreads(&self) -> BTreeMap<String, Spread> {
        let mut values: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for row in &self.rows {
            for (model, value) in row.comparable_results() {
                values.entry(model).or_default().push(value);
            }
        }
        let mut spreads = BTreeMap::new();
        for (model, values) in values {
            if let Some(spread) = Spread::from_values(values) {
                spreads.insert(model, spread);
            }
        }
        spreads
    }

    pub(super) fn medians(&self) -> BTreeMap<String, f64> {
        let mut medians = BTreeMap::new();
        for (model, spread) in self.spreads() {
            medians.insert(model, spread.median);
        }
        medians
    }

    pub(super) fn to_group(&self) -> Group {
        Group {
            name: self.name(),
            workload: self.rows[0].workload,
            rows: self.rows.iter().map(|row| row.name.clone()).collect(),
            results: self.spreads(),
            overall: self.spread_of(|row| row.overall),
        }
    }
}

/// Sorts the rows into sets of like runs. torchup's runs are never in a set with published ones,
/// since the two are to be compared.
pub(super) fn sort_into_runs(rows: &[ComparisonRow]) -> Vec<Runs<'_>> {
    let records: Vec<&ComparisonRow> = rows.iter().filter(|row| row.is_record()).collect();
    let mut sets: Vec<Runs> = Vec::new();
    // Only these sets can take another row, and a table of other names can have very many rows.
    let mut open_sets: Vec<usize> = Vec::new();
    for row in rows {
        let is_repetition = repeats_a_record(row, &records);
        if row.hardware.is_none() || is_repetition {
            sets.push(Runs {
                is_repetition,
                ..Runs::single(row)
            });
            continue;
        }
        let like = open_sets.iter().find(|index| {
            let first = sets[**index].rows[0];
            first.is_torchups == row.is_torchups && are_alike(first, row)
        });
        match like {
            Some(index) => sets[*index].rows.push(row),
            None => {
                open_sets.push(sets.len());
                sets.push(Runs::single(row));
            }
        }
    }
    let has_several_precisions = rows.iter().any(|row| row.precision != rows[0].precision);
    for set in &mut sets {
        set.names_precision = has_several_precisions;
    }
    sets
}

/// Says whether two rows should have the same speeds.
pub(super) fn are_alike(a: &ComparisonRow, b: &ComparisonRow) -> bool {
    let (Some(a_hardware), Some(b_hardware)) = (&a.hardware, &b.hardware) else {
        return false;
    };
    a_hardware.is_like(b_hardware)
        && a.has_same_work(b)
        && a.precision == b.precision
        && a.is_compiled() == b.is_compiled()
}

/// `bench` writes a run both to a record and to a table, and it must not count twice.
fn repeats_a_record(row: &ComparisonRow, records: &[&ComparisonRow]) -> bool {
    !row.is_record()
        && records.iter().any(|record| {
            record.name_in_file == row.name_in_file && record.precision == row.precision
        })
}
