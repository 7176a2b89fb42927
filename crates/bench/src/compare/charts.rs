//! A comparison as one chart for each model, and as a page of them.

use std::collections::BTreeMap;

use minijinja::{Environment, context};
use serde::Serialize;

use super::{Comparison, Row};
use crate::models;

/// Of Lambda's other models, and of the checks.
const UNITS: [(&str, &str); 10] = [
    ("ssd", "images/s"),
    ("gnmt", "tokens/s"),
    ("transformerxlbase", "tokens/s"),
    ("transformerxllarge", "tokens/s"),
    ("ncf", "samples/s"),
    ("tacotron2", "items/s"),
    ("waveglow", "items/s"),
    ("matmul", "TFLOPS"),
    ("bandwidth", "GB/s"),
    ("distributed", "GB/s"),
];

/// One model's results, the highest first.
#[derive(Serialize)]
pub struct Chart<'a> {
    pub model: &'a str,
    pub unit: &'a str,
    pub bars: Vec<Bar<'a>>,
}

#[derive(Serialize)]
pub struct Bar<'a> {
    pub name: &'a str,
    pub value: String,
    /// Of the chart's highest.
    pub share: f64,
    pub ratio: Option<String>,
    pub per_dollar: Option<String>,
    pub is_baseline: bool,
    pub is_torchups: bool,
}

impl Comparison {
    pub fn charts(&self) -> Vec<Chart<'_>> {
        let mut charts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in &self.rows {
            for (model, &value) in &row.results {
                let place = models()
                    .iter()
                    .position(|ours| &ours.name == model)
                    .unwrap_or(usize::MAX);
                charts
                    .entry((row.is_batch_sizes, place, model.as_str()))
                    .or_default()
                    .push((value, row));
            }
        }
        charts
            .into_iter()
            .map(|((is_batch_sizes, _, model), values)| self.chart(model, is_batch_sizes, values))
            .collect()
    }

    fn chart<'a>(
        &self,
        model: &'a str,
        is_batch_sizes: bool,
        mut values: Vec<(f64, &'a Row)>,
    ) -> Chart<'a> {
        values.sort_by(|a, b| b.0.total_cmp(&a.0));
        let units = models()
            .iter()
            .map(|ours| (ours.name.as_str(), ours.unit.as_str()))
            .chain(UNITS);
        let unit = if is_batch_sizes {
            "batch size"
        } else {
            units
                .filter(|&(name, _)| name == model)
                .map(|(_, unit)| unit)
                .next()
                .unwrap_or("per second")
        };
        let bar = |&(value, row): &(f64, &'a Row)| Bar {
            name: &row.name,
            value: figure(value),
            share: value / values[0].0,
            ratio: row.ratios.get(model).map(|ratio| format!("{ratio:.2}x")),
            per_dollar: row.per_dollar.get(model).copied().map(figure),
            is_baseline: row.name == self.baseline,
            is_torchups: row.is_torchups,
        };
        Chart {
            model,
            unit,
            bars: values.iter().map(bar).collect(),
        }
    }

    /// One page, which loads nothing and has no script.
    pub fn to_html(&self) -> String {
        let values = context! {
            charts => self.charts(), baseline => self.baseline, notes => self.notes, differences => self.differences, records => self.records(),
            has_prices => self.rows.iter().any(|row| !row.per_dollar.is_empty()), rows => self.rows.len(),
        };
        // The name turns on the escaping.
        Environment::new()
            .render_named_str("page.html", include_str!("page.html.jinja"), values)
            .unwrap_or_default()
    }
}

/// With commas between the thousands.
pub fn figure(value: f64) -> String {
    if value < 100.0 {
        return format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
    }
    let digits = format!("{value:.0}");
    digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect::<Vec<_>>()
        .join(",")
}
