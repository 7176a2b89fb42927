//! Changes the requirements in a project's own files, in memory.

use std::cmp::Reverse;
use std::path::Path;

use pep508_rs::PackageName;
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::Host;
use torchup_profile::{Choice, Draft, Edit, Profile, Requirement};

use crate::conda::{CondaFile, Dependency, line_of};
use crate::contents::Entry;
use crate::file::File;
use crate::locate::Kind;
use crate::pyproject::Manifest;
use crate::reader::Reader;
use crate::replacement::Replacement;
use crate::requirements::comment_start;
use crate::script;

#[derive(Clone)]
pub struct ProjectEditor<'a> {
    reader: Reader<'a>,
    host: &'a Host,
    /// The project's file comes first, and then each included file that has been edited.
    drafts: Vec<Draft>,
}

impl<'a> ProjectEditor<'a> {
    pub fn new(reader: Reader<'a>, host: &'a Host) -> Result<Self> {
        Ok(Self {
            drafts: vec![Draft::read(&reader.file.path)?],
            reader,
            host,
        })
    }

    /// Returns the profile with the edits so far.
    pub fn profile(&self) -> Result<Profile> {
        self.reader.profile_with(self.host, &self.drafts)
    }

    pub fn edits(&self) -> Vec<Edit> {
        let mut edits = self.drafts[0].edits().to_vec();
        for draft in &self.drafts[1..] {
            for edit in draft.edits() {
                let mut edit = edit.clone();
                edit.file = Some(draft.path().to_owned());
                edits.push(edit);
            }
        }
        edits
    }

    /// Makes `requirements` the project's only ones on the package `name`, where that one stands.
    pub fn set_requirements(
        &mut self,
        name: &PackageName,
        requirements: &[Requirement],
    ) -> Result<()> {
        let file = self
            .reader
            .files(&self.drafts)
            .read(&self.reader.file.path)?;
        match self.reader.file.kind {
            Kind::Pyproject => self.set_in_pyproject(&file, name, requirements),
            Kind::Script => self.set_in_script(&file, name, requirements),
            Kind::Requirements | Kind::Conda => self.set_in_lines(&file, name, requirements),
            Kind::SetupPy | Kind::Profile => Err(not_listed(&file)),
        }
    }

    fn set_in_pyproject(
        &mut self,
        file: &File,
        name: &PackageName,
        requirements: &[Requirement],
    ) -> Result<()> {
        let manifest: Manifest = file.parse_toml()?;
        let Some(project) = &manifest.project else {
            return Err(not_listed(file));
        };
        let included = self
            .profile()?
            .project
            .map(|project| project.included)
            .unwrap_or_default();
        let mut lists = vec![vec!["project", "dependencies"]];
        for extra in project.optional_dependencies.keys() {
            if extra
                .parse()
                .is_ok_and(|name| included.contains(&Choice::Extra(name)))
            {
                lists.push(vec!["project", "optional-dependencies", extra]);
            }
        }
        for group in manifest.dependency_groups.keys() {
            if group
                .parse()
                .is_ok_and(|name| included.contains(&Choice::Group(name)))
            {
                lists.push(vec!["dependency-groups", group]);
            }
        }

        let draft = &mut self.drafts[0];
        let mut replacement = Replacement::new(requirements);
        for keys in &lists {
            let mut new = Vec::new();
            for old in draft
                .listed(keys, name)
                .iter()
                .filter_map(|text| text.parse().ok())
            {
                new.extend(replacement.successor_of(&old));
            }
            draft.set_in_list(keys, name, &new);
        }
        let unplaced = replacement.into_unplaced();
        if unplaced.is_empty() {
            return Ok(());
        }
        if manifest.is_dynamic("dependencies") {
            return Err(not_listed(file));
        }
        let mut all: Vec<Requirement> = draft
            .listed(&lists[0], name)
            .iter()
            .filter_map(|text| text.parse().ok())
            .collect();
        all.extend(unplaced);
        draft.set_in_list(&lists[0], name, &all);
        Ok(())
    }

