//! The charts of `compare`.

use console::{Alignment, measure_text_width, pad_str, style};
use torchup_bench::compare::{Bar, Chart, Comparison};
use torchup_workflow::CompareReport;

use super::screen::{Format, Ui};
use super::stream::Stream;
use super::text::{printable, shorten};

const MAX_BAR_WIDTH: usize = 30;
const MIN_BAR_WIDTH: usize = 8;
const MIN_NAME_WIDTH: usize = 12;
/// A pipe has no width, so names stay whole up to this length, and bars fill a usual line.
const MAX_NAME_WIDTH_IN_PIPE: usize = 200;
const USUAL_LINE_WIDTH: usize = 80;
/// The indent, the spaces between the columns, and one column to spare.
const MARGINS: usize = 6;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub(crate) fn print_report(ui: &Ui, report: &CompareReport) {
    if ui.format() == Format::Json {
        return;
    }
    print_comparison(ui, &report.comparison);
    if let Some(page) = &report.html {
        ui.result_line(&format!("Wrote {}.", page.display()));
    }
}

pub(super) fn print_comparison(ui: &Ui, comparison: &Comparison) {
    let heading = format!("Ratios are to {}.", comparison.baseline);
    ui.hanging(Stream::Stdout, "", &heading);
    for section in comparison.sections() {
        if let Some(title) = section.title {
            ui.line(
                Stream::Stdout,
                &format!("\n{}", style(title).bold().underlined()),
            );
        }
        for chart in &section.charts {
            print_chart(ui, chart);
        }
    }
    print_differences(ui, comparison);
    // The findings come last, where a terminal leaves them in sight.
    for note in comparison.notes.iter().chain(&comparison.findings) {
        ui.paragraph(note);
    }
}

fn print_differences(ui: &Ui, comparison: &Comparison) {
    let records = comparison.record_names();
    if records.len() >= 2 {
        if comparison.differences.is_empty() {
            ui.paragraph("Their environments are the same.");
        } else {
            ui.paragraph(&format!("What differs, for {}:", records.join(" | ")));
        }
    }
    for difference in &comparison.differences {
        let values: Vec<&str> = difference
            .values
            .iter()
            .map(|value| value.as_deref().unwrap_or("none"))
            .collect();
        let text = format!("{}: {}", difference.key, values.join(" | "));
        ui.hanging(Stream::Stdout, "  ", &text);
    }
}

fn print_chart(ui: &Ui, chart: &Chart) {
    let widths = Widths::new(&chart.bars, Stream::Stdout.width());
    let model = style(printable(&chart.title)).bold();
    let unit = &chart.unit;
    let title = if widths.price > 0 && !chart.is_overall {
        format!("\n{model} ({unit}, and that for each dollar an hour)")
    } else {
        format!("\n{model} ({unit})")
    };
    ui.line(Stream::Stdout, &title);
    for bar in &chart.bars {
        ui.line(Stream::Stdout, &format_row(bar, &widths));
    }
}

/// The width of each column of a chart.
#[derive(Default)]
struct Widths {
    name: usize,
    value: usize,
    /// This is zero in a chart without groups.
    range: usize,
    ratio: usize,
    /// This is zero in a chart without prices.
    price: usize,
    bar: usize,
}

impl Widths {
    fn new(bars: &[Bar], terminal_width: Option<usize>) -> Self {
        let mut widths = Self::default();
        for bar in bars {
            widths.name = widths.name.max(measure_text_width(&printable(&bar.name)));
            widths.value = widths.value.max(measure_text_width(&bar.value));
            if let Some(range) = &bar.range {
                widths.range = widths.range.max(range.percent.len() + 1);
            }
            if let Some(ratio) = &bar.ratio {
                widths.ratio = widths.ratio.max(measure_text_width(ratio));
            }
            widths.price = widths.price.max(price_text(bar).len());
        }

        // The names and the bars share the room that the figures leave.
        let figures = widths.value + widths.range + widths.ratio + widths.price + MARGINS;
        let line_width = terminal_width.unwrap_or(USUAL_LINE_WIDTH);
        let room = line_width.saturating_sub(figures);
        let max_name_width = match terminal_width {
            Some(_) => room.saturating_sub(MIN_BAR_WIDTH).max(MIN_NAME_WIDTH),
            None => MAX_NAME_WIDTH_IN_PIPE,
        };
        widths.name = widths.name.min(max_name_width);
        widths.bar = room
            .saturating_sub(widths.name)
            .clamp(MIN_BAR_WIDTH, MAX_BAR_WIDTH);
        widths
    }
}

fn price_text(bar: &Bar) -> String {
    match (&bar.per_dollar, &bar.dollars_an_hour) {
        (Some(figure), _) => format!(" {figure}/$"),
        (None, Some(price)) => format!(" at {price}"),
        (None, None) => String::new(),
    }
}

/// A name that is too long keeps its GPUs, and its end, which tells like machines apart.
fn fit_name(bar: &Bar, columns: usize) -> String {
    let name = printable(&bar.name);
    let letters: Vec<char> = name.chars().collect();
    if let Some(gpus) = &bar.gpus
        && letters.len() > columns
        && let Some(tail_length @ 4..) = columns.checked_sub(gpus.chars().count() + 2)
    {
        let tail: String = letters[letters.len() - tail_length..].iter().collect();
        return format!("{} …{tail}", printable(gpus));
    }
    shorten(&name, columns)
}

fn format_row(bar: &Bar, widths: &Widths) -> String {
    let name = fit_name(bar, widths.name);
    let mut name = style(pad_str(&name, widths.name, Alignment::Left, None));
    if bar.is_baseline {
        name = name.bold();
    }
    let price = price_text(bar);
    let range = bar.range.as_ref().map_or("", |range| &range.percent);
    let blocks = style(draw_bar(bar.share, widths.bar));
    let blocks = if bar.is_torchups {
        blocks.cyan()
    } else {
        blocks.dim()
    };
    format!(
        "  {name} {:>value_width$}{range:>range_width$} {:>ratio_width$}{price:>price_width$} {blocks}",
        bar.value,
        bar.ratio.as_deref().unwrap_or(""),
        value_width = widths.value,
        range_width = widths.range,
        ratio_width = widths.ratio,
        price_width = widths.price,
    )
}

/// Draws `share` of `width` columns, to an eighth of a column, and never nothing.
fn draw_bar(share: f64, width: usize) -> String {
    let eighths = ((share * (8 * width) as f64).round() as usize).max(1);
    format!("{}{}", "█".repeat(eighths / 8), EIGHTHS[eighths % 8])
}
