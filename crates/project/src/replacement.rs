//! Decides what becomes of each line on a package, which a project may list several times.

use torchup_profile::Requirement;

/// The new requirements on one package.
pub(crate) struct Replacement<'a> {
    new: &'a [Requirement],
    /// For each of them, whether some line has taken it.
    is_placed: Vec<bool>,
}

impl<'a> Replacement<'a> {
    pub(crate) fn new(new: &'a [Requirement]) -> Self {
        Self {
            new,
            is_placed: vec![false; new.len()],
        }
    }

    /// Returns what is to stand in the place of `old`, or `None` if that line goes.
    pub(crate) fn successor_of(&mut self, old: &Requirement) -> Option<Requirement> {
        let mut candidates: Vec<usize> = (0..self.new.len()).collect();
        candidates.retain(|&index| self.new[index].marker == old.marker);
        let index = candidates.into_iter().max_by_key(|&index| {
            let new = &self.new[index];
            (has_same_range(new, old), new.extras == old.extras)
        })?;
        self.is_placed[index] = true;

        let new = &self.new[index];
        let adds_extras = new.extras.iter().any(|extra| !old.extras.contains(extra));
        if adds_extras || new.url().is_some() {
            return Some(new.clone());
        }
        if has_same_range(new, old) {
            return Some(old.clone());
        }
        if old.extras.is_empty() {
            return Some(new.clone());
        }
        let range = new
            .version_or_url
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        Some(old.with_range(&range).unwrap_or_else(|_| new.clone()))
    }

    /// Returns the new requirements that need a line of their own.
    pub(crate) fn into_unplaced(self) -> Vec<Requirement> {
        let mut unplaced = Vec::new();
        for (requirement, is_placed) in self.new.iter().zip(self.is_placed) {
            if !is_placed {
                unplaced.push(requirement.clone());
            }
        }
        unplaced
    }
}

/// A profile has torch's pin without the label that the file gives it, and that is no change.
fn has_same_range(new: &Requirement, old: &Requirement) -> bool {
    match (new.pinned_version(), old.pinned_version()) {
        (Some(new), Some(old)) => new == old || *new == old.clone().without_local(),
        _ => new.version_or_url == old.version_or_url,
    }
}
