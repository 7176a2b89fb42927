//! One change to the text of a profile, which can be stored, undone and made again.

use std::ops::Range;
use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use serde::{Deserialize, Serialize};
use toml_edit::{Array, DocumentMut, Item, Table, Value};
use torchup_base::{digest, public_requirement};

use crate::lines;
use crate::values::unnamed::Package;

/// Generations store this, so its fields are part of their format.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Edit {
    pub(crate) key: Key,
    /// The values that the key loses. In a list, all values of an edit are about one package.
    pub(crate) removed: Vec<String>,
    pub(crate) added: Vec<String>,
    /// With this, undoing the edit gives back the very bytes, comments and layout included.
    splice: Option<Splice>,
    /// The file to edit, where that is not the profile's own but one that it includes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Key {
    Packages,
    Without,
    TorchVersion,
    /// A list of requirements under these keys, as `project.dependencies` is.
    List(Vec<String>),
    /// The values are whole lines of a file that is not TOML. Where none is removed, the new ones
    /// go after the line that has this hash, or without one at the end.
    Lines {
        after: Option<String>,
    },
}

/// The piece of text that an edit exchanges. The rest is not kept, because it can hold secrets.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Splice {
    start: usize,
    old: String,
    new: String,
    /// The hashes of the whole text before and after.
    old_hash: String,
    new_hash: String,
}

impl Edit {
    /// Makes an edit that is meant for `text`.
    pub(crate) fn new(key: Key, removed: Vec<String>, added: Vec<String>, text: &str) -> Self {
        let mut edit = Self {
            key,
            removed,
            added,
            splice: None,
            file: None,
        };
        edit.splice = Some(Splice::between(text, &edit.apply(text)));
        edit
    }

    /// Makes an edit that puts `added` in place of these lines of `text`, which count from 0.
    pub(crate) fn of_lines(range: Range<usize>, added: Vec<String>, text: &str) -> Self {
        let mut all: Vec<String> = text.lines().map(str::to_owned).collect();
        let after = range
            .start
            .checked_sub(1)
            .map(|index| lines::hash(&all[index]));
        let removed = all.splice(range, added.clone()).collect();
        let new: String = all.iter().flat_map(|line| [line.as_str(), "\n"]).collect();
        Self {
            key: Key::Lines { after },
            removed,
            added,
            splice: Some(Splice::between(text, &new)),
            file: None,
        }
    }

    /// Returns the edit that undoes this one.
    pub fn inverse(&self) -> Self {
        Self {
            key: self.key.clone(),
            file: self.file.clone(),
            removed: self.added.clone(),
            added: self.removed.clone(),
            splice: self.splice.clone().map(|splice| Splice {
                start: splice.start,
                old: splice.new,
                new: splice.old,
                old_hash: splice.new_hash,
                new_hash: splice.old_hash,
            }),
        }
    }

    /// Says whether one of its requirements holds a login.
    pub fn has_credentials(&self) -> bool {
        let mut values = self.removed.iter().chain(&self.added);
        values.any(|value| public_requirement(value) != *value)
    }

    /// Returns the edit as it may be stored.
    pub fn without_credentials(&self) -> Self {
        let mut public = self.clone();
        if self.has_credentials() {
            public.splice = None;
            for value in public.removed.iter_mut().chain(&mut public.added) {
                *value = public_requirement(value);
            }
        }
        public
    }

    /// Returns the package whose address this edit writes without the credential that it had.
    pub fn package_lacking_credentials(&self) -> Option<PackageName> {
        // Only `without_credentials` makes an edit that has no splice.
        if self.splice.is_some() {
            return None;
        }
        name_in(self.added.iter().find(|value| value.contains("://"))?)
    }

    /// Returns `text` with the edit made. What the user has changed since in the same place stays.
    pub(crate) fn apply(&self, text: &str) -> String {
        if let Some(splice) = &self.splice
            && let Some(spliced) = splice.apply(text)
        {
            return spliced;
        }
        if let Key::Lines { after } = &self.key {
            return lines::apply(text, &self.removed, &self.added, after.as_deref());
        }
        // A draft refuses text that is not TOML when it reads it.
        let Ok(mut document) = text.parse::<DocumentMut>() else {
            return text.to_owned();
        };
        match &self.key {
            Key::Packages => self.edit_list(document.as_item_mut(), "packages"),
            Key::Without => self.edit_list(document.as_item_mut(), "without"),
            Key::List(keys) => self.edit_nested_list(&mut document, keys),
            Key::Lines { .. } => {}

            Key::TorchVersion => self.edit_torch_version(&mut document),
        }
        document.to_string()
    }

