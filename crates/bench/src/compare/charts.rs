//! Lays a comparison out as bar charts: the overall figure, and one for each model.

use std::collections::BTreeSet;

use serde::Serialize;

use super::comparison::Comparison;
use super::groups::{Runs, Spread, sort_into_runs};
use super::row::ComparisonRow;
use crate::models::{Workload, find_in_any_workload};

/// The charts of one workload.
#[derive(Serialize)]
pub struct Section {
    /// This is `None` where the comparison has only one workload.
    pub title: Option<&'static str>,
    pub charts: Vec<Chart>,
}

/// The results for one model, or the overall figures, the highest first.
#[derive(Serialize)]
pub struct Chart {
    pub title: String,
    pub unit: &'static str,
    /// In such a chart, a bar has its number of models in place of a ratio, if it lacks some.
    pub is_overall: bool,
    pub bars: Vec<Bar>,
}

/// The result of one row, or the median of a group. Its figures are formatted for display.
#[derive(Serialize)]
pub struct Bar {
    pub name: String,
    /// A `*` at its end marks a result that is not comparable.
    pub value: String,
    /// The bar's length, as a share of the chart's longest.
    pub share: f64,
    pub range: Option<Range>,
    pub ratio: Option<String>,
    pub per_dollar: Option<String>,
    /// Only the chart of the overall figure for a dollar has this.
    pub dollars_an_hour: Option<String>,
    /// A text such as "1x H100 80GB SXM", for where the name is too long.
    pub gpus: Option<String>,
    pub is_baseline: bool,
    pub is_torchups: bool,
    pub is_comparable: bool,
    #[serde(skip)]
    spread: Spread,
}

/// The lowest and the highest result of a group.
#[derive(Serialize)]
pub struct Range {
    /// Both as figures, as in "2,683 to 2,800".
    pub figures: String,
    /// Both as their distance from the median, as in "-4..+0%".
    pub percent: String,
    /// Both as shares of the chart's longest bar.
    pub shares: [f64; 2],
}

impl Comparison {
    /// Returns the charts of each workload, the baseline's first.
    pub fn sections(&self) -> Vec<Section> {
        let entries = self.entries();
        let mut workloads: Vec<Workload> = Vec::new();
        let baseline = self.rows.iter().filter(|row| row.name == self.baseline);
        for row in baseline.chain(&self.rows) {
            if !row.results.is_empty() && !workloads.contains(&row.workload) {
                workloads.push(row.workload);
            }
        }
        let mut sections = Vec::new();
        for &workload in &workloads {
            let title = match workload {
                _ if workloads.len() == 1 => None,
                Workload::Lambda => Some("Lambda's workload"),
                Workload::Torchup => Some("torchup's own workload"),
            };
            let mut charts = Vec::new();
            for is_batch_sizes in [false, true] {
                let mut chosen: Vec<&Runs> = entries.iter().collect();
                chosen.retain(|runs| {
                    runs.rows[0].workload == workload
                        && runs.rows[0].is_batch_sizes == is_batch_sizes
                });
                if !is_batch_sizes {
                    charts.extend(self.overall_charts(&chosen));
                }
                for model in list_models(&chosen, workload) {
                    charts.push(self.model_chart(model, &chosen));
                }
            }
            sections.push(Section { title, charts });
        }
        sections
    }

