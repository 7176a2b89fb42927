//! Pulls an image, and reports the progress.

use std::collections::BTreeMap;
use std::process::Command;

use torchup_base::process::{self, Activity};
use torchup_base::{Log, Result, Scratch, files};
use torchup_profile::EngineName;

use super::failure::EngineAction;
use super::spec::Container;

/// How far a pull has come.
#[derive(Debug, PartialEq)]
pub struct PullProgress {
    /// A count of the layers, or the engine's last line if it does not report them.
    pub text: String,
    /// The part that is done, from 0 to 1, if it is known.
    pub fraction: Option<f64>,
}

impl Container<'_> {
    /// Downloads the image. The engine's output goes to `log`.
    pub fn pull(&self, log: &Log, on_progress: &dyn Fn(&PullProgress)) -> Result<()> {
        let name = self.image.as_str();
        let mut command = Command::new(&self.engine.program);
        command.arg("pull");
        if self.engine.name != EngineName::Apptainer {
            command.arg(name);
            return self.run_pull(&mut command, log, on_progress);
        }

        // The file gets its final name only when it is whole, so that a partial one is never used.
        let scratch = Scratch::new(self.settings)?;
        let download = scratch.path().join("image.sif");
        command.arg(&download);
        if name.contains("://") {
            command.arg(name);
        } else {
            command.arg(format!("docker://{name}"));
        }
        self.run_pull(&mut command, log, on_progress)?;
        files::rename(&download, &self.apptainer_image_path())
    }

    fn run_pull(
        &self,
        command: &mut Command,
        log: &Log,
        on_progress: &dyn Fn(&PullProgress),
    ) -> Result<()> {
        let mut tracker = ProgressTracker::default();
        let finished = process::run_logged(command, None, log, &mut |activity| {
            if let Activity::Line(line) = activity {
                tracker.read_line(line);
            }
            on_progress(&tracker.progress());
        })?;
        if finished.succeeded() {
            return Ok(());
        }
        let error = self.explain_failure(EngineAction::Pull(self.image), &finished);
        Err(error.with_log(log.path()))
    }
}

/// The stages of one layer of an image, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LayerState {
    Pending,
    Downloaded,
    Unpacked,
}

/// Follows the output of a pull. Docker prints a line when it has downloaded a layer, and another
/// when it has unpacked it. The other engines say only what they are beginning.
#[derive(Default)]
struct ProgressTracker {
    layers: BTreeMap<String, LayerState>,
    last_line: String,
}

impl ProgressTracker {
    fn read_line(&mut self, line: &str) {
        self.last_line = line.to_owned();
        let Some((layer_id, event)) = line.split_once(": ") else {
            return;
        };
        if !layer_id.chars().all(|c| c.is_ascii_hexdigit()) {
            return;
        }
        let reported = match event {
            "Pull complete" | "Already exists" => LayerState::Unpacked,
            "Download complete" => LayerState::Downloaded,
            _ => LayerState::Pending,
        };
        let state = self.layers.entry(layer_id.to_owned()).or_insert(reported);
        *state = reported.max(*state);
    }

    fn progress(&self) -> PullProgress {
        let total = self.layers.len();
        if total == 0 {
            return PullProgress {
                text: self.last_line.clone(),
                fraction: None,
            };
        }
        // Downloading and unpacking each count as half of the work.
        let downloaded = self.count_at_least(LayerState::Downloaded);
        let unpacked = self.count_at_least(LayerState::Unpacked);
        PullProgress {
            text: format!("{downloaded} of {total} layers downloaded"),
            fraction: Some((downloaded + unpacked) as f64 / (2 * total) as f64),
        }
    }

    fn count_at_least(&self, stage: LayerState) -> usize {
        self.layers
            .values()
            .filter(|&&state| state >= stage)
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_counts_its_layers() {
        let mut tracker = ProgressTracker::default();
        for line in [
            "latest: Pulling from x",
            "aa: Already exists",
            "bb: Pulling fs layer",
            "cc: Waiting",
            "dd: Waiting",
            "bb: Download complete",
        ] {
            tracker.read_line(line);
        }
        let progress = tracker.progress();
        assert_eq!(progress.text, "2 of 4 layers downloaded");
        assert_eq!(progress.fraction, Some(0.375));
    }
}
