//! Exchanges whole lines of a file that the user may have changed since the edit was made.

use torchup_base::{digest, public_requirement};

/// Returns the hash by which a line is found again. The line itself may hold a secret.
pub(crate) fn hash(line: &str) -> String {
    digest::key([line])
}

/// Returns `text` with `added` in place of `removed`. A text that no longer has those lines, or
/// that has the new ones already, stays as it is.
pub(crate) fn apply(
    text: &str,
    removed: &[String],
    added: &[String],
    after: Option<&str>,
) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    let start = if !removed.is_empty() {
        find(&lines, removed)
    } else if find(&lines, added).is_some() {
        None
    } else if let Some(after) = after {
        lines
            .iter()
            .position(|line| hash(line) == after)
            .map(|index| index + 1)
    } else {
        Some(lines.len())
    };
    let Some(start) = start else {
        return text.to_owned();
    };
    lines.splice(
        start..start + removed.len(),
        added.iter().map(String::as_str),
    );
    lines.iter().flat_map(|line| [*line, "\n"]).collect()
}

fn find(lines: &[&str], wanted: &[String]) -> Option<usize> {
    lines.windows(wanted.len().max(1)).position(|window| {
        window
            .iter()
            .map(|line| public_requirement(line))
            .eq(wanted.iter().map(|line| public_requirement(line)))
    })
}
