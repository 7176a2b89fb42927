//! The table of checks, and the verdict beneath it.

use std::path::PathBuf;

use console::style;
use torchup_base::text::count;
use torchup_verify::{Check, Event, Status};

use super::Ui;

impl Ui {
    pub(crate) fn verify_event(&self, event: &Event) {
        match *event {
            Event::Progress(text) => self.status_line(&format!("  ... {text}")),
            Event::Judged(check) => self.check(check),
        }
    }

    fn check(&self, check: &Check) {
        let word = match check.status {
            Status::Pass => style(check.status).green().bold(),
            Status::Warn => style(check.status).yellow().bold(),
            Status::Fail => style(check.status).red().bold(),
            Status::Skip => style(check.status).dim(),
        };
        self.hanging(
            self.report_stream(),
            &format!("  {word:5} {:12} ", check.id),
            &check.detail,
        );
    }

    pub(crate) fn verdict(&self, checks: &[Check], log: Option<PathBuf>) {
        let stream = self.report_stream();
        let with = |status| checks.iter().filter(move |check| check.status == status);
        let has = |status, id: &str| with(status).any(|check| check.id.as_str() == id);
        let (passed, failed) = (with(Status::Pass).count(), with(Status::Fail).count());
        let others = [
            (with(Status::Warn).count(), "warned"),
            (with(Status::Skip).count(), "skipped"),
        ];
        let others: String = others
            .iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, what)| format!(", {number} {what}"))
            .collect();
        self.write(stream, "");
        if failed == 0 {
            let proof = match (
                has(Status::Pass, "train")
                    || has(Status::Pass, "distributed")
                    || has(Status::Warn, "distributed"),
                has(Status::Pass, "native"),
            ) {
                (true, _) => "This environment trains.",
                (false, true) => "libtorch trains; training from Python was not checked.",
                (false, false) => "Training was not checked.",
            };
            return self.write(
                stream,
                &format!(
                    "{} passed{others}. {}",
                    count(passed, "check"),
                    style(proof).bold()
                ),
            );
        }
        self.write(
            stream,
            &format!(
                "{}, {passed} passed{others}.",
                style(format!("{} failed", count(failed, "check")))
                    .red()
                    .bold()
            ),
        );
        let failures: Vec<_> = with(Status::Fail).collect();
        for same in failures.chunk_by(|a, b| (a.layer, &a.fix) == (b.layer, &b.fix)) {
            let ids: Vec<_> = same.iter().map(|check| check.id.as_str()).collect();
            let (subject, fix) = (
                format!("{} (layer: {})", ids.join(", "), same[0].layer),
                same[0].fix.as_deref().unwrap_or_default(),
            );
            match &same[0].finding {
                Some(finding) => {
                    self.hanging(
                        stream,
                        &format!("  {} ", style("cause:").bold()),
                        &format!("{subject}: {}", finding.cause),
                    );
                    self.fix(stream, fix);
                }
                None => self.fix(stream, &format!("{subject}: {fix}")),
            }
        }
        if has(Status::Pass, "native")
            && ["device", "matmul", "train"]
                .iter()
                .any(|id| has(Status::Fail, id))
        {
            self.hanging(
                stream,
                "  ",
                "libtorch trains without Python, so look at Python and its packages before the driver.",
            );
        }
        log.iter()
            .for_each(|log| self.write(stream, &format!("  log: {}", log.display())));
    }
}
