//! Findings: each with its layer, its cause, the log's own words and the fix.

use console::style;
use torchup_diagnose::{Diagnosis, Finding};

use super::{Stream, Ui};

impl Ui {
    pub(crate) fn diagnosis(&self, diagnosis: &Diagnosis) {
        diagnosis
            .findings
            .iter()
            .for_each(|finding| self.finding(self.report_stream(), finding, true));
        diagnosis
            .warnings
            .iter()
            .for_each(|finding| self.finding(self.report_stream(), finding, false));
    }

    /// After a command's own output, whose stdout must stay its own.
    pub(crate) fn explain_command(&self, diagnosis: &Diagnosis) {
        for finding in diagnosis
            .findings
            .iter()
            .filter(|finding| !finding.harmless)
            .take(1)
        {
            self.write(Stream::Stderr, "\ntorchup knows this failure:");
            self.finding(
                Stream::Stderr,
                &Finding {
                    line: None,
                    ..finding.clone()
                },
                true,
            );
        }
    }

    fn finding(&self, stream: Stream, finding: &Finding, is_fault: bool) {
        let word = match (finding.harmless, is_fault) {
            (true, _) => style("harmless").green(),
            (false, true) => style("fault").red(),
            (false, false) => style("warning").yellow(),
        };
        self.write(
            stream,
            &format!(
                "\n{}: {} (layer: {})",
                word.bold(),
                style(&finding.kind).bold(),
                finding.layer
            ),
        );
        if let Some(quote) = &finding.quote {
            let place = finding
                .line
                .map_or("log:".into(), |line| format!("line {line}:"));
            self.hanging(stream, &format!("  {} ", style(place).dim()), quote);
        }
        self.hanging(
            stream,
            &format!("  {} ", style("cause:").bold()),
            &finding.cause,
        );
        self.fix(stream, &finding.fix);
    }
}
