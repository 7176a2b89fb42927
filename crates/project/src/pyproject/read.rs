//! From a parsed `pyproject.toml` and a choice of its extras and groups to what it asks for.

use std::path::{Path, PathBuf};

use pep508_rs::MarkerEnvironment;
use toml::Value;
use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::{Choice, Name, Package, PythonRange};

use super::build_options::{self, BuildOption};
use super::dependencies::Dependencies;
use super::manifest::{Manifest, list, lookup};
use super::settings::UvSettings;
use super::uv_lock::{self, UvLock};
use super::workspace::Root;
use crate::contents::Contents;
use crate::file::{File, Files};
use crate::requirements;

pub(crate) struct Pyproject<'a> {
    files: Files<'a>,
    file: File,
    manifest: Manifest,
    root: Root,
    lock: UvLock,
    is_script: bool,
}

impl<'a> Pyproject<'a> {
    pub(crate) fn read(files: Files<'a>, file: File) -> Result<Self> {
        let manifest: Manifest = file.parse_toml()?;
        let mut root = Root::find(files, &file, &manifest)?;
        // uv takes its settings from this file if there is one, and only the rest from [tool.uv].
        let uv_toml = root.file.folder().join("uv.toml");
        if uv_toml.is_file() {
            root.uv
                .extend(files.read(&uv_toml)?.parse_toml::<toml::Table>()?);
        }
        let lock = read_lock(files, root.file.folder().join("uv.lock"))?;
        Ok(Self {
            files,
            file,
            manifest,
            root,
            lock,
            is_script: false,
        })
    }

    /// `metadata` is the script's block as TOML.
    pub(crate) fn from_script(files: Files<'a>, metadata: File) -> Result<Self> {
        let manifest = metadata.parse_toml::<Manifest>()?.into_script();
        let root = Root::new(metadata.clone(), manifest.tool.uv.clone());
        let lock = read_lock(files, format!("{}.lock", metadata.path.display()).into())?;
        Ok(Self {
            files,
            file: metadata,
            manifest,
            root,
            lock,
            is_script: true,
        })
    }

    pub(crate) fn python(&self) -> Option<PythonRange> {
        if let Some(project) = &self.manifest.project {
            return project.requires_python.clone();
        }
        let poetrys = self
            .manifest
            .tool
            .poetry
            .get("dependencies")?
            .get("python")?
            .as_str()?;
        // Poetry's `^3.10` allows every later Python 3, and its `~3.10` only that one.
        poetrys.replace('^', ">=").replace("~3", "3").parse().ok()
    }

    /// Returns the groups that `uv sync` installs unasked.
    pub(crate) fn default_groups(&self) -> Vec<Choice> {
        let uv = &self.manifest.tool.uv;
        let groups = &self.manifest.dependency_groups;
        let dev: Name = "dev".parse().expect("a valid name");
        let names: Vec<&str> = match uv.get("default-groups") {
            Some(Value::String(_all)) => groups.keys().map(String::as_str).collect(),
            Some(names) => list(Some(names)).iter().filter_map(Value::as_str).collect(),
            None if lookup(groups, &dev).is_some() || uv.contains_key("dev-dependencies") => {
                vec!["dev"]
            }
            None => Vec::new(),
        };
        names
            .into_iter()
            .filter_map(|name| name.parse().ok())
            .map(Choice::Group)
            .collect()
    }

    pub(crate) fn build_options(&self, markers: &MarkerEnvironment) -> Vec<BuildOption> {
        build_options::find(&self.manifest, &self.settings(markers))
    }

    /// Returns the extras and groups that the project declares to be at odds with this one.
    pub(crate) fn conflicts_of(&self, choice: &Choice) -> Vec<Choice> {
        let mut others = Vec::new();
        for set in list(self.manifest.tool.uv.get("conflicts")) {
            let members: Vec<Choice> = list(Some(set))
                .iter()
                .filter_map(Choice::from_table)
                .collect();
            if members.contains(choice) {
                others.extend(members.into_iter().filter(|other| other != choice));
            }
        }
        others
    }

    pub(crate) fn contents(
        &self,
        choices: &[Choice],
        markers: &MarkerEnvironment,
    ) -> Result<Contents> {
        let mut contents = Contents {
            python: self.python(),
            ..Contents::default()
        };
        contents.files.push(self.file.path.clone());
        let is_built_for_its_list = self.add_dynamic_dependencies(choices, &mut contents)?;

        let mut dependencies = Dependencies::new(&self.file, &self.manifest);
        dependencies.add_own()?;
        for choice in choices {
            if let Some(other) = self
                .conflicts_of(choice)
                .iter()
                .find(|other| choices.contains(other))
            {
                let message = format!(
                    "{} declares that {choice} conflicts with {other}",
                    self.file.name
                );
                return Err(Error::bad_input(
                    ErrorKind::BadArguments,
                    message,
                    "ask for one of them",
                ));
            }
            let is_dynamic_extra = matches!(choice, Choice::Extra(_)) && self.has_dynamic_extras();
            if !is_dynamic_extra {
                dependencies.add_choice(choice)?;
            }
            contents.project.selected.push(choice.clone());
        }
        contents
            .packages
            .extend(dependencies.requirements.iter().cloned());

        contents.project.included = dependencies
            .added
            .iter()
            .map(|(choice, _)| choice.clone())
            .collect();
        let has_source_of = |choice: &Choice, name: &Name| {
            let mut own = Dependencies::new(&self.file, &self.manifest);
            dependencies.added.iter().any(|(added, _)| added == choice)
                && own.add_choice(choice).is_ok()
                && own
                    .requirements
                    .iter()
                    .any(|one| one.name == name.normalized && one.evaluate_markers(markers, &[]))
        };
        self.settings(markers)
            .add_to(&mut contents, &has_source_of)?;
        contents.project.locked = self.lock.pins();
        contents.project.name = self
            .manifest
            .project
            .as_ref()
            .and_then(|project| project.name.clone());
        contents.project.is_package = !self.is_script
            && !is_built_for_its_list
            && self.manifest.is_package(self.file.folder());
        if is_built_for_its_list {
            contents.project.name = None;
        }
        if self.manifest.project.is_none() {
            // A root that is no project stands for all members of its workspace.
            for member in self.root.members() {
                contents.add(editable_folder(&member, &[])?, &self.file.name);
            }
        }
        Ok(contents)
    }

