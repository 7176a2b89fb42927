//! What lets a project's lock be committed, and be used in another checkout or on another machine.

use std::path::Path;

use torchup_base::digest;
use torchup_base::text::major_of;
use torchup_host::{Gpu, Host};
use torchup_profile::{Profile, Project};

use url::Url;

use super::format::LockedPackage;

/// Returns what of a machine decides a lock. A newer driver of the same branch changes nothing.
pub(crate) fn machine_of(host: &Host) -> Host {
    let mut gpus: Vec<Gpu> = Vec::new();
    for gpu in &host.gpus {
        if gpus.iter().all(|other| other.arch != gpu.arch) {
            gpus.push(Gpu {
                memory_mib: None,
                display_mib: None,
                ..gpu.clone()
            });
        }
    }
    Host {
        driver: host
            .driver
            .as_deref()
            .map(|driver| major_of(driver).to_owned()),
        gpus,
        findings: Vec::new(),
        warnings: Vec::new(),
        ..host.clone()
    }
}

/// Takes out of a lock's profile what the lock's own entries say better, and the project's paths.
pub(crate) fn reduce_to_names(profile: &mut Profile, locked: &[LockedPackage]) {
    let unnamed = std::mem::take(&mut profile.unnamed);
    let Some(project) = profile.project.take() else {
        return;
    };
    profile.packages.retain(|package| {
        !project.is_optional(&package.name) || locked.iter().any(|one| one.name == package.name)
    });
    for package in &mut profile.packages {
        if package.path().is_some()
            && let Ok(name) = package.with_range("")
        {
            *package = name;
        }
    }
    let mut words: Vec<String> = unnamed.iter().map(ToString::to_string).collect();
    words.extend(
        project
            .constraints
            .iter()
            .chain(&project.overrides)
            .map(ToString::to_string),
    );
    words.push(project.uv.to_string());
    profile.project = Some(Project {
        name: project.name,
        digest: Some(digest::key(
            words
                .iter()
                .map(|word| without_folder(word, &project.folder)),
        )),
        ..Project::default()
    });
}

fn without_folder(text: &str, folder: &Path) -> String {
    let text = torchup_base::public_requirement(text).replace(
        &Url::from_file_path(folder).map_or(String::new(), String::from),
        "",
    );
    text.replace(&*folder.to_string_lossy(), "")
}
