//! The list of a venv's generations, in `VENV/.torchup/history.json`.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Result, files};
use torchup_profile::{Edit, Origin};
use torchup_venv::{Receipt, Venv};

use super::changes::PackageChange;
use super::contents::Contents;
use super::model::{Generation, Installed};
use super::store::PackageStore;
use crate::modes;

const FORMAT: u32 = 1;

/// This many of the latest generations are kept, besides those that a rollback goes to.
const GENERATIONS_KEPT: usize = 5;

#[derive(Deserialize, Serialize)]
struct HistoryFile {
    format: u32,
    current: u32,
    /// The highest number so far. A number is never given twice.
    latest: u32,
    generations: Vec<Generation>,
}

pub struct History {
    venv: Venv,
    file: HistoryFile,
}

/// What has changed in a venv since its checks last passed.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SinceLastPass {
    /// The generation that passed.
    pub generation: u32,
    pub changes: Vec<PackageChange>,
}

impl History {
    /// Reads the venv's history. One that is missing or garbled is empty.
    pub fn read(venv: &Venv) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }

        let path = Self::path(venv);
        let bytes = fs::read(&path).unwrap_or_default();
        if let Ok(Head { format }) = serde_json::from_slice(&bytes)
            && format > FORMAT
        {
            let message = format!(
                "{} has format {format}, from a later torchup",
                path.display()
            );
            return Err(Error::new(
                ErrorKind::NewerReceipt,
                message,
                "update torchup, or delete that file",
            ));
        }
        let empty = HistoryFile {
            format: FORMAT,
            current: 0,
            latest: 0,
            generations: Vec::new(),
        };
        Ok(Self {
            venv: venv.clone(),
            file: serde_json::from_slice(&bytes).unwrap_or(empty),
        })
    }

    fn path(venv: &Venv) -> PathBuf {
        venv.state_dir().join("history.json")
    }

    /// Returns the generations, the oldest first.
    pub fn generations(&self) -> &[Generation] {
        &self.file.generations
    }

    pub fn get(&self, number: u32) -> Option<&Generation> {
        self.generations()
            .iter()
            .find(|generation| generation.number == number)
    }

    /// Returns the generation that torchup has last brought the venv to.
    pub fn current(&self) -> Option<&Generation> {
        self.get(self.file.current)
    }

    /// Returns the current generation and those that it descends from, the nearest first.
    fn lineage(&self) -> Vec<&Generation> {
        let Some(current) = self.current() else {
            return Vec::new();
        };
        let mut lineage = vec![current];
        lineage.extend(
            current
                .ancestors
                .iter()
                .filter_map(|&number| self.get(number)),
        );
        lineage
    }

    fn last_pass(&self) -> Option<&Generation> {
        self.lineage()
            .into_iter()
            .find(|generation| generation.verified)
    }

    /// Returns how the venv differs from a generation.
    pub fn changes_since(&self, generation: &Generation) -> Vec<PackageChange> {
        let now = match Contents::read(&self.venv) {
            Some(contents) => contents.installed,
            None => Installed {
                python_minor: generation.installed.python_minor,
                ..Installed::default()
            },
        };
        now.changes_since(&generation.installed)
    }

    /// Returns `None` if no generation has passed, or if nothing has changed since.
    pub fn since_last_pass(&self) -> Option<SinceLastPass> {
        let passed = self.last_pass()?;
        let changes = self.changes_since(passed);
        if changes.is_empty() {
            return None;
        }
        Some(SinceLastPass {
            generation: passed.number,
            changes,
        })
    }

    /// Returns the generation that was asked for; else the last earlier one that passed; else the
    /// one before. The current one counts as earlier once the venv has moved on from it.
    pub fn rollback_target(&self, asked: Option<u32>, is_unfinished: bool) -> Result<&Generation> {
        if let Some(number) = asked {
            return self
                .get(number)
                .ok_or_else(|| self.no_such_generation(number));
        }
        let mut earlier = self.lineage();
        if let Some(current) = self.current()
            && !is_unfinished
            && self.changes_since(current).is_empty()
        {
            earlier.remove(0);
        }
        let mut passed = earlier.iter().find(|generation| generation.verified);
        // After `up --exact`, the venv is as it was at its last pass, and going there would undo
        // nothing. What the user wants back is the venv as that command found it.
        if !is_unfinished
            && earlier.first().is_some_and(|before| before.is_as_found())
            && passed.is_some_and(|passed| self.changes_since(passed).is_empty())
        {
            passed = None;
        }
        match passed.or(earlier.first()) {
            Some(generation) => Ok(generation),
            None => Err(Error::bad_input(
                ErrorKind::NoGeneration,
                format!(
                    "{} has no earlier generation to return to",
                    self.venv.path().display()
                ),
                format!("`{}` lists those that it has", self.venv.command("history")),
            )),
        }
    }

    /// Returns the latest generation with the user's own changes that lies between the current one
    /// and `target`.
    pub fn users_changes_since(&self, target: &Generation) -> Option<&Generation> {
        self.lineage().into_iter().find(|generation| {
            generation.is_as_found() && generation.ancestors.contains(&target.number)
        })
    }

    fn no_such_generation(&self, number: u32) -> Error {
        let numbers: Vec<u32> = self
            .generations()
            .iter()
            .map(|generation| generation.number)
            .collect();
        let fix = if numbers.is_empty() {
            "it has none yet: the next change records the first".to_owned()
        } else {
            format!("it has {}", some_of(numbers, 10, ", "))
        };
        let message = format!("{} has no generation {number}", self.venv.path().display());
        Error::bad_input(ErrorKind::NoGeneration, message, fix)
    }

    /// Returns the copy of the lock that a generation was built from, if it was built from one.
    pub fn lock_file(&self, generation: &Generation) -> Option<PathBuf> {
        let key = PackageStore::lock_key(generation.receipt.lock.as_ref()?);
        Some(PackageStore::new(&self.venv).folder(&key))
    }

    /// Returns the size of the packages that only the other generations need.
    pub fn bytes(&self) -> u64 {
        PackageStore::new(&self.venv).bytes_beyond(&keys_of(self.current()))
    }

    /// Makes the venv's contents the current generation. A new one is added only if the packages
    /// or the edits differ, so that a repair does not push a useful generation out.
    pub(crate) fn record(
        &mut self,
        contents: &Contents,
        receipt: Receipt,
        edits: Vec<Edit>,
        command: Option<&str>,
    ) -> Result<()> {
        if let Some(digest) = &receipt.lock {
            let copy = PackageStore::new(&self.venv).folder(&PackageStore::lock_key(digest));
            if !copy.exists() && self.venv.pylock_copy().exists() {
                files::link_or_copy(&self.venv.pylock_copy(), &copy)?;
            }
        }
        if let Some(current) = self.current_mut()
            && current.installed == contents.installed
            && current.edits == edits
        {
            current.receipt = receipt;
            return Ok(());
        }

        let changes = match self.current() {
            Some(parent) => contents.installed.changes_since(&parent.installed),
            None => contents.installed.changes_since(&Installed::default()),
        };
        let ancestors = self
            .lineage()
            .iter()
            .map(|generation| generation.number)
            .collect();
        self.file.latest = self.file.latest.saturating_add(1);
        self.file.current = self.file.latest;
        self.file.generations.push(Generation {
            number: self.file.latest,
            date: jiff::Timestamp::now()
                .strftime("%Y-%m-%d %H:%M UTC")
                .to_string(),
            command: command.map(str::to_owned),
            verified: false,
            changes,
            ancestors,
            installed: contents.installed.clone(),
            receipt,
            edits,
        });
        Ok(())
    }

    /// Returns the edits that torchup has made to a profile, up to the current generation.
    pub(crate) fn edits_for(&self, origin: &Origin) -> Vec<Edit> {
        match self.current() {
            Some(current)
                if self.venv.editable_profile(&current.receipt.origin)
                    == self.venv.editable_profile(origin) =>
            {
                current.edits.clone()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn return_to(&mut self, number: u32) {
        self.file.current = number;
    }

    pub(crate) fn mark_current_as_verified(&mut self) {
        if let Some(current) = self.current_mut() {
            current.verified = true;
        }
    }

    fn current_mut(&mut self) -> Option<&mut Generation> {
        let number = self.file.current;
        self.file
            .generations
            .iter_mut()
            .find(|generation| generation.number == number)
    }

    /// Writes the file, unless it is up to date.
    pub(crate) fn write(&self) -> Result<()> {
        let path = Self::path(&self.venv);
        let json = serde_json::to_vec(&self.file)
            .map_err(|cause| Error::io("write", &path, &cause.into()))?;
        if fs::read(&path).unwrap_or_default() != json {
            files::write_atomically(&path, &json)?;
            modes::open_like_the_venv(&self.venv, &path);
        }
        Ok(())
    }

    /// Writes the file without the old generations, and deletes the packages that only they had.
    pub(crate) fn write_and_prune(&mut self) -> Result<()> {
        let mut kept = vec![self.file.current];
        // A rollback goes to the pass before the current one, or else to its parent. After many
        // rollbacks, the parent is no longer among the latest.
        let lineage = self.lineage();
        if let Some(parent) = lineage.get(1) {
            kept.push(parent.number);
        }
        if let Some(pass) = lineage
            .iter()
            .skip(1)
            .find(|generation| generation.verified)
        {
            kept.push(pass.number);
        }
        for generation in self.generations().iter().rev().take(GENERATIONS_KEPT) {
            kept.push(generation.number);
        }
        self.keep_only(&kept)
    }

    /// Forgets every generation but the current one.
    pub(crate) fn clear(&mut self) -> Result<()> {
        self.keep_only(&[self.file.current])
    }

    fn keep_only(&mut self, numbers: &[u32]) -> Result<()> {
        self.file
            .generations
            .retain(|generation| numbers.contains(&generation.number));
        self.write()?;
        PackageStore::new(&self.venv).retain(&keys_of(self.generations()))
    }
}

/// Returns all that these generations need of the store.
fn keys_of<'a>(generations: impl IntoIterator<Item = &'a Generation>) -> HashSet<String> {
    let mut keys = HashSet::new();
    for generation in generations {
        for package in generation.installed.packages.values() {
            keys.insert(package.key.clone());
        }
        keys.extend(
            generation
                .receipt
                .lock
                .as_deref()
                .map(PackageStore::lock_key),
        );
    }
    keys
}
