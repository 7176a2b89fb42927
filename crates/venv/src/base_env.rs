//! An environment whose torch a venv uses in place of one of its own: a container's, a site's or
//! conda's. torchup never writes into it. The venv sees all of its packages, after its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use pep440_rs::Version;
use pep508_rs::{PackageName, VersionOrUrl};
use serde::Deserialize;
use torchup_base::{Error, ErrorKind, Layer, Result, Settings, process};
use torchup_profile::{Profile, Requirement, builds};

use crate::interpreter::Interpreter;
use crate::receipt::Receipt;
use crate::site::{Dist, InstalledTorch, Site, torch_name};
use crate::venv::Venv;

/// Listing every package can take minutes on a cluster's file system.
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct BaseEnv {
    /// The interpreter as it was found. A venv's Python is a link, and sees its packages only
    /// when it is started by that name.
    pub program: PathBuf,
    pub python: Interpreter,
    /// The folders that hold its packages, in the order of an import.
    pub folders: Vec<PathBuf>,
    /// The packages of all those folders. Its path is the folder that holds torch.
    pub site: Site,
    pub torch: InstalledTorch,
    /// The packages that the venv must not hold copies of: torch, and what is tied to that torch.
    pub protected: BTreeSet<PackageName>,
    /// Its console scripts, by name.
    pub scripts: BTreeMap<String, ConsoleScript>,
}

#[derive(Clone)]
pub struct ConsoleScript {
    pub package: PackageName,
    pub entry_point: String,
}

/// The answer of `describe_packages.py`.
#[derive(Deserialize)]
struct Description {
    torch: PathBuf,
    folders: Vec<PathBuf>,
    packages: Vec<DescribedPackage>,
}

#[derive(Deserialize)]
struct DescribedPackage {
    name: String,
    version: String,
    requires: Vec<String>,
    scripts: BTreeMap<String, String>,
}

impl BaseEnv {
    /// Finds the environment to inherit: that of the profile's interpreter, else the one that the
    /// venv inherited last time, else the first on PATH that has a torch.
    pub fn find(profile: &Profile, venv: &Venv, settings: &Settings) -> Result<Self> {
        let named = profile
            .torch
            .as_ref()
            .and_then(|torch| torch.python.as_ref());
        let programs = match named {
            Some(program) => settings.which_all(program),
            None => usual_programs(venv, settings),
        };
        for program in &programs {
            if !is_in_venv(program, venv)
                && let Some(base) = Self::query(program)
            {
                return Ok(base);
            }
        }

        let problem = match named {
            Some(program) => format!("{} has none", program.display()),
            None => "no Python on PATH has one".to_owned(),
        };
        let error = Error::new(
            ErrorKind::NoTorchToInherit,
            format!("torch is to be inherited, but {problem}"),
            "activate the environment or load the module that has torch, \
             or name its Python with `python` under [torch]",
        );
        Err(error.in_layer(Layer::TorchBuild))
    }

    /// Returns `None` if `program` does not run, or has no torch.
    fn query(program: &Path) -> Option<Self> {
        let mut command = Command::new(program);
        // Python is not isolated with -I here, because a site's modules work through PYTHONPATH.
        command
            .args([
                "-s",
                "-B",
                "-c",
                include_str!("../python/describe_packages.py"),
            ])
            .current_dir("/");
        let answer = process::capture_stdout(&mut command, DEADLINE)?;
        let description: Description = serde_json::from_str(answer.lines().last()?).ok()?;
        let python = Interpreter::query(program)?;

        let mut dists = BTreeMap::new();
        let mut scripts = BTreeMap::new();
        for package in description.packages {
            let Ok(name) = package.name.parse::<PackageName>() else {
                continue;
            };
            let Ok(version) = package.version.parse() else {
                continue;
            };
            for (script, entry_point) in package.scripts {
                scripts.entry(script).or_insert(ConsoleScript {
                    package: name.clone(),
                    entry_point,
                });
            }
            let dist = Dist::from_metadata(name.clone(), version, package.requires);
            dists.entry(name).or_insert(dist);
        }
        add_triton_alias(&mut dists);
        drop_unmet_requirements(&mut dists);

        let folder_of_torch = description.torch.parent()?.to_owned();
        let site = Site::from_dists(folder_of_torch, dists.into_values().collect());
        Some(Self {
            program: program.to_owned(),
            python,
            folders: description.folders,
            torch: site.torch.clone()?,
            protected: protected_packages(&site),
            site,
            scripts,
        })
    }
}

fn usual_programs(venv: &Venv, settings: &Settings) -> Vec<PathBuf> {
    let mut programs = Vec::new();
    if let Some(receipt) = Receipt::read(venv)
        && let Some(inherited) = receipt.inherited
    {
        programs.push(inherited.python);
    }
    if let Some(named) = settings.path("UV_PYTHON") {
        programs.push(named);
    }
    for folder in settings.search_path() {
        if !folder.is_absolute() {
            continue;
        }
        for name in ["python3", "python"] {
            if folder.join(name).is_file() {
                programs.push(folder.join(name));
                break;
            }
        }
    }
    programs
}

fn is_in_venv(program: &Path, venv: &Venv) -> bool {
    let Ok(own_bin) = venv.bin().canonicalize() else {
        return false;
    };
    let bin = program.parent().and_then(|bin| bin.canonicalize().ok());
    bin == Some(own_bin)
}

/// An image may have Triton under another name. A package that asks for `triton` must not bring
/// a second one over it.
fn add_triton_alias(dists: &mut BTreeMap<PackageName, Dist>) {
    let names = &builds::table().tritons;
    let Some(found) = names.iter().find_map(|name| dists.get(&name.normalized)) else {
        return;
    };
    let usual_name = &names[0].normalized;
    let alias = Dist::from_metadata(usual_name.clone(), found.version.clone(), Vec::new());
    dists.entry(usual_name.clone()).or_insert(alias);
}

/// Images are full of unmet requirements, and work all the same. Those are not torchup's to meet.
fn drop_unmet_requirements(dists: &mut BTreeMap<PackageName, Dist>) {
    let versions: BTreeMap<PackageName, Version> = dists
        .iter()
        .map(|(name, dist)| (name.clone(), dist.version.clone()))
        .collect();
    for dist in dists.values_mut() {
        dist.retain_requirements(|requirement| match versions.get(&requirement.name) {
            Some(version) => requirement.url().is_none() && requirement.allows(version),
            None => false,
        });
    }
}

fn protected_packages(site: &Site) -> BTreeSet<PackageName> {
    let mut names = BTreeSet::from([torch_name()]);
    for dist in &site.dists {
        if builds::table().is_tied_to_torch(&dist.name) {
            names.insert(dist.name.clone());
        }
    }
    if let Some(torch) = site.get(&torch_name()) {
        for requirement in torch.requirements(&[]) {
            if is_pinned_nvidia_library(&requirement) {
                names.insert(requirement.name.clone());
            }
        }
    }
    names
}

/// torch pins NVIDIA's libraries to one version. Its pin of a pure package, such as sympy, is left
/// to the resolver.
fn is_pinned_nvidia_library(requirement: &Requirement) -> bool {
    let Some(VersionOrUrl::VersionSpecifier(range)) = &requirement.version_or_url else {
        return false;
    };
    range.to_string().starts_with("==") && requirement.name.as_ref().starts_with("nvidia-")
}
