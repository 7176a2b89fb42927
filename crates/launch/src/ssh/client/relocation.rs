//! Points the absolute paths in a profile, a lock or a project's file to the copies of their files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use url::Url;

use crate::ssh::protocol::mirrored;

/// Returns `text` with each of `paths` replaced by its copy under `root`, or `None` if it has none.
pub(super) fn relocate(
    text: &str,
    paths: &BTreeSet<PathBuf>,
    root: &Path,
    home: &Path,
) -> Option<String> {
    let mut replacements = Vec::new();
    for path in paths {
        replacements.extend(spellings(path, &mirrored(root, path), home));
    }
    replacements.retain(|(old, _)| text.contains(old));

    let mut new_text = String::new();
    let mut copied = 0;
    for (start, _) in text.char_indices() {
        if start < copied || text[..start].ends_with(|c| is_in_name(c) || c == '/' || c == '~') {
            continue;
        }
        for (old, new) in &replacements {
            if let Some(after) = text[start..].strip_prefix(old.as_str())
                && !after.starts_with(is_in_name)
            {
                new_text.push_str(&text[copied..start]);
                new_text.push_str(new);
                copied = start + old.len();
                break;
            }
        }
    }
    if copied == 0 {
        return None;
    }
    Some(new_text + &text[copied..])
}

/// Returns each way in which a file can write `path`, with the same for `copy`.
fn spellings(path: &Path, copy: &Path, home: &Path) -> Vec<(String, String)> {
    let copy_text = copy.display().to_string();
    let mut spellings = vec![(path.display().to_string(), copy_text.clone())];
    if let Ok(in_home) = path.strip_prefix(home) {
        spellings.push((format!("~/{}", in_home.display()), copy_text));
    }
    if let (Ok(url), Ok(copy_url)) = (Url::from_file_path(path), Url::from_file_path(copy)) {
        spellings.push((url.into(), copy_url.into()));
    }
    spellings
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relocated(text: &str) -> Option<String> {
        let paths = BTreeSet::from(["/home/a/my lib".into(), "/opt/x".into()]);
        relocate(text, &paths, Path::new("/copy"), Path::new("/home/a"))
    }

    #[test]
    fn every_spelling_of_a_sent_path_is_replaced() {
        assert_eq!(
            relocated("'~/my lib' -e /opt/x/sub\nb @ file:///home/a/my%20lib").unwrap(),
            "'/copy/home/a/my lib' -e /copy/opt/x/sub\nb @ file:///copy/home/a/my%20lib"
        );
    }

    #[test]
    fn a_path_that_only_contains_a_sent_one_is_left_alone() {
        assert_eq!(
            relocated("/opt/xy /usr/opt/x ../opt/x https://h/opt/x"),
            None
        );
    }
}
