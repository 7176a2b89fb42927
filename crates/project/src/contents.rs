//! What a project's files ask for, whichever their format.

use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::Value;
use torchup_base::{Settings, files};
use torchup_profile::builds::table;
use torchup_profile::{Package, Project, PythonRange, Requirement, Unnamed, WrittenBuild};

#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub(crate) python: Option<PythonRange>,
    pub(crate) packages: Vec<Requirement>,
    pub(crate) unnamed: Vec<Unnamed>,
    pub(crate) project: Project,
    /// The build of the first index of PyTorch's that the files name.
    pub(crate) written_build: Option<WrittenBuild>,
    pub(crate) has_nightly_index: bool,
    /// Every file that was read.
    pub(crate) files: Vec<PathBuf>,
    /// Where each package of a requirements file or a conda environment stands.
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) requirement: Requirement,
    pub(crate) file: PathBuf,
    /// Its lines, which count from 0.
    pub(crate) lines: Range<usize>,
    pub(crate) is_conda: bool,
}

impl Contents {
    pub(crate) fn add(&mut self, package: Package, place: &str) {
        match package {
            Package::Named(requirement) => self.packages.push(requirement.at(place)),
            Package::Unnamed(unnamed) => self.unnamed.push(unnamed),
        }
    }

    /// If `url` is an index of PyTorch's, notes its build and returns true.
    ///
    /// uv is never given such an index as a general one, because torchup chooses the build.
    pub(crate) fn take_torch_index(&mut self, url: &str, place: &str, settings: &Settings) -> bool {
        let Some(path) = table().part_of_torch_index(url, settings) else {
            return false;
        };
        if self.written_build.is_none()
            && let Some(name) = build_in_index_path(path)
        {
            self.written_build = Some(WrittenBuild {
                name: name.to_owned(),
                place: Some(place.to_owned()),
            });
            self.has_nightly_index = path.starts_with("nightly");
        }
        true
    }

    /// Adds a page or a folder of links. One that is for one torch, as PyG's are, limits torch.
    pub(crate) fn add_find_links(
        &mut self,
        location: &str,
        folder: &Path,
        place: &str,
        settings: &Settings,
    ) {
        if self.take_torch_index(location, place, settings) {
            return;
        }
        if let Ok(address) = format!("find-links @ {location}").parse::<Requirement>()
            && location.ends_with(".html")
        {
            self.project.addresses.push(address.at(place));
        }
        self.push_setting("find-links", absolute_location(location, folder).into());
    }

    /// Adds a value to one of the lists in uv's settings.
    pub(crate) fn push_setting(&mut self, key: &str, value: Value) {
        if let Value::Array(values) = self
            .project
            .uv
            .entry(key)
            .or_insert(Value::Array(Vec::new()))
        {
            values.push(value);
        }
    }
}

/// Returns `cu128` for a path such as `nightly/cu128/torch_stable.html`.
pub(crate) fn build_in_index_path(path: &str) -> Option<&str> {
    let mut parts = path.split('/');
    parts.find(|part| {
        ["cu1", "cpu", "rocm", "xpu"]
            .iter()
            .any(|start| part.starts_with(start))
    })
}

/// uv reads its settings from another folder than the project's, so no path in them is relative.
pub(crate) fn absolute_location(location: &str, folder: &Path) -> String {
    if location.contains("://") {
        return location.to_owned();
    }
    let path = folder.join(location);
    path.canonicalize()
        .unwrap_or_else(|_| files::absolute(&path))
        .display()
        .to_string()
}
