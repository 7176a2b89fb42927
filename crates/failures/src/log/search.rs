//! Searches a log in batches, and forgets each batch once it has been searched.

use aho_corasick::Input;

use crate::log::evidence::Evidence;
use crate::log::matcher::{CONTEXT_BYTES, Matcher};
use crate::log::triggers::TRIGGERS;
use crate::log::window::Window;
use crate::signatures::LogSource;

/// A batch of this size stays in the processor's cache.
const BATCH_BYTES: usize = 128 << 10;

pub(crate) struct Search {
    window: Window,
    /// The window's squeezed text has been searched up to this position.
    searched_to: usize,
    /// The window kept this many written bytes of the last batch.
    bytes_kept: usize,
    matcher: Matcher,
}

impl Search {
    pub(crate) fn new(source: LogSource) -> Self {
        Self {
            window: Window::default(),
            searched_to: 0,
            bytes_kept: 0,
            matcher: Matcher::new(source),
        }
    }

    /// Takes the next line of the log.
    pub(crate) fn push(&mut self, line: &[u8], number: u64) {
        self.window.push(line, number);
        if self.window.written_bytes() > self.bytes_kept + BATCH_BYTES {
            self.search_batch();
        }
    }

    /// Searches the rest of the log, and returns all that was found.
    pub(crate) fn finish(mut self) -> Evidence {
        self.search_up_to(self.window.squeezed().len());
        self.matcher.into_evidence()
    }

    /// A match needs its context on both sides. So the end of the window is left for the next
    /// batch, and the text just before that end is kept.
    fn search_batch(&mut self) {
        let end = self.window.squeezed().len().saturating_sub(CONTEXT_BYTES);
        self.search_up_to(end);

        let keep_from = self.searched_to.saturating_sub(CONTEXT_BYTES);
        self.searched_to -= self.window.forget_before(keep_from);
        self.bytes_kept = self.window.written_bytes();
    }

    fn search_up_to(&mut self, end: usize) {
        let automaton = &TRIGGERS.automaton;
        let start = self.searched_to;
        let end = end.max(start);

        // The scan begins early, to find a trigger that the end of the last batch cut in two.
        let scan_start = start.saturating_sub(automaton.max_pattern_len());
        let input = Input::new(self.window.squeezed()).span(scan_start..end);
        for trigger in automaton.find_overlapping_iter(input) {
            // A trigger that ends before `start` was tried with the last batch.
            if trigger.end() > start {
                let pattern_index = trigger.pattern().as_usize();
                self.matcher
                    .try_pattern(&self.window, pattern_index, trigger.range());
            }
        }
        self.searched_to = end;
    }
}
