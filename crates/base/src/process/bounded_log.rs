//! Writes a tool's output to the log, and leaves out the middle of a huge one.

use std::collections::VecDeque;

use crate::log::Log;

/// This much is written as it arrives.
const HEAD_BYTES: usize = 4 << 20;
/// This much of the rest is written when the tool has ended, because a failure shows at the end.
const TAIL_BYTES: usize = 1 << 20;

pub(super) struct BoundedLog<'a> {
    log: &'a Log,
    head_bytes: usize,
    tail: VecDeque<String>,
    tail_bytes: usize,
    omitted_bytes: usize,
}

impl<'a> BoundedLog<'a> {
    pub(super) fn new(log: &'a Log) -> Self {
        Self {
            log,
            head_bytes: 0,
            tail: VecDeque::new(),
            tail_bytes: 0,
            omitted_bytes: 0,
        }
    }

    pub(super) fn line(&mut self, line: &str) {
        if self.head_bytes < HEAD_BYTES {
            self.head_bytes += bytes_in_log(line);
            self.log.line(line);
            return;
        }
        self.tail_bytes += bytes_in_log(line);
        self.tail.push_back(line.to_owned());
        while self.tail_bytes > TAIL_BYTES
            && let Some(oldest) = self.tail.pop_front()
        {
            self.tail_bytes -= bytes_in_log(&oldest);
            self.omitted_bytes += bytes_in_log(&oldest);
        }
    }

    /// Writes the lines that were held back.
    pub(super) fn finish(self) {
        if self.omitted_bytes > 0 {
            self.log.line(&format!(
                "[{} bytes of output are left out here]",
                self.omitted_bytes
            ));
        }
        for line in &self.tail {
            self.log.line(line);
        }
    }
}

/// The line end counts too, or else a flood of empty lines would have no bound.
fn bytes_in_log(line: &str) -> usize {
    line.len() + 1
}
