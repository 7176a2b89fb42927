//! Pulls an image, with progress.

use std::collections::BTreeMap;
use std::process::Command;

use torchup_base::Scratch;
use torchup_base::process::{self, Activity};
use torchup_base::{Log, Result, files};
use torchup_profile::EngineName;

use super::{Container, failure};

/// Hears what a pull is doing, and how much of it is done.
pub type Progress<'a> = &'a dyn Fn(&str, Option<f64>);

impl Container<'_> {
    pub fn pull(&self, log: &Log, progress: Progress) -> Result<()> {
        let (name, mut command) = (self.name.as_str(), Command::new(&self.engine.program));
        let staging = (self.engine.name == EngineName::Apptainer)
            .then(|| Scratch::new(torchup_base::Settings::of_process()))
            .transpose()?;
        let draft = staging
            .as_ref()
            .map(|folder| folder.path().join("image.sif"));
        let scheme = if draft.is_none() || name.contains("://") {
            ""
        } else {
            "docker://"
        };
        command
            .arg("pull")
            .args(&draft)
            .arg(format!("{scheme}{name}"));
        let mut layers = Layers::default();
        let finished = process::run_logged(&mut command, None, log, &mut |activity| {
            if let Activity::Line(line) = activity {
                layers.read(line);
            }
            let (text, done) = layers.state();
            progress(&text, done);
        })?;
        if !finished.succeeded() {
            return Err(
                failure::explain(&self.engine, &finished, &format!("pull {name}"))
                    .with_log(log.path()),
            );
        }
        draft.map_or(Ok(()), |draft| files::rename(&draft, &self.file()))
    }
}

/// Docker says of each layer when it is downloaded and when unpacked. The others say only what they begin.
#[derive(Default)]
struct Layers {
    halves_done: BTreeMap<String, u32>,
    last_line: String,
}

impl Layers {
    fn read(&mut self, line: &str) {
        self.last_line = line.into();
        let Some((id, event)) = line
            .split_once(": ")
            .filter(|(id, _)| id.chars().all(|c| c.is_ascii_hexdigit()))
        else {
            return;
        };
        let halves = match event {
            "Pull complete" | "Already exists" => 2,
            "Download complete" => 1,
            _ => 0,
        };
        self.halves_done
            .entry(id.into())
            .and_modify(|done| *done = halves.max(*done))
            .or_insert(halves);
    }

    fn state(&self) -> (String, Option<f64>) {
        let (all, done) = (self.halves_done.len(), self.halves_done.values());
        if all == 0 {
            return (self.last_line.clone(), None);
        }
        let downloaded = done.clone().filter(|&&halves| halves > 0).count();
        (
            format!("{downloaded} of {all} layers downloaded"),
            Some(f64::from(done.sum::<u32>()) / (2 * all) as f64),
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pull_counts_its_layers() {
        let mut layers = super::Layers::default();
        let lines = "latest: Pulling from x\naa: Already exists\nbb: Pulling fs layer\ncc: Waiting\ndd: Waiting\nbb: Download complete";
        lines.lines().for_each(|line| layers.read(line));
        assert_eq!(
            layers.state(),
            ("2 of 4 layers downloaded".into(), Some(0.375))
        );
    }
}