    fn edit_nested_list(&self, document: &mut DocumentMut, keys: &[String]) {
        let Some((last, tables)) = keys.split_last() else {
            return;
        };
        let mut item = document.as_item_mut();
        for key in tables {
            match item
                .as_table_like_mut()
                .and_then(|table| table.get_mut(key))
            {
                Some(inner) => item = inner,
                None => return,
            }
        }
        self.edit_list(item, last);
    }

    fn edit_list(&self, table: &mut Item, key: &str) {
        let Some(table) = table.as_table_like_mut() else {
            return;
        };
        if !table.contains_key(key) && !self.added.is_empty() {
            table.insert(key, toml_edit::value(Array::new()));
        }
        let Some(list) = table.get_mut(key).and_then(Item::as_array_mut) else {
            return;
        };
        let name = self
            .removed
            .iter()
            .chain(&self.added)
            .find_map(|value| name_in(value));
        let removed: Vec<String> = self
            .removed
            .iter()
            .map(|value| public_requirement(value))
            .collect();
        let mut places = Vec::new();
        for (index, value) in list.iter().enumerate() {
            let text = value.as_str().unwrap_or("");
            if name_in(text) != name {
                continue;
            }
            if !removed.contains(&public_requirement(text)) {
                return;
            }
            places.push(index);
        }

        for (&index, text) in places.iter().zip(&self.added) {
            list.replace(index, text);
        }
        for &index in places.iter().skip(self.added.len()).rev() {
            remove_keeping_comments(list, index);
        }
        for text in self.added.iter().skip(places.len()) {
            append_like_the_others(list, text);
        }
    }

    fn edit_torch_version(&self, document: &mut DocumentMut) {
        if torch_version_in(document) != self.removed.first().map(String::as_str) {
            return;
        }
        let torch = document.entry("torch").or_insert(Item::Table(Table::new()));
        let Some(table) = torch.as_table_like_mut() else {
            return;
        };
        let Some(version) = self.added.first() else {
            table.remove("version");
            return;
        };
        match table.get_mut("version").and_then(Item::as_value_mut) {
            Some(value) => {
                let decor = value.decor().clone();
                *value = Value::from(version);
                *value.decor_mut() = decor;
            }
            None => {
                table.insert("version", toml_edit::value(version));
            }
        }
    }
}

impl Splice {
    fn between(old: &str, new: &str) -> Self {
        let start = common_bytes(old.chars(), new.chars());
        let tail = common_bytes(old[start..].chars().rev(), new[start..].chars().rev());
        Self {
            start,
            old: old[start..old.len() - tail].to_owned(),
            new: new[start..new.len() - tail].to_owned(),
            old_hash: digest::key([old]),
            new_hash: digest::key([new]),
        }
    }

    /// Returns `None` unless `text` is the one that the splice was made for.
    fn apply(&self, text: &str) -> Option<String> {
        if digest::key([text]) != self.old_hash {
            return None;
        }
        let (head, rest) = text.split_at_checked(self.start)?;
        let tail = rest.strip_prefix(&self.old)?;
        Some(format!("{head}{}{tail}", self.new))
    }
}

/// Returns the length of what two texts begin with alike.
fn common_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b)
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum()
}

pub(crate) fn name_in(requirement: &str) -> Option<PackageName> {
    match Package::parse(requirement, Path::new("/")) {
        Ok(Package::Named(requirement)) => Some(requirement.name.clone()),
        Ok(Package::Unnamed(_)) | Err(_) => None,
    }
}

pub(crate) fn torch_version_in(document: &DocumentMut) -> Option<&str> {
    document.get("torch")?.get("version")?.as_str()
}

/// Returns the spaces, line breaks and comments that stand before a value in a list.
fn text_before(value: &Value) -> &str {
    value
        .decor()
        .prefix()
        .and_then(|raw| raw.as_str())
        .unwrap_or("")
}

fn text_after(value: &Value) -> &str {
    value
        .decor()
        .suffix()
        .and_then(|raw| raw.as_str())
        .unwrap_or("")
}

/// A comment at the end of a line counts as standing before the next value, so the text around a
/// value that goes is handed on to what follows it.
fn remove_keeping_comments(list: &mut Array, index: usize) {
    let old = list.remove(index);
    let before = text_before(&old);
    match list.get_mut(index) {
        Some(next) => {
            let rest = format!("{}{}", text_after(&old), text_before(next));
            next.decor_mut().set_prefix(join_gaps(before, &rest));
        }
        None => {
            let rest = format!(
                "{}{}",
                text_after(&old),
                list.trailing().as_str().unwrap_or("")
            );
            let is_blank = before.trim().is_empty() && rest.is_empty();
            if !is_blank {
                list.set_trailing(join_gaps(before, &rest));
            }
        }
    }
}

