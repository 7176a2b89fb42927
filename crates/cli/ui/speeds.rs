//! A line for each result of `bench`.

use console::style;
use torchup_base::text::human_bytes;
use torchup_bench::compare::format_figure;
use torchup_bench::{BenchEvent, Measurement, MeasurementStatus};

use super::Ui;

impl Ui {
    pub(crate) fn speeds_header(&self) {
        let header = format!(
            "  {:16} {:9} {:>5} {:>9} {:11} {:>6} {:>9} {:>4}",
            "model", "precision", "batch", "median", "", "spread", "peak", "MFU"
        );
        self.write(self.report_stream(), &style(header).dim().to_string());
    }

    pub(crate) fn bench_event(&self, event: &BenchEvent) {
        match event {
            BenchEvent::Started {
                model,
                precision,
                batch_size,
            } => self.begin_activity(
                model,
                &format!("{}, batch {batch_size}", precision.as_str()),
            ),
            BenchEvent::Finished(result) => self.speed(result),
        }
    }

    fn speed(&self, result: &Measurement) {
        self.end_activity();
        let precision = if result.tf32 {
            "fp32/TF32"
        } else {
            result.precision.as_str()
        };
        let (stream, lead) = (
            self.report_stream(),
            format!(
                "  {:16} {precision:9} {:>5} ",
                result.model, result.batch_size
            ),
        );
        let Some(figures) = &result.figures else {
            let word = if result.status == MeasurementStatus::Failed {
                style("FAIL").red().bold()
            } else {
                style("SKIP").dim()
            };
            self.hanging(
                stream,
                &format!("{lead}{word} "),
                result.reason.as_deref().unwrap_or_default(),
            );
            return result.fix.iter().for_each(|fix| self.fix(stream, fix));
        };
        let (peak, mfu) = (
            figures.peak_memory_bytes.map(human_bytes),
            figures.mfu.map(|share| format!("{:.0}%", 100.0 * share)),
        );
        let line = format!(
            "{lead}{:>9} {:11} {:>5.1}% {:>9} {:>4}",
            style(format_figure(figures.throughput)).bold(),
            result.unit,
            100.0 * figures.spread,
            peak.unwrap_or_default(),
            mfu.unwrap_or_default()
        );
        self.write(stream, line.trim_end());
        if result.halvings > 0 {
            self.write(
                stream,
                &format!(
                    "    at 1/{} of the usual batch, for lack of memory",
                    1_u64 << result.halvings
                ),
            );
        }
    }
}
