//! Keeps the packages that a project takes from folders from choosing torch's build.

use std::path::PathBuf;

use torchup_profile::builds::table;
use torchup_profile::{Requirement, Unnamed};

use super::dependencies::Dependencies;
use super::manifest::Manifest;
use super::workspace::Root;
use crate::contents::Contents;
use crate::file::Files;

/// A package in a folder has sources of its own, or the workspace's, and they would tie torch
/// to their index. Only an override takes a source off another package's requirement.
pub(super) fn override_their_torch(files: Files, root: &Root, contents: &mut Contents) {
    let mut overrides = Vec::new();
    for folder in folders_in_use(files, root, contents) {
        let Ok(file) = files.read(&folder.join("pyproject.toml")) else {
            continue;
        };
        let Ok(manifest) = file.parse_toml::<Manifest>() else {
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
fn folders_in_use(files: Files, root: &Root, contents: &Contents) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = contents
        .project
        .addresses
        .iter()
        .filter_map(Requirement::path)
        .collect();
    folders.extend(contents.unnamed.iter().filter_map(Unnamed::path));
    let mut index = 0;
    while let Some(folder) = folders.get(index) {
        index += 1;
        let Ok(file) = files.read(&folder.join("pyproject.toml")) else {
            continue;
        };
        let Ok(manifest) = file.parse_toml::<Manifest>() else {
            continue;
        };
        for line in manifest
            .project
            .iter()
            .flat_map(|project| &project.dependencies)
        {
            let Ok(Ok(name)) = line
                .get_ref()
                .parse::<Requirement>()
                .map(|one| one.name.as_ref().parse())
            else {
                continue;
            };
            if let Some(member) = root.member(files, &name)
                && !folders.contains(&member)
            {
                folders.push(member);
            }
        }
    }
    folders
}
