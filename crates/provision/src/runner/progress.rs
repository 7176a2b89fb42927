//! Turns the output of uv, and of the ninja beneath it, into progress events.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;

use torchup_base::process::Activity;
use torchup_base::text::{human_bytes, some_of};

use crate::events::StepReporter;

pub(super) struct ProgressTracker<'a> {
    reporter: &'a StepReporter<'a>,
    /// The downloads under way, with their sizes.
    pending: BTreeMap<String, u64>,
    total_bytes: u64,
    written_bytes: u64,
}

impl<'a> ProgressTracker<'a> {
    pub(super) fn new(reporter: &'a StepReporter<'a>) -> Self {
        Self {
            reporter,
            pending: BTreeMap::new(),
            total_bytes: 0,
            written_bytes: 0,
        }
    }

    pub(super) fn update(&mut self, activity: Activity) {
        match activity {
            Activity::Line(line) => self.read_line(line.trim()),
            // uv reports only whole files, so the bytes that it has written are what moves between.
            Activity::Quiet { pid } if !self.pending.is_empty() => {
                self.written_bytes = bytes_written(pid).unwrap_or(0);
                self.show_downloads();
            }
            Activity::Started { .. } | Activity::Quiet { .. } => {}
        }
    }

    fn read_line(&mut self, line: &str) {
        if let Some(rest) = line.strip_prefix("Downloading ") {
            let bytes = size_in(rest).unwrap_or(0);
            self.total_bytes += bytes;
            self.pending.insert(first_word(rest).to_owned(), bytes);
            self.show_downloads();
        } else if let Some(rest) = line.strip_prefix("Downloaded ") {
            self.pending.remove(first_word(rest));
            self.show_downloads();
        } else if line.starts_with("Prepared ") {
            self.pending.clear();
            self.reporter.progress("installing", None);
        } else if let Some((done, total)) = ninja_count(line) {
            let text = format!("compiled {done} of {total} files");
            self.reporter
                .progress(&text, Some(f64::from(done) / f64::from(total)));
        }
    }

    fn show_downloads(&self) {
        if self.pending.is_empty() || self.total_bytes == 0 {
            return;
        }
        let mut text = format!("fetching {}", human_bytes(self.total_bytes));
        if self.written_bytes > 0 {
            text += &format!(", {} unpacked", human_bytes(self.written_bytes));
        }
        let mut largest_first: Vec<&String> = self.pending.keys().collect();
        largest_first.sort_by_key(|&name| Reverse(self.pending[name]));
        text += &format!(": {}", some_of(largest_first, 1, ""));

        let done_bytes = self.total_bytes - self.pending.values().sum::<u64>();
        self.reporter
            .progress(&text, Some(done_bytes as f64 / self.total_bytes as f64));
    }
}

fn first_word(text: &str) -> &str {
    text.split_once(' ').map_or(text, |(word, _)| word)
}

/// Reads the size in a text such as "torch (502.2MiB)".
fn size_in(text: &str) -> Option<u64> {
    let (_, size) = text.rsplit_once('(')?;
    for (suffix, unit) in [("KiB)", 1 << 10), ("MiB)", 1 << 20), ("GiB)", 1 << 30)] {
        if let Some(number) = size.strip_suffix(suffix) {
            return Some((number.parse::<f64>().ok()? * f64::from(unit)) as u64);
        }
    }
    None
}

/// Reads the two numbers in a line such as "[3/12] nvcc …".
fn ninja_count(line: &str) -> Option<(u32, u32)> {
    let (fraction, _) = line.strip_prefix('[')?.split_once(']')?;
    let (done, total) = fraction.split_once('/')?;
    let total = total.parse().ok().filter(|&total| total > 0)?;
    Some((done.parse().ok()?, total))
}

fn bytes_written(pid: u32) -> Option<u64> {
    let counters = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    counters
        .lines()
        .find_map(|line| line.strip_prefix("wchar: ")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_and_counts() {
        assert_eq!(size_in("torch (1.5MiB)"), Some(1_572_864));
        assert_eq!(size_in("cpython-3.12 (download)"), None);
        assert_eq!(ninja_count("[3/12] c++ -c a.cpp"), Some((3, 12)));
        assert_eq!(ninja_count("[stderr]"), None);
    }
}
