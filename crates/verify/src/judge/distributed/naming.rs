//! Sentences about ranks. However many ranks there are, a sentence names only the first few.

use std::collections::HashMap;

use torchup_base::text::some_of;

use crate::rank_report::RankReport;

pub(super) const RANKS_NAMED: usize = 6;
const GROUPS_NAMED: usize = 3;

/// Names a rank, as in "5 (node2, GPU 1)".
pub(super) fn rank_label(report: &RankReport) -> String {
    if report.host.is_empty() {
        return report.rank.to_string();
    }
    match report.text("gpu") {
        Some(gpu) => format!("{} ({}, GPU {gpu})", report.rank, report.host),
        None => format!("{} ({})", report.rank, report.host),
    }
}

/// Collects what is wrong with the ranks of a job, and groups the ranks that have the same fault.
pub(super) struct FaultList<'a> {
    world_size: usize,
    groups: Vec<Group<'a>>,
}

struct Group<'a> {
    fault: String,
    members: Vec<&'a RankReport>,
}

impl<'a> FaultList<'a> {
    pub(super) fn new(world_size: usize) -> Self {
        Self {
            world_size,
            groups: Vec::new(),
        }
    }

    /// `fault` is the rest of a sentence that begins with the rank.
    pub(super) fn add(&mut self, report: &'a RankReport, fault: &str) {
        match self.groups.iter_mut().find(|group| group.fault == fault) {
            Some(group) => group.members.push(report),
            None => self.groups.push(Group {
                fault: fault.to_owned(),
                members: vec![report],
            }),
        }
    }

    /// Returns one sentence for each fault, or `None` if there are no faults.
    pub(super) fn describe(&self) -> Option<String> {
        if self.groups.is_empty() {
            return None;
        }
        let sentences = self.groups.iter().map(|group| self.describe_group(group));
        Some(some_of(sentences, GROUPS_NAMED, "; "))
    }

    fn describe_group(&self, Group { fault, members }: &Group) -> String {
        if let [only] = members[..] {
            return format!("rank {} {fault}", rank_label(only));
        }
        if members.len() == self.world_size {
            return format!("every rank {fault}");
        }
        let labels = members.iter().map(|report| rank_label(report));
        format!(
            "each of ranks {} {fault}",
            some_of(labels, RANKS_NAMED, ", ")
        )
    }
}

/// Describes the ranks whose fact `key` differs from that of most ranks, if there are any.
/// `word_fault` is given a rank's own value and the usual one.
pub(super) fn describe_outliers(
    ranks: &[RankReport],
    key: &str,
    word_fault: impl Fn(&str, &str) -> String,
) -> Option<String> {
    let usual = most_common_value(ranks, key)?;
    let mut faults = FaultList::new(ranks.len());
    for report in ranks {
        if let Some(value) = report.text(key)
            && value != usual
        {
            faults.add(report, &word_fault(value, usual));
        }
    }
    faults.describe()
}

fn most_common_value<'a>(ranks: &'a [RankReport], key: &str) -> Option<&'a str> {
    let values: Vec<&str> = ranks.iter().filter_map(|report| report.text(key)).collect();
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for value in &values {
        *counts.entry(value).or_default() += 1;
    }
    // `max_by_key` takes the last of equals, so in reverse a tie goes to the lowest rank.
    values.into_iter().rev().max_by_key(|value| counts[value])
}