    fn set_in_script(
        &mut self,
        file: &File,
        name: &PackageName,
        requirements: &[Requirement],
    ) -> Result<()> {
        let block = script::block_lines(file)?;
        let old = script::uncommented(file, block.clone());
        let mut metadata = Draft::from_text(old.clone());
        metadata.set_in_list(&["dependencies"], name, requirements);

        // Only the lines that differ are replaced, so that a later edit by hand gets in no one's way.
        let old: Vec<&str> = old.lines().collect();
        let new: Vec<&str> = metadata.text().lines().collect();
        let head = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
        let tail = old[head..]
            .iter()
            .rev()
            .zip(new[head..].iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let added = new[head..new.len() - tail]
            .iter()
            .map(|line| format!("# {line}").trim_end().to_owned());
        self.drafts[0].replace_lines(block.start + head..block.end - tail, added.collect());
        Ok(())
    }

    fn set_in_lines(
        &mut self,
        file: &File,
        name: &PackageName,
        requirements: &[Requirement],
    ) -> Result<()> {
        let contents = self
            .reader
            .read_list(self.reader.files(&self.drafts), file)?;
        if !contents.project.hashes.is_empty() && !requirements.is_empty() {
            return Err(Error::bad_input(
                ErrorKind::BadProject,
                format!(
                    "{} has hashes, and pip would refuse it with a line that has none",
                    file.name
                ),
                "change the file that it was compiled from, compile it again, then run `torchup up`",
            ));
        }
        let mut replacement = Replacement::new(requirements);
        // The last lines go first, so that the others keep their numbers.
        let mut entries = contents.entries;
        entries.retain(|entry| entry.requirement.name == *name);
        entries.sort_by_key(|entry| Reverse(entry.lines.start));
        for entry in &entries {
            // A conda package gives way to one in the pip section, which can hold any requirement.
            let successor = if entry.is_conda {
                None
            } else {
                replacement.successor_of(&entry.requirement)
            };
            if successor
                .as_ref()
                .is_none_or(|new| new.to_string() != entry.requirement.to_string())
            {
                self.replace_entry(entry, successor.as_slice())?;
            }
        }
        let requirements = &replacement.into_unplaced();
        if requirements.is_empty() {
            return Ok(());
        }
        if self.reader.file.kind == Kind::Conda {
            return self.append_to_pip_section(requirements);
        }
        let end = self.drafts[0].text().lines().count();
        self.drafts[0].replace_lines(
            end..end,
            requirements.iter().map(ToString::to_string).collect(),
        );
        Ok(())
    }

    fn replace_entry(&mut self, entry: &Entry, requirements: &[Requirement]) -> Result<()> {
        let is_yaml = Kind::from_path(&entry.file) == Some(Kind::Conda);
        let draft = self.draft_of(&entry.file)?;
        let old = draft
            .text()
            .lines()
            .nth(entry.lines.start)
            .unwrap_or("")
            .to_owned();
        let mut lines = Vec::new();
        if is_yaml {
            let indent = item_indent(&old, &entry.file)?;
            lines.extend(
                requirements
                    .iter()
                    .map(|requirement| yaml_item(indent, requirement)),
            );
        } else {
            lines.extend(requirements.iter().map(ToString::to_string));
        }
        if let Some(first) = lines.first_mut() {
            let content = old[..comment_start(&old)].trim_end();
            *first += old[content.len()..].trim_end();
        }
        draft.replace_lines(entry.lines.clone(), lines);
        Ok(())
    }

    fn append_to_pip_section(&mut self, requirements: &[Requirement]) -> Result<()> {
        let file = self
            .reader
            .files(&self.drafts)
            .read(&self.reader.file.path)?;
        let environment = CondaFile::parse(&file)?;
        let text_of = |line: usize| file.text.lines().nth(line - 1).unwrap_or("");
        let mut dependencies = environment.dependencies.iter();
        let pip = dependencies.find(|dependency| matches!(dependency.value, Dependency::Pip(_)));
        let Some(anchor) = pip.or(environment.dependencies.last()) else {
            return Err(not_listed(&file));
        };

        let mut after = line_of(anchor);
        let outer_indent = item_indent(text_of(after), &file.path)?;
        let mut indent = format!("{outer_indent}    ");
        let mut lines = Vec::new();
        match &anchor.value {
            Dependency::Conda(_) => lines.push(format!("{outer_indent}- pip:")),
            Dependency::Pip(items) => {
                if let Some(last) = items.last() {
                    after = line_of(last);
                    item_indent(text_of(after), &file.path)?.clone_into(&mut indent);
                }
            }
        }
        lines.extend(
            requirements
                .iter()
                .map(|requirement| yaml_item(&indent, requirement)),
        );
        self.drafts[0].replace_lines(after..after, lines);
        Ok(())
    }

    fn draft_of(&mut self, path: &Path) -> Result<&mut Draft> {
        let index = match self.drafts.iter().position(|draft| draft.path() == path) {
            Some(index) => index,
            None => {
                self.drafts.push(Draft::read(path)?);
                self.drafts.len() - 1
            }
        };
        Ok(&mut self.drafts[index])
    }
}

/// Returns the spaces before a YAML list's item, which must have its line to itself.
fn item_indent<'l>(line: &'l str, file: &Path) -> Result<&'l str> {
    let item = line.trim_start();
    let is_in_brackets = item.starts_with("- pip:") && item.contains('[');
    if !item.starts_with("- ") || is_in_brackets {
        let message = format!(
            "{} has a list in brackets, which torchup cannot edit",
            file.display()
        );
        return Err(Error::bad_input(
            ErrorKind::BadProject,
            message,
            "edit it by hand, then run `torchup up`",
        ));
    }
    Ok(&line[..line.len() - item.len()])
}

fn yaml_item(indent: &str, requirement: &Requirement) -> String {
    let text = requirement.to_string();
    if text.contains(": ") || text.contains(" #") {
        format!("{indent}- '{}'", text.replace('\'', "''"))
    } else {
        format!("{indent}- {text}")
    }
}

fn not_listed(file: &File) -> Error {
    Error::bad_input(
        ErrorKind::BadProject,
        format!(
            "{} does not list its packages in a way that torchup can edit",
            file.name
        ),
        "edit the project's list by hand, then run `torchup up`",
    )
}
