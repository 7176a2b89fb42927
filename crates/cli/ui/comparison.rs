//! The charts of `compare`.

use console::{Alignment, measure_text_width, pad_str, style};
use torchup_bench::compare::{Bar, Chart, Comparison};

use super::{Stream, Ui, printable};

const MOST_BAR_COLUMNS: usize = 30;
const LEAST_BAR_COLUMNS: usize = 8;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

impl Ui {
    pub(crate) fn comparison(&self, comparison: &Comparison) {
        if self.is_json {
            return;
        }
        self.hanging(
            Stream::Stdout,
            "",
            &format!("Ratios are to {}.", comparison.baseline),
        );
        comparison
            .charts()
            .iter()
            .for_each(|chart| self.chart(chart));
        match (
            comparison.differences.is_empty(),
            comparison.record_names().len(),
        ) {
            (_, ..2) => {}
            (true, _) => self.result_paragraph("Their environments are the same."),
            (false, _) => self.result_paragraph(&format!(
                "What differs, for {}:",
                comparison.record_names().join(" | ")
            )),
        }
        for difference in &comparison.differences {
            let values: Vec<_> = difference
                .values
                .iter()
                .map(|value| value.as_deref().unwrap_or("none"))
                .collect();
            self.hanging(
                Stream::Stdout,
                "  ",
                &format!("{}: {}", difference.key, values.join(" | ")),
            );
        }
        comparison
            .notes
            .iter()
            .for_each(|note| self.result_paragraph(note));
    }

    fn chart(&self, chart: &Chart) {
        let has_prices = chart.bars.iter().any(|bar| bar.per_dollar.is_some());
        let priced = if has_prices {
            ", and that for each dollar an hour"
        } else {
            ""
        };
        self.write(
            Stream::Stdout,
            &format!(
                "\n{} ({}{priced})",
                style(printable(chart.model)).bold(),
                chart.unit
            ),
        );
        let widest = |text: fn(&Bar) -> String| {
            chart
                .bars
                .iter()
                .map(|bar| measure_text_width(&text(bar)))
                .max()
                .unwrap_or(0)
        };
        let (values, ratios) = (
            widest(|bar| bar.value.clone()),
            widest(|bar| bar.ratio.clone().unwrap_or_default()),
        );
        let prices = if has_prices {
            widest(|bar| bar.per_dollar.clone().unwrap_or_default()) + 3
        } else {
            0
        };
        let room = Stream::Stdout
            .width()
            .unwrap_or(80)
            .saturating_sub(values + ratios + prices + 6);
        // In a pipe, names stay whole.
        let longest_name = Stream::Stdout
            .width()
            .map_or(200, |_| room.saturating_sub(LEAST_BAR_COLUMNS).max(12));
        let names = widest(|bar| printable(bar.name)).min(longest_name);
        let columns = room
            .saturating_sub(names)
            .clamp(LEAST_BAR_COLUMNS, MOST_BAR_COLUMNS);
        for bar in &chart.bars {
            let eighths = ((bar.share * (8 * columns) as f64).round() as usize).max(1);
            let drawn = style(format!(
                "{}{}",
                "█".repeat(eighths / 8),
                EIGHTHS[eighths % 8]
            ));
            let name = shortened(&printable(bar.name), names);
            let name = pad_str(&name, names, Alignment::Left, None);
            let price = bar
                .per_dollar
                .as_ref()
                .map(|figure| format!("{figure}/$"))
                .unwrap_or_default();
            self.write(
                Stream::Stdout,
                &format!(
                    "  {} {:>values$} {:>ratios$}{price:>prices$} {}",
                    if bar.is_baseline {
                        style(name).bold()
                    } else {
                        style(name)
                    },
                    bar.value,
                    bar.ratio.as_deref().unwrap_or_default(),
                    if bar.is_torchups {
                        drawn.cyan()
                    } else {
                        drawn.dim()
                    },
                ),
            );
        }
    }
}

/// In the middle, since names differ at both ends.
fn shortened(name: &str, columns: usize) -> String {
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= columns {
        return name.into();
    }
    let head = columns / 3;
    letters[..head]
        .iter()
        .chain(&['…'])
        .chain(&letters[letters.len() - (columns - head - 1)..])
        .collect()
}
