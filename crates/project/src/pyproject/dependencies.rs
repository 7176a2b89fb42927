//! Lists the requirements of a project with some of its extras and groups.

use pep508_rs::MarkerTree;
use toml::Value;
use torchup_base::secrets::mask_credentials_in;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::{Choice, Name, Package, Requirement};

use super::manifest::{Manifest, list, lookup, text};
use crate::file::File;

const FIX: &str = "write a requirement such as \"numpy>=2\"";

pub(super) struct Dependencies<'a> {
    file: &'a File,
    manifest: &'a Manifest,
    pub(super) requirements: Vec<Requirement>,
    /// The extras and groups that have been added, each under a marker.
    pub(super) added: Vec<(Choice, MarkerTree)>,
    /// The groups that are being added, each included by the one before.
    open_groups: Vec<Name>,
}

impl<'a> Dependencies<'a> {
    pub(super) fn new(file: &'a File, manifest: &'a Manifest) -> Self {
        Self {
            file,
            manifest,
            requirements: Vec::new(),
            added: Vec::new(),
            open_groups: Vec::new(),
        }
    }

    /// Adds `project.dependencies`.
    pub(super) fn add_own(&mut self) -> Result<()> {
        for value in self
            .manifest
            .project
            .iter()
            .flat_map(|project| &project.dependencies)
        {
            self.add_text(
                value.get_ref(),
                self.file.line_at(value.span().start),
                &MarkerTree::TRUE,
            )?;
        }
        Ok(())
    }

    pub(super) fn add_choice(&mut self, choice: &Choice) -> Result<()> {
        self.add_under(choice, &MarkerTree::TRUE)
    }

    fn add_under(&mut self, choice: &Choice, marker: &MarkerTree) -> Result<()> {
        let entry = (choice.clone(), marker.clone());
        if self.added.contains(&entry) {
            return Ok(());
        }
        self.added.push(entry);
        match choice {
            Choice::Extra(name) => self.add_extra(name, marker),
            Choice::Group(name) => self.add_group(name),
        }
    }

    fn add_extra(&mut self, name: &Name, marker: &MarkerTree) -> Result<()> {
        let extras = self
            .manifest
            .project
            .as_ref()
            .map(|project| &project.optional_dependencies);
        let Some(values) = extras.and_then(|extras| lookup(extras, name)) else {
            return Err(self.unknown(
                "extra",
                name,
                extras.iter().flat_map(|extras| extras.keys()).collect(),
            ));
        };
        for value in values {
            self.add_text(
                value.get_ref(),
                self.file.line_at(value.span().start),
                marker,
            )?;
        }
        Ok(())
    }

    fn add_group(&mut self, name: &Name) -> Result<()> {
        let groups = &self.manifest.dependency_groups;
        let mut is_known = false;
        // This is where uv kept the group before there was a standard.
        if name.normalized.as_ref() == "dev" {
            for value in list(self.manifest.tool.uv.get("dev-dependencies"))
                .iter()
                .filter_map(Value::as_str)
            {
                self.add_text(value, self.file.line_of(value), &MarkerTree::TRUE)?;
                is_known = true;
            }
        }
        let Some(values) = lookup(groups, name) else {
            if is_known {
                return Ok(());
            }
            return Err(self.unknown("group", name, groups.keys().collect()));
        };

        self.open_groups.push(name.clone());
        for value in values {
            let line = self.file.line_at(value.span().start);
            if let Some(requirement) = value.get_ref().as_str() {
                self.add_text(requirement, line, &MarkerTree::TRUE)?;
                continue;
            }
            let Some(Ok(included)) = text(value.get_ref(), "include-group").map(str::parse::<Name>)
            else {
                return Err(self.file.error(
                    line,
                    "expected a requirement or { include-group = \"NAME\" }",
                    FIX,
                ));
            };
            if self.open_groups.contains(&included) {
                return Err(self.file.error(
                    line,
                    format!("including the group {included} makes a cycle"),
                    "remove that entry",
                ));
            }
            self.add_choice(&Choice::Group(included))?;
        }
        self.open_groups.pop();
        Ok(())
    }

    fn add_text(&mut self, text: &str, line: usize, marker: &MarkerTree) -> Result<()> {
        let requirement = parse_requirement(text, self.file, line)?.and_marker(marker);
        let own_name = self
            .manifest
            .project
            .as_ref()
            .and_then(|project| project.name.as_ref());
        if own_name.is_none_or(|name| name.normalized != requirement.name) {
            if !requirement.marker.is_false() {
                self.requirements.push(requirement);
            }
            return Ok(());
        }
        // The project asks for itself in order to include its other extras.
        for extra in requirement
            .extras
            .iter()
            .filter_map(|extra| extra.as_ref().parse().ok())
        {
            self.add_under(&Choice::Extra(extra), &requirement.marker)?;
        }
        Ok(())
    }

    fn unknown(&self, what: &str, name: &Name, known: Vec<&String>) -> Error {
        let fix = if known.is_empty() {
            format!("it has no {what}s at all, so remove the name where it is asked for")
        } else {
            format!("it has {}", some_of(known, 20, ", "))
        };
        Error::bad_input(
            ErrorKind::BadArguments,
            format!("{} has no {what} `{name}`", self.file.name),
            fix,
        )
    }
}

pub(super) fn parse_requirement(text: &str, file: &File, line: usize) -> Result<Requirement> {
    mask_credentials_in(text);
    // uv, PDM and Hatch each have a name for the project's folder.
    let mut text = text.to_owned();
    for root in [
        "file:///${PROJECT_ROOT}",
        "file://${PROJECT_ROOT}",
        "${PROJECT_ROOT}",
        "{root:uri}",
    ] {
        text = text.replace(root, ".");
    }
    match Package::parse(&text, file.folder()) {
        Ok(Package::Named(requirement)) => Ok(requirement.at(&file.place(line))),
        Ok(Package::Unnamed(_)) => Err(file.error(
            line,
            format!("`{text}` has no name"),
            "write NAME @ ADDRESS",
        )),
        Err(problem) => Err(file.error(line, problem, FIX)),
    }
}
