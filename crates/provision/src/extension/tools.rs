//! The Python packages that a build needs. They go beside the venv's own, so that the venv holds only the profile.

use std::path::{Path, PathBuf};

use toml::Value;
use torchup_base::Result;
use torchup_profile::Requirement;

use crate::job::Job;
use crate::site::torch_name;
use crate::uv::failure::is_unavailable;
use crate::uv::install::Install;

/// Installs into `folder` what the source asks for and the venv lacks.
pub(super) fn install(job: &Job, tree: &Path, folder: &Path) -> Result<PathBuf> {
    let python = job.python()?;
    let mut needs = declared(tree);
    // The whole point is to build against this torch, whichever one the source names.
    needs.retain(|need| need.name != torch_name() && need.evaluate_markers(&python.markers, &[]));
    needs.retain(|need| {
        !job.importable(&need.name)
            .last()
            .is_some_and(|dist| need.allows(&dist.version))
    });
    let exact = needs.iter().map(ToString::to_string).collect();
    if let Err(error) = into_folder(job, exact, folder) {
        // A wheelhouse seldom has the very versions, and a build without isolation never looked at them.
        if !is_unavailable(&error) {
            return Err(error);
        }
        let absent = needs
            .iter()
            .filter(|need| job.importable(&need.name).is_empty() && need.name.as_ref() != "wheel");
        into_folder(
            job,
            absent.map(|need| need.name.to_string()).collect(),
            folder,
        )?;
    }
    let has_ninja = which::which("ninja").is_ok()
        || [folder.join("bin"), job.venv().bin()]
            .iter()
            .any(|bin| bin.join("ninja").exists());
    if job.site_of_torch().torch().is_some()
        && !has_ninja
        && into_folder(job, vec!["ninja".into()], folder).is_err()
    {
        job.warn("ninja could not be had, so the extension's files are compiled one by one");
    }
    Ok(folder.to_owned())
}

pub(super) fn into_folder(job: &Job, requirements: Vec<String>, folder: &Path) -> Result<()> {
    if requirements.is_empty() {
        return Ok(());
    }
    let install = Install {
        requirements,
        excludes: vec![torch_name()],
        ..Install::default()
    };
    install
        .with_flags(["--target".as_ref(), folder])
        .run(job, "install the build tools")
        .map(drop)
}

/// What the source says that it needs once it is installed. Only a build can tell what a `setup.py` adds.
pub(crate) fn run_time_needs(tree: &Path) -> Vec<Requirement> {
    let read = |file: PathBuf| std::fs::read_to_string(file).unwrap_or_default();
    let metadata = read(tree.join("PKG-INFO"));
    let of_metadata = metadata
        .lines()
        .filter_map(|line| line.strip_prefix("Requires-Dist:"))
        .filter(|line| !line.contains("extra =="));
    let eggs: String = torchup_base::files::list(tree)
        .into_iter()
        .map(|folder| read(folder.join("requires.txt")))
        .collect();
    let project: Option<Value> = toml::from_str(&read(tree.join("pyproject.toml"))).ok();
    let of_project = project
        .as_ref()
        .and_then(|project| project.get("project")?.get("dependencies")?.as_array());
    let lines = of_metadata
        .chain(eggs.lines().take_while(|line| !line.starts_with('[')))
        .chain(of_project.into_iter().flatten().filter_map(Value::as_str));
    lines.filter_map(|line| line.trim().parse().ok()).collect()
}

pub(crate) fn declared(tree: &Path) -> Vec<Requirement> {
    // From this version on, setuptools makes wheels by itself.
    const WITHOUT_DECLARATION: &str = "setuptools>=70.1";
    let project = std::fs::read_to_string(tree.join("pyproject.toml"))
        .ok()
        .and_then(|text| toml::from_str::<Value>(&text).ok());
    match project
        .as_ref()
        .and_then(|project| project.get("build-system")?.get("requires")?.as_array())
    {
        Some(requires) => requires
            .iter()
            .filter_map(|need| need.as_str()?.parse().ok())
            .collect(),
        None => WITHOUT_DECLARATION.parse().into_iter().collect(),
    }
}