/// Joins the gaps on both sides of a value that is gone, without leaving an empty line.
fn join_gaps(before: &str, after: &str) -> String {
    if after.trim_start_matches([' ', '\t']).starts_with('#') {
        format!("{before}{}", after.trim_start())
    } else if let Some((lines, _indent)) = before.rsplit_once('\n')
        && after.contains('\n')
    {
        format!("{lines}{after}")
    } else if after.contains('\n') {
        after.to_owned()
    } else {
        before.to_owned()
    }
}

/// Gives the value a line of its own if the last one has that.
fn append_like_the_others(list: &mut Array, text: &str) {
    let mut value = Value::from(text);
    let mut end = list.trailing().as_str().unwrap_or("").to_owned();
    let mut gap = String::new();
    if let Some(last) = list.iter_mut().last() {
        gap = match text_before(last).rsplit_once('\n') {
            Some((_, indent)) => format!("\n{indent}"),
            None => " ".into(),
        };
        end.insert_str(0, text_after(last));
        last.decor_mut().set_suffix("");
    }
    // The comments at the end of the list stay with the lines that they were on.
    if let Some((comments, closing_indent)) = end.rsplit_once('\n') {
        if !gap.starts_with('\n') {
            gap = "\n    ".into();
        }
        gap.insert_str(0, comments);
        end = format!("\n{closing_indent}");
    }
    value.decor_mut().set_prefix(gap);
    list.push_formatted(value);
    list.set_trailing(end);
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMENTED: &str =
        "# top\npackages = [\n  \"a==1\", # why a\n  # about b\n  \"b\", # why b\n]\n";

    fn edit(removed: &[&str], added: &[&str], text: &str) -> Edit {
        let owned = |values: &[&str]| values.iter().map(|&value| value.to_owned()).collect();
        Edit::new(Key::Packages, owned(removed), owned(added), text)
    }

    #[test]
    fn every_comment_stays_and_every_edit_is_undone_exactly() {
        let cases: [(&str, &[&str], &[&str], &str); 9] = [
            (
                COMMENTED,
                &[],
                &["c"],
                "# top\npackages = [\n  \"a==1\", # why a\n  # about b\n  \"b\", # why b\n  \"c\",\n]\n",
            ),
            (
                COMMENTED,
                &["a==1"],
                &["a==2"],
                "# top\npackages = [\n  \"a==2\", # why a\n  # about b\n  \"b\", # why b\n]\n",
            ),
            (
                COMMENTED,
                &["a==1"],
                &[],
                "# top\npackages = [\n  # why a\n  # about b\n  \"b\", # why b\n]\n",
            ),
            (
                COMMENTED,
                &["b"],
                &[],
                "# top\npackages = [\n  \"a==1\", # why a\n  # about b\n  # why b\n]\n",
            ),
            (
                "packages = [\"a\", \"b\"]\n",
                &["a"],
                &[],
                "packages = [\"b\"]\n",
            ),
            (
                "packages = [\"a\", \"b\"]\n",
                &["b"],
                &[],
                "packages = [\"a\"]\n",
            ),
            (
                "packages = [\"a\"] # all\n",
                &[],
                &["b"],
                "packages = [\"a\", \"b\"] # all\n",
            ),
            (
                "packages = [\n  \"a\" # why\n]\n",
                &[],
                &["b"],
                "packages = [\n  \"a\", # why\n  \"b\"\n]\n",
            ),
            (
                "python = \"3.12\"\n\n[env]\n",
                &[],
                &["a"],
                "python = \"3.12\"\npackages = [\"a\"]\n\n[env]\n",
            ),
        ];
        for (before, removed, added, after) in cases {
            let edit = edit(removed, added, before);
            assert_eq!(edit.apply(before), after);
            assert_eq!(edit.inverse().apply(after), before);
            assert_eq!(edit.apply(after), after, "making it twice changes nothing");
        }
    }

    #[test]
    fn undoing_keeps_what_the_user_has_written_since() {
        let undo = edit(&[], &["b"], "packages = [\"a\"]\n").inverse();
        assert_eq!(
            undo.apply("packages = [\"a\", \"b\", \"c\"]\n"),
            "packages = [\"a\", \"c\"]\n"
        );
        let repinned = "packages = [\"a\", \"b<2\"]\n";
        assert_eq!(undo.apply(repinned), repinned);
    }

    #[test]
    fn a_stored_edit_holds_no_login_and_still_undoes() {
        let edit = edit(
            &[],
            &["b @ https://me:hunter22@example.org/b.whl"],
            "packages = []\n",
        );
        let stored = edit.without_credentials();
        assert!(!format!("{stored:?}").contains("hunter22"));
        assert_eq!(
            stored.inverse().apply(&edit.apply("packages = []\n")),
            "packages = []\n"
        );
    }
}
