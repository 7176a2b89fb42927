//! What one check has printed: for the log, and for finding the cause if it fails.

use std::cell::RefCell;

use torchup_base::Log;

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
        self.text.borrow_mut().extend([lines, "\n"]);
    }

    pub(crate) fn into_text(self) -> String {
        self.text.into_inner()
    }
}
