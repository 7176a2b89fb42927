//! Finds the extras and groups that only choose among torch's builds.

use torchup_profile::builds::{local_label, table};
use torchup_profile::{Choice, Name, Requirement};

use super::dependencies::Dependencies;
use super::manifest::{Manifest, list, text};
use super::settings::UvSettings;
use crate::contents::build_in_index_path;

/// An extra or a group that stands for one build.
pub(crate) struct BuildOption {
    pub(crate) choice: Choice,
    pub(crate) build: String,
}

/// Returns them in the order of the file. Without two different builds, there is no choice to make.
pub(super) fn find(manifest: &Manifest, settings: &UvSettings) -> Vec<BuildOption> {
    let mut choices = Vec::new();
    for name in manifest
        .project
        .iter()
        .flat_map(|project| project.optional_dependencies.keys())
    {
        choices.extend(name.parse().map(Choice::Extra));
    }
    for name in manifest.dependency_groups.keys() {
        choices.extend(name.parse().map(Choice::Group));
    }
    let mut conflicting = Vec::new();
    for set in list(manifest.tool.uv.get("conflicts")) {
        conflicting.extend(list(Some(set)).iter().filter_map(Choice::from_table));
    }

    let mut found: Vec<BuildOption> = Vec::new();
    for choice in choices {
        let mut dependencies = Dependencies::new(settings.file, manifest);
        // A mistake in an extra is reported only if that extra is wanted.
        if dependencies.add_choice(&choice).is_err() || dependencies.added.len() > 1 {
            continue;
        }
        let requirements = dependencies.requirements;
        let has_only_torch = requirements.iter().all(|requirement| {
            table().is_torch_or_companion(&requirement.name)
                || table().is_brought_by_torch(&requirement.name)
        });
        // An extra such as `vllm` can name a build too, but it is there for its package.
        let is_for_a_package = requirements
            .iter()
            .any(|requirement| requirement.name == choice.name().normalized);
        if (has_only_torch || conflicting.contains(&choice) && !is_for_a_package)
            && let Some(build) = build_of(&choice, &requirements, settings)
        {
            found.push(BuildOption { choice, build });
        }
    }
    if found.iter().all(|one| one.build == found[0].build) {
        found.clear();
    }
    found
}

fn build_of(
    choice: &Choice,
    requirements: &[Requirement],
    settings: &UvSettings,
) -> Option<String> {
    let torch: Name = "torch".parse().expect("a valid name");
    let on_torch = requirements
        .iter()
        .filter(|requirement| requirement.name == torch.normalized);
    if let Some(label) = on_torch
        .filter_map(Requirement::pinned_version)
        .find_map(local_label)
    {
        return Some(label);
    }
    let (sources, _) = settings.sources_of(&torch);
    let source = sources
        .iter()
        .find(|source| Choice::from_table(source).as_ref() == Some(choice))?;
    let url = settings.index_url(text(source, "index")?)?;
    let path = table().part_of_torch_index(url, settings.files.settings)?;
    build_in_index_path(path).map(str::to_owned)
}
