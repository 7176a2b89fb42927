//! Turns the output of uv, and of the ninja beneath it, into progress events.

use std::collections::BTreeMap;

use torchup_base::process::Activity;
use torchup_base::text::{human_bytes, some_of};

use crate::job::Job;

pub(super) struct Tracker<'a> {
    job: &'a Job<'a>,
    /// The downloads under way, with their sizes.
    pending: BTreeMap<String, u64>,
    total_bytes: u64,
    written_bytes: u64,
}

impl<'a> Tracker<'a> {
    pub(super) fn new(job: &'a Job<'a>) -> Self {
        Self {
            job,
            pending: BTreeMap::new(),
            total_bytes: 0,
            written_bytes: 0,
        }
    }

    pub(super) fn hear(&mut self, activity: Activity) {
        match activity {
            Activity::Line(line) => self.read(line.trim()),
            Activity::Quiet { pid } if !self.pending.is_empty() => {
                self.written_bytes = bytes_written(pid).unwrap_or_default();
                self.show_downloads();
            }
            Activity::Started { .. } | Activity::Quiet { .. } => {}
        }
    }

    fn read(&mut self, line: &str) {
        let name = |rest: &str| rest.split(' ').next().unwrap_or_default().to_owned();
        if let Some(rest) = line.strip_prefix("Downloading ") {
            let bytes = size_in(rest).unwrap_or_default();
            self.total_bytes += bytes;
            self.pending.insert(name(rest), bytes);
            self.show_downloads();
        } else if let Some(rest) = line.strip_prefix("Downloaded ") {
            self.pending.remove(&name(rest));
            self.show_downloads();
        } else if line.starts_with("Prepared ") {
            self.pending.clear();
            self.job.progress("installing", None);
        } else if let Some((done, total)) = ninja_count(line) {
            self.job.progress(
                &format!("compiled {done} of {total} files"),
                Some(f64::from(done) / f64::from(total)),
            );
        }
    }

    /// uv reports whole files only, so the bytes that it has written are what moves in between.
    fn show_downloads(&self) {
        if self.pending.is_empty() || self.total_bytes == 0 {
            return;
        }
        let done = self.total_bytes - self.pending.values().sum::<u64>();
        let mut largest: Vec<_> = self.pending.iter().collect();
        largest.sort_by_key(|&(_, &bytes)| std::cmp::Reverse(bytes));
        let written = if self.written_bytes > 0 {
            format!(", {} unpacked", human_bytes(self.written_bytes))
        } else {
            String::new()
        };
        let names = some_of(largest.iter().map(|&(name, _)| name), 1, "");
        let text = format!(
            "fetching {}{written}: {names}",
            human_bytes(self.total_bytes)
        );
        self.job
            .progress(&text, Some(done as f64 / self.total_bytes as f64));
    }
}

/// From "torch (502.2MiB)".
fn size_in(text: &str) -> Option<u64> {
    let size = text.rsplit_once('(')?.1.strip_suffix("iB)")?;
    let (number, unit) = size.split_at_checked(size.len().checked_sub(1)?)?;
    let power = ["K", "M", "G"].iter().position(|&known| known == unit)? + 1;
    Some((number.parse::<f64>().ok()? * (1_u64 << (10 * power)) as f64) as u64)
}

/// From "[3/12] nvcc …".
fn ninja_count(line: &str) -> Option<(u32, u32)> {
    let (done, total) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    Some((
        done.parse().ok()?,
        total.parse().ok().filter(|&total| total > 0)?,
    ))
}

fn bytes_written(pid: u32) -> Option<u64> {
    let counters = std::fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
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
