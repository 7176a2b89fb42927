//! What one check has printed.

use std::cell::RefCell;

use torchup_base::Log;

/// Writes a check's output to the log, and keeps a copy in which to look for a failure's cause.
pub(crate) struct Transcript<'a> {
    log: &'a Log,
    text: RefCell<String>,
}

impl<'a> Transcript<'a> {
    pub(crate) fn new(log: &'a Log) -> Self {
        Self {
            log,
            text: RefCell::default(),
        }
    }

    pub(crate) fn add(&self, lines: &str) {
        self.log.line(lines);
        let mut text = self.text.borrow_mut();
        text.push_str(lines);
        text.push('\n');
    }

    pub(crate) fn into_text(self) -> String {
        self.text.into_inner()
    }
}