    /// Returns what gets a bar: each group, each row that is in none, and always the baseline.
    fn entries(&self) -> Vec<Runs<'_>> {
        let mut entries = Vec::new();
        for runs in sort_into_runs(&self.rows) {
            let is_shown_as_one = runs.is_group() && !self.shows_each_run;
            for row in &runs.rows {
                if !is_shown_as_one || row.name == self.baseline {
                    entries.push(runs.only(row));
                }
            }
            if is_shown_as_one {
                entries.push(runs);
            }
        }
        entries
    }

    fn model_chart(&self, model: &str, entries: &[&Runs]) -> Chart {
        let mut bars = Vec::new();
        for runs in entries {
            let comparable = runs.spread_of(|row| row.comparable_result(model));
            let any = runs.spread_of(|row| row.results.get(model).copied());
            let Some(spread) = comparable.or(any) else {
                continue;
            };
            let mut bar = self.new_bar(runs, spread);
            if comparable.is_none() {
                bar.is_comparable = false;
                bar.value.push('*');
            }
            if let Some(ratios) = runs.spread_of(|row| row.ratios.get(model).copied()) {
                bar.ratio = Some(format!("{:.2}x", ratios.median));
            }
            if let Some(per_dollar) = runs.spread_of(|row| row.per_dollar.get(model).copied()) {
                bar.per_dollar = Some(format_figure(per_dollar.median));
            }
            bars.push(bar);
        }
        let unit = if entries[0].rows[0].is_batch_sizes {
            "batch size"
        } else {
            speed_unit(model)
        };
        new_chart(model, unit, bars)
    }

    /// There is no overall figure for a single model or a single system.
    fn overall_charts(&self, entries: &[&Runs]) -> Vec<Chart> {
        let most_models = entries
            .iter()
            .map(|runs| count_ratios(runs))
            .max()
            .unwrap_or(0);
        let speeds = self.overall_bars(entries, most_models, |row| row.overall);
        let mut values = Vec::new();
        for runs in entries {
            let figure = ComparisonRow::overall_for_a_dollar;
            for mut bar in self.overall_bars(&[runs], most_models, figure) {
                bar.dollars_an_hour = runs.rows[0]
                    .dollars_an_hour
                    .map(|price| format!("${price:.2}"));
                values.push(bar);
            }
        }
        let mut charts = Vec::new();
        if most_models > 1 && speeds.len() > 1 {
            charts.push(new_chart(
                "overall",
                "the geometric mean of the ratios",
                speeds,
            ));
        }
        if values.len() > 1 {
            let unit = "overall, for each dollar an hour";
            charts.push(new_chart("for a dollar", unit, values));
        }
        for chart in &mut charts {
            chart.is_overall = true;
        }
        charts
    }

    /// A bar whose figure rests on fewer models than `most_models` says so.
    fn overall_bars(
        &self,
        entries: &[&Runs],
        most_models: usize,
        figure: fn(&ComparisonRow) -> Option<f64>,
    ) -> Vec<Bar> {
        let mut bars = Vec::new();
        for runs in entries {
            let Some(spread) = runs.spread_of(figure) else {
                continue;
            };
            let mut bar = self.new_bar(runs, spread);
            let models = count_ratios(runs);
            if models < most_models {
                bar.ratio = Some(format!("{models} of {most_models}"));
            }
            bars.push(bar);
        }
        bars
    }

    fn new_bar(&self, runs: &Runs, spread: Spread) -> Bar {
        let first = runs.rows[0];
        let name = if runs.is_group() {
            runs.name()
        } else if let Some(precision) = runs.precision_to_name()
            && !first.name.contains(precision)
        {
            format!("{} ({precision})", first.name)
        } else {
            first.name.clone()
        };
        Bar {
            is_baseline: !runs.is_group() && first.name == self.baseline,
            gpus: first.hardware.as_ref().map(|hardware| hardware.describe()),
            dollars_an_hour: None,
            name,
            value: format_figure(spread.median),
            share: 0.0,
            range: None,
            ratio: None,
            per_dollar: None,
            is_torchups: first.is_torchups,
            is_comparable: true,
            spread,
        }
    }
}

/// Sorts the bars, and gives them their lengths.
fn new_chart(title: &str, unit: &'static str, mut bars: Vec<Bar>) -> Chart {
    bars.sort_by(|a, b| b.spread.median.total_cmp(&a.spread.median));
    let longest = bars.iter().map(|bar| bar.spread.high).fold(0.0, f64::max);
    for bar in &mut bars {
        let Spread { median, low, high } = bar.spread;
        bar.share = median / longest;
        if low < high {
            bar.range = Some(Range {
                figures: format!("{} to {}", format_figure(low), format_figure(high)),
                percent: format!(
                    "-{:.0}..+{:.0}%",
                    100.0 * (1.0 - low / median),
                    100.0 * (high / median - 1.0)
                ),
                shares: [low / longest, high / longest],
            });
        }
    }
    Chart {
        title: title.to_owned(),
        unit,
        is_overall: false,
        bars,
    }
}

/// Returns the models that have a result: the workload's in its order, and then any others.
fn list_models<'a>(entries: &[&'a Runs], workload: Workload) -> Vec<&'a str> {
    let rows = entries.iter().flat_map(|runs| &runs.rows);
    let names: BTreeSet<&str> = rows
        .flat_map(|row| row.results.keys())
        .map(String::as_str)
        .collect();
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| {
        let position = workload
            .models()
            .iter()
            .position(|model| model.name == *name);
        position.unwrap_or(usize::MAX)
    });
    names
}

fn count_ratios(runs: &Runs) -> usize {
    runs.rows
        .iter()
        .map(|row| row.ratios.len())
        .max()
        .unwrap_or(0)
}

/// Returns the unit of one of torchup's models, one of Lambda's, or a check of `verify`.
fn speed_unit(name: &str) -> &'static str {
    if let Some(model) = find_in_any_workload(name) {
        return &model.unit;
    }
    match name {
        "transformerxlbase" | "transformerxllarge" => "tokens/s",
        "ncf" => "samples/s",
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
