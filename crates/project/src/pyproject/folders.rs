//! The packages that a project takes from folders: which they are, and what they say of torch.

use std::path::{Path, PathBuf};

use torchup_profile::builds::table;
use torchup_profile::{Name, Requirement, Unnamed};

use super::dependencies::Dependencies;
use super::manifest::Manifest;
use super::workspace::Root;
use crate::contents::Contents;
use crate::file::{File, Files};

/// A package in a folder has sources of its own, or the workspace's, and they would tie torch
/// to their index. Only an override takes a source off another package's requirement.
pub(super) fn override_their_torch(files: Files, root: &Root, contents: &mut Contents) {
    let mut overrides = Vec::new();
    for folder in &contents.project.folders {
        let Some((file, manifest)) = read_manifest(files, folder) else {
            continue;
        };
        let mut dependencies = Dependencies::new(&file, &manifest);
        // uv reports a mistake in that file.
        let _ = dependencies.add_own();
        for requirement in dependencies.requirements {
            let name = requirement.name.as_ref();
            let mut tables = [&manifest.tool.uv, &root.uv].into_iter();
            let has_source = tables.any(|uv| {
                uv.get("sources")
                    .is_some_and(|sources| sources.get(name).is_some())
            });
            let is_overridden = contents
                .project
                .overrides
                .iter()
                .any(|one| one.name == requirement.name);
            if table().is_torch_or_companion(&requirement.name) && has_source && !is_overridden {
                // An override replaces the project's own requirements too, so they go with it.
                overrides.extend(
                    contents
                        .packages
                        .iter()
                        .filter(|own| own.name == requirement.name)
                        .cloned(),
                );
                overrides.push(requirement);
            }
        }
    }
    contents.project.overrides.extend(overrides);
}

/// Returns the folders that the project's packages come from, and the members that those use.
pub(super) fn folders_in_use(files: Files, root: &Root, contents: &Contents) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = contents
        .project
        .addresses
        .iter()
        .filter_map(Requirement::path)
        .collect();
    folders.extend(contents.unnamed.iter().filter_map(Unnamed::path));
    let mut index = 0;
    while let Some(folder) = folders.get(index).cloned() {
        index += 1;
        let Some((_, manifest)) = read_manifest(files, &folder) else {
            continue;
        };
        for line in manifest
            .project
            .iter()
            .flat_map(|project| &project.dependencies)
        {
            let Some(name) = name_in(line.get_ref()) else {
                continue;
            };
            let sources = manifest.tool.uv.get("sources");
            let own_path =
                sources.and_then(|sources| sources.get(name.to_string())?.get("path")?.as_str());
            let next = match own_path {
                Some(path) => folder.join(path).canonicalize().ok(),
                None => root.member(files, &name),
            };
            if let Some(next) = next
                && !folders.contains(&next)
            {
                folders.push(next);
            }
        }
    }
    folders
}

/// uv reports a folder's file that is missing or has a mistake.
fn read_manifest(files: Files, folder: &Path) -> Option<(File, Manifest)> {
    let file = files.read(&folder.join("pyproject.toml")).ok()?;
    let manifest = file.parse_toml().ok()?;
    Some((file, manifest))
}

fn name_in(requirement: &str) -> Option<Name> {
    requirement
        .parse::<Requirement>()
        .ok()?
        .name
        .as_ref()
        .parse()
        .ok()
}
