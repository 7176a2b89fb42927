//! Passes a project's `[tool.uv]` on to uv, without what chooses torch's build.

use pep508_rs::{MarkerEnvironment, MarkerTree};
use toml::{Table, Value};
use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::builds::table;
use torchup_profile::markers::holds_for_some_python;
use torchup_profile::{Choice, Name, Requirement};
use url::Url;

use super::dependencies::parse_requirement;
use super::folders;
use super::manifest::{list, text};
use super::uv_lock::UvLock;
use super::workspace::Root;
use crate::contents::{Contents, absolute_location};
use crate::file::{File, Files};

/// These keys are dealt with here, or concern only uv's own commands for projects and Pythons.
const NOT_PASSED_ON: [&str; 22] = [
    "build-backend",
    "cache-dir",
    "cache-keys",
    "conflicts",
    "constraint-dependencies",
    "default-groups",
    "dependency-groups",
    "dev-dependencies",
    "environments",
    "extra-index-url",
    "find-links",
    "index",
    "index-url",
    "managed",
    "override-dependencies",
    "package",
    "pip",
    "python-preference",
    "required-environments",
    "sources",
    "torch-backend",
    "workspace",
];

pub(super) struct UvSettings<'a> {
    pub(super) files: Files<'a>,
    pub(super) root: &'a Root,
    /// The project's own file and table. They differ from the root's for a member of a workspace.
    pub(super) file: &'a File,
    pub(super) own: &'a Table,
    pub(super) lock: &'a UvLock,
    pub(super) markers: &'a MarkerEnvironment,
}