    fn has_dynamic_extras(&self) -> bool {
        self.manifest.is_dynamic("optional-dependencies") || self.manifest.project.is_none()
    }

    /// Adds the packages that `[project]` does not list itself. Returns true if only building the
    /// project tells them, so that it is installed like any other editable folder.
    fn add_dynamic_dependencies(
        &self,
        choices: &[Choice],
        contents: &mut Contents,
    ) -> Result<bool> {
        let manifest = &self.manifest;
        let mut extras = Vec::new();
        for choice in choices {
            if let Choice::Extra(name) = choice {
                extras.push(name.clone());
            }
        }
        let has_group = choices
            .iter()
            .any(|choice| matches!(choice, Choice::Group(_)));
        let is_no_package =
            manifest.tool.poetry.get("package-mode") == Some(&Value::Boolean(false));
        if manifest.project.is_none()
            && !manifest.tool.poetry.is_empty()
            && (is_no_package || has_group && manifest.dependency_groups.is_empty())
        {
            return Err(self.file.error(
                self.file.line_of("[tool.poetry"),
                "only Poetry can read its groups, and the list of a project that is no package",
                "run `poetry export -o requirements.txt`, then `torchup up requirements.txt`",
            ));
        }
        let needs_build_for_extras = !extras.is_empty() && self.has_dynamic_extras();
        let listing = manifest
            .tool
            .setuptools
            .get("dynamic")
            .and_then(|dynamic| dynamic.get("dependencies")?.get("file"));
        if listing.is_some() && !needs_build_for_extras {
            for name in list(listing).iter().filter_map(Value::as_str) {
                let file = self.files.read(&self.file.folder().join(name))?;
                requirements::read(self.files, &file, contents)?;
            }
            return Ok(false);
        }
        let is_unlisted = match manifest.project {
            Some(_) => manifest.is_dynamic("dependencies"),
            None => manifest.is_package(self.file.folder()) || !manifest.tool.poetry.is_empty(),
        };
        if is_unlisted || needs_build_for_extras {
            contents.add(
                editable_folder(self.file.folder(), &extras)?,
                &self.file.name,
            );
            return Ok(true);
        }
        let lists_nothing = manifest.project.is_none()
            && manifest.dependency_groups.is_empty()
            && self.root.members().is_empty();
        if lists_nothing && manifest.tool.torchup.is_none() {
            return Err(self.file.error(
                1,
                "expected a [project] table with `dependencies`",
                "add one, or name a requirements file",
            ));
        }
        Ok(false)
    }

    fn settings<'s>(&'s self, markers: &'s MarkerEnvironment) -> UvSettings<'s> {
        UvSettings {
            files: self.files,
            root: &self.root,
            file: &self.file,
            own: if self.file.path == self.root.file.path {
                &self.root.uv
            } else {
                &self.manifest.tool.uv
            },
            lock: &self.lock,
            markers,
        }
    }
}

impl Manifest {
    /// As for uv, a project is a package if it says how to build one.
    pub(crate) fn is_package(&self, folder: &Path) -> bool {
        if let Some(Value::Boolean(is_package)) = self.tool.uv.get("package") {
            return *is_package;
        }
        let has_metadata = self.project.is_some()
            || !self.tool.poetry.is_empty()
            || folder.join("setup.cfg").is_file();
        (self.build_system.is_some() && has_metadata) || folder.join("setup.py").is_file()
    }
}

/// Returns `-e FOLDER[EXTRAS]`.
pub(crate) fn editable_folder(folder: &Path, extras: &[Name]) -> Result<Package> {
    let extras: Vec<String> = extras.iter().map(ToString::to_string).collect();
    let text = if extras.is_empty() {
        "-e .".into()
    } else {
        format!("-e .[{}]", extras.join(","))
    };
    Package::parse(&text, folder)
        .map_err(|problem| Error::bad_input(ErrorKind::BadProject, problem, "move the project"))
}

fn read_lock(files: Files, path: PathBuf) -> Result<UvLock> {
    if !path.is_file() {
        return Ok(UvLock::default());
    }
    UvLock::parse(files.read_up_to(&path, uv_lock::MAX_BYTES)?)
}
