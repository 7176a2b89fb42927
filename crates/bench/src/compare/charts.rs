//! Lays a comparison out as one bar chart for each model, and as a web page of those.

use std::collections::BTreeMap;

use serde::Serialize;
use torchup_base::{Error, ErrorKind, Result};

use super::comparison::Comparison;
use super::differences::Difference;
use super::row::ComparisonRow;
use crate::models::{all_models, find_model};

const PAGE_TEMPLATE: &str = include_str!("page.html.jinja");

/// One model's results, the highest first.
#[derive(Serialize)]
pub struct Chart<'a> {
    pub model: &'a str,
    pub unit: &'a str,
    pub bars: Vec<Bar<'a>>,
}

/// One row's result in a chart. Its figures are formatted for display.
#[derive(Serialize)]
pub struct Bar<'a> {
    pub name: &'a str,
    pub value: String,
    /// The bar's length, as a share of the chart's longest.
    pub share: f64,
    pub ratio: Option<String>,
    pub per_dollar: Option<String>,
    pub is_baseline: bool,
    pub is_torchups: bool,
}

/// Identifies a chart. Charts sort by these fields in this order, so speeds come before batch
/// sizes, and torchup's models before the others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChartKey<'a> {
    is_batch_sizes: bool,
    /// The model's place in `configs/models.toml`, or `usize::MAX` if it is not there.
    model_position: usize,
    model: &'a str,
}

struct ChartEntry<'a> {
    row: &'a ComparisonRow,
    value: f64,
}

/// The variables of the page's template.
#[derive(Serialize)]
struct PageValues<'a> {
    charts: Vec<Chart<'a>>,
    row_count: usize,
    baseline: &'a str,
    notes: &'a [String],
    differences: &'a [Difference],
    record_names: Vec<&'a str>,
    has_prices: bool,
}

impl Comparison {
    pub fn charts(&self) -> Vec<Chart<'_>> {
        let mut entries_by_chart: BTreeMap<ChartKey, Vec<ChartEntry>> = BTreeMap::new();
        for row in &self.rows {
            for (model, &value) in &row.results {
                let position = all_models().iter().position(|known| &known.name == model);
                let key = ChartKey {
                    is_batch_sizes: row.is_batch_sizes,
                    model_position: position.unwrap_or(usize::MAX),
                    model,
                };
                let entries = entries_by_chart.entry(key).or_default();
                entries.push(ChartEntry { row, value });
            }
        }
        entries_by_chart
            .into_iter()
            .map(|(key, entries)| self.build_chart(&key, entries))
            .collect()
    }

    fn build_chart<'a>(&self, key: &ChartKey<'a>, mut entries: Vec<ChartEntry<'a>>) -> Chart<'a> {
        entries.sort_by(|a, b| b.value.total_cmp(&a.value));
        let model = key.model;
        let mut bars = Vec::new();
        for &ChartEntry { row, value } in &entries {
            bars.push(Bar {
                name: &row.name,
                value: format_figure(value),
                share: value / entries[0].value,
                ratio: row.ratios.get(model).map(|ratio| format!("{ratio:.2}x")),
                per_dollar: row.per_dollar.get(model).copied().map(format_figure),
                is_baseline: row.name == self.baseline,
                is_torchups: row.is_torchups,
            });
        }
        let unit = if key.is_batch_sizes {
            "batch size"
        } else {
            speed_unit(model)
        };
        Chart { model, unit, bars }
    }

    /// Renders the charts as one page, which loads nothing else and has no script.
    pub fn to_html(&self) -> Result<String> {
        let values = PageValues {
            charts: self.charts(),
            row_count: self.rows.len(),
            baseline: &self.baseline,
            notes: &self.notes,
            differences: &self.differences,
            record_names: self.record_names(),
            has_prices: self.rows.iter().any(|row| !row.per_dollar.is_empty()),
        };
        // minijinja escapes the values because the template's name ends in `.html`.
        minijinja::Environment::new()
            .render_named_str("page.html", PAGE_TEMPLATE, values)
            .map_err(|cause| {
                Error::new(
                    ErrorKind::Io,
                    format!("could not write the page: {cause}"),
                    "report this",
                )
            })
    }

    /// Says whether a text is a page that [`Self::to_html`] has made, edited since or not.
    pub fn recognise_html(text: &str) -> bool {
        text.contains("Orange bars were measured by torchup.")
    }
}

/// Returns the unit of one of torchup's models, one of Lambda's, or a check of `verify`.
fn speed_unit(name: &str) -> &'static str {
    if let Some(model) = find_model(name) {
        return &model.unit;
    }
    match name {
        "ssd" => "images/s",
        "gnmt" | "transformerxlbase" | "transformerxllarge" => "tokens/s",
        "ncf" => "samples/s",
        "tacotron2" | "waveglow" => "items/s",
        "matmul" => "TFLOPS",
        "bandwidth" | "distributed" => "GB/s",
        _ => "per second",
    }
}

/// Formats a result for display, as in `1.23`, `12.3` or `12,345`.
pub fn format_figure(value: f64) -> String {
    if value < 10.0 {
        return format!("{value:.2}");
    }
    if value < 100.0 {
        return format!("{value:.1}");
    }
    let digits = format!("{value:.0}");
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        let remaining = digits.len() - index;
        if index > 0 && remaining.is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_decimals_or_commas_to_suit_its_size() {
        assert_eq!(format_figure(1.234), "1.23");
        assert_eq!(format_figure(12.34), "12.3");
        assert_eq!(format_figure(123.4), "123");
        assert_eq!(format_figure(1_234_567.0), "1,234,567");
    }
}