impl UvSettings<'_> {
    /// Adds the settings to `contents`, which has the requirements already. `chosen` are the
    /// extras and groups whose sources count.
    pub(super) fn add_to(
        &self,
        contents: &mut Contents,
        chosen: &dyn Fn(&Choice, &Name) -> bool,
    ) -> Result<()> {
        let Root { file, uv, .. } = self.root;
        for (key, value) in uv {
            if !NOT_PASSED_ON.contains(&key.as_str()) {
                contents.project.uv.insert(key.clone(), value.clone());
            }
        }
        contents
            .project
            .constraints
            .extend(requirements_in(file, uv, "constraint-dependencies")?);
        contents
            .project
            .overrides
            .extend(requirements_in(file, uv, "override-dependencies")?);
        self.check_environments(contents);
        // A source of torch's own says more about its build than an index for all packages does.
        self.add_sources(contents, chosen)?;
        self.add_indexes(contents);
        Ok(())
    }

    /// Returns the address of the index that has this name.
    pub(super) fn index_url(&self, name: &str) -> Option<&str> {
        let mut indexes = list(self.own.get("index"))
            .iter()
            .chain(list(self.root.uv.get("index")));
        text(
            indexes.find(|index| text(index, "name") == Some(name))?,
            "url",
        )
    }

    /// Returns a package's sources, and the file that they stand in.
    pub(super) fn sources_of(&self, name: &Name) -> (&[Value], &File) {
        for (uv, file) in [(self.own, self.file), (&self.root.uv, &self.root.file)] {
            for (key, value) in uv
                .get("sources")
                .and_then(Value::as_table)
                .into_iter()
                .flatten()
            {
                if key.parse::<Name>().is_ok_and(|key| key == *name) {
                    return (list(Some(value)), file);
                }
            }
        }
        (&[], self.file)
    }

    fn check_environments(&self, contents: &mut Contents) {
        let environments = list(self.root.uv.get("environments"));
        let mut markers = environments
            .iter()
            .filter_map(Value::as_str)
            .map(parse_marker);
        if environments.is_empty() || markers.any(|marker| marker.evaluate(self.markers, &[])) {
            return;
        }
        let file = &self.root.file;
        contents.project.problems.push(Error::new(
            ErrorKind::WrongPlatform,
            format!(
                "{}: the project's `environments` leave out {} on {}",
                file.place(file.line_of("\nenvironments") + 1),
                self.markers.sys_platform(),
                self.markers.platform_machine()
            ),
            "use a machine that it lists, or add this one there",
        ));
    }

    fn add_indexes(&self, contents: &mut Contents) {
        let mut tables = vec![(self.own, self.file)];
        if self.file.path != self.root.file.path {
            tables.push((&self.root.uv, &self.root.file));
        }
        for (uv, file) in tables {
            let mut indexes: Vec<Table> = list(uv.get("index"))
                .iter()
                .filter_map(Value::as_table)
                .cloned()
                .collect();
            for url in list(uv.get("extra-index-url")) {
                indexes.push(Table::from_iter([("url".into(), url.clone())]));
            }
            if let Some(url) = uv.get("index-url") {
                indexes.push(Table::from_iter([
                    ("url".into(), url.clone()),
                    ("default".into(), true.into()),
                ]));
            }
            for index in indexes {
                self.add_index(index, file, contents);
            }
            for location in list(uv.get("find-links")).iter().filter_map(Value::as_str) {
                contents.add_find_links(
                    location,
                    file.folder(),
                    &file.place(file.line_of(location)),
                    self.files.settings,
                );
            }
        }
    }

    fn add_index(&self, mut index: Table, file: &File, contents: &mut Contents) {
        let Some(url) = index.get("url").and_then(Value::as_str).map(str::to_owned) else {
            return;
        };
        let name = index.get("name");
        if name.is_some()
            && list(contents.project.uv.get("index"))
                .iter()
                .any(|other| other.get("name") == name)
        {
            return;
        }
        let is_explicit = index.get("explicit") == Some(&Value::Boolean(true));
        if !is_explicit
            && contents.take_torch_index(&url, &file.place(file.line_of(&url)), self.files.settings)
        {
            if name.is_none() {
                return;
            }
            // A source of another package may still name it.
            index.insert("explicit".into(), true.into());
            index.remove("default");
        }
        index.insert("url".into(), absolute_location(&url, file.folder()).into());
        contents.push_setting("index", index.into());
    }

    /// uv applies a source only to the requirements that the project itself lists.
    fn add_sources(
        &self,
        contents: &mut Contents,
        chosen: &dyn Fn(&Choice, &Name) -> bool,
    ) -> Result<()> {
        let mut requirements = contents.packages.clone();
        requirements.extend(contents.project.overrides.iter().cloned());
        requirements.sort_by_key(|requirement| requirement.name.as_ref() != "torch");
        let mut sources = Table::new();
        for requirement in &requirements {
            let Ok(name) = requirement.name.as_ref().parse::<Name>() else {
                continue;
            };
            if sources.contains_key(requirement.name.as_ref()) {
                continue;
            }
            let (all, file) = self.sources_of(&name);
            let mut applying: Vec<&Value> = all.iter().collect();
            applying.retain(|source| {
                Choice::from_table(source).is_none_or(|choice| chosen(&choice, &name))
            });
            applying
                .retain(|source| text(source, "marker").is_none_or(|marker| self.may_hold(marker)));
            // A source for an extra or a group takes the place of the general ones.
            if applying
                .iter()
                .any(|source| Choice::from_table(source).is_some())
            {
                applying.retain(|source| Choice::from_table(source).is_some());
            }
            let mut kept = Vec::new();
            for source in applying {
                kept.extend(self.convert_source(source, &name, requirement, file, contents)?);
            }
            if !kept.is_empty() {
                sources.insert(requirement.name.to_string(), kept.into());
            }
        }
        contents.project.folders = folders::folders_in_use(self.files, self.root, contents);
        if !sources.contains_key("torch") {
            folders::override_their_torch(self.files, self.root, contents);
        }
        if !sources.is_empty() {
            contents.project.uv.insert("sources".into(), sources.into());
        }
        Ok(())
    }

    /// The Python is not chosen yet, so a marker that depends on it is left to uv.
    fn may_hold(&self, marker: &str) -> bool {
        holds_for_some_python(&parse_marker(marker), self.markers)
    }

    /// Returns a source with absolute paths. It returns `None` for one that ties torch or a companion
    /// to a public index, since torchup chooses that index.
    fn convert_source(
        &self,
        source: &Value,
        name: &Name,
        requirement: &Requirement,
        file: &File,
        contents: &mut Contents,
    ) -> Result<Option<Table>> {
        let Some(mut converted) = source.as_table().cloned() else {
            return Err(file.error(
                file.line_of(&format!("\n{name} ")) + 1,
                format!("expected a table as the source of {name}"),
                "correct that line",
            ));
        };
        converted.remove("extra");
        converted.remove("group");
        let is_part_of_torch =
            name.normalized.as_ref() == "torch" || table().is_tied_to_torch(&name.normalized);
        if is_part_of_torch
            && let Some(url) = text(source, "index").and_then(|index| self.index_url(index))
            && (is_public_index(url)
                || contents.take_torch_index(
                    url,
                    &file.place(file.line_of(url)),
                    self.files.settings,
                ))
        {
            return Ok(None);
        }
        if converted.remove("workspace").is_some() {
            let Some(folder) = self.root.member(self.files, name) else {
                let problem = format!("the workspace has no member named {name}");
                return Err(file.error(
                    file.line_of("workspace = true"),
                    problem,
                    "check its `members`; `git submodule update --init` fills an empty folder",
                ));
            };
            converted.insert("path".into(), folder.display().to_string().into());
            converted.entry("editable").or_insert(true.into());
        } else if let Some(path) = text(source, "path") {
            converted.insert("path".into(), absolute_location(path, file.folder()).into());
        }
        if let Some(repository) = text(source, "git") {
            let reference = text(source, "rev")
                .or(text(source, "tag"))
                .or(text(source, "branch"));
            if let Some(commit) = self.lock.commit_of(&name.normalized, repository, reference) {
                converted.retain(|key, _| key != "tag" && key != "branch");
                converted.insert("rev".into(), commit.into());
            }
        }

        if let Some(address) = address_of(&converted)
            && let Ok(direct) = format!("{name} @ {address}").parse::<Requirement>()
        {
            let written = text(source, "url")
                .or(text(source, "path"))
                .or(text(source, "git"));
            let direct =
                direct.at(&file.place(file.line_of(written.unwrap_or("workspace = true"))));
            let direct = direct.and_marker(&parse_marker(text(source, "marker").unwrap_or("")));
            // `uv pip` gives an override no source, and would take the index's package of that name.
            for overriding in &mut contents.project.overrides {
                if overriding.name == direct.name && overriding.url().is_none() {
                    *overriding = direct.and_marker(&overriding.marker);
                }
            }
            contents
                .project
                .addresses
                .push(direct.and_marker(&requirement.marker));
        }
        Ok(Some(converted))
    }
}

