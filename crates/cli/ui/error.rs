//! An error: its cause, the lines that show it, the next step and the log.

use console::style;
use torchup_base::Error;

use super::{Stream, Ui, printable};

impl Ui {
    pub(crate) fn error(&self, error: &Error) {
        if error.problems.is_empty() {
            self.problem(error);
        }
        error
            .problems
            .iter()
            .for_each(|problem| self.problem(problem));
        error
            .log
            .iter()
            .for_each(|log| self.write(Stream::Stderr, &format!("  log: {}", log.display())));
    }

    fn problem(&self, error: &Error) {
        let layer = error
            .layer
            .map(|layer| format!(" (layer: {layer})"))
            .unwrap_or_default();
        self.hanging(
            Stream::Stderr,
            &format!("{} ", style("error:").red().bold()),
            &format!("{}{layer}", error.message),
        );
        for line in &error.excerpt {
            self.write(
                Stream::Stderr,
                &format!("    {}", style(printable(line)).dim()),
            );
        }
        self.fix(Stream::Stderr, &error.fix);
    }

    pub(super) fn fix(&self, stream: Stream, text: &str) {
        self.hanging(stream, &format!("  {} ", style("fix:").cyan().bold()), text);
    }
}
