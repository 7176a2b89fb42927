//! Finds the user's own requirements in what uv says when it cannot resolve them.

use pep508_rs::PackageName;
use torchup_base::Error;
use torchup_base::text::some_of;
use torchup_profile::Requirement;

use crate::package_set::name_in;

/// Returns the packages that uv's error names together with a version or a range.
pub(crate) fn packages_named(error: &Error) -> Vec<PackageName> {
    let text = error.excerpt.join(" ");
    let words: Vec<&str> = text.split_whitespace().collect();
    let mut names = Vec::new();
    for (index, word) in words.iter().enumerate() {
        // A package without a range stands in "you require NAME" or "all versions of NAME".
        let follows_cue = index > 0 && ["require", "of"].contains(&words[index - 1]);
        if follows_cue || word.contains(['=', '<', '>']) {
            names.extend(name_in(word));
        }
    }
    names
}

/// Cites those of `requirements` that uv's error names, each with its file and line.
pub(crate) fn cite_named<'a>(
    error: &Error,
    requirements: impl IntoIterator<Item = &'a Requirement>,
) -> Option<String> {
    let names = packages_named(error);
    let mut cited = Vec::new();
    for requirement in requirements {
        if names.contains(&requirement.name) {
            cited.push(requirement.cite());
        }
    }
    if cited.is_empty() {
        None
    } else {
        Some(some_of(cited, 4, ", "))
    }
}