/// Says whether this is the index that pip uses by default, or a mirror of it. On Arm, its torch
/// may be one for the CPU alone.
fn is_public_index(url: &str) -> bool {
    url.contains("pypi") && url.trim_end_matches('/').ends_with("/simple")
}

/// Returns a source as the address in a requirement, unless it is an index.
fn address_of(source: &Table) -> Option<String> {
    let get = |key| source.get(key).and_then(Value::as_str);
    if let Some(path) = get("path") {
        return Some(Url::from_file_path(path).ok()?.into());
    }
    let mut address = match get("git") {
        Some(repository) => format!("git+{repository}"),
        None => get("url")?.to_owned(),
    };
    if let Some(reference) = get("rev").or(get("tag")).or(get("branch")) {
        address += &format!("@{reference}");
    }
    if let Some(subdirectory) = get("subdirectory") {
        address += &format!("#subdirectory={subdirectory}");
    }
    Some(address)
}

fn requirements_in(file: &File, uv: &Table, key: &str) -> Result<Vec<Requirement>> {
    let start = file.text.find(key).unwrap_or(0);
    let mut requirements = Vec::new();
    for text in list(uv.get(key)).iter().filter_map(Value::as_str) {
        let line = file.line_at(start + file.text[start..].find(text).unwrap_or(0));
        requirements.push(parse_requirement(text, file, line)?);
    }
    Ok(requirements)
}

/// A marker that cannot be read is taken to hold, and uv reports it.
fn parse_marker(text: &str) -> MarkerTree {
    match format!("package; {text}").parse::<Requirement>() {
        Ok(requirement) => requirement.marker.clone(),
        Err(_) => MarkerTree::TRUE,
    }
}
