//! An environment whose torch a venv uses in place of one of its own: a container's, a site's or conda's.
//!
//! Nothing in it is ever written. The venv sees all its packages, after its own.

pub(crate) mod links;
pub(crate) mod resolve;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use pep508_rs::{PackageName, VersionOrUrl};
use serde::Deserialize;
use torchup_base::{Error, ErrorKind, Layer, Result, dirs, process};
use torchup_profile::{BuildName, Device, Profile, Requirement, Target, builds};

use crate::python::Interpreter;
use crate::site::{Dist, InstalledTorch, Site, torch_name};
use crate::{Receipt, Request, Venv};

pub(crate) struct Base {
    /// As it was found: a venv's Python is a link, and only by that name does it see its packages.
    pub(crate) program: PathBuf,
    pub(crate) python: Interpreter,
    pub(crate) folders: Vec<PathBuf>,
    /// Its path is the folder that holds torch.
    pub(crate) site: Site,
    pub(crate) torch: InstalledTorch,
    /// The packages that the venv must not hold copies of: torch, and what is tied to that very torch.
    pub(crate) kept: BTreeSet<PackageName>,
    /// Each console script's package and entry point.
    scripts: BTreeMap<String, (PackageName, String)>,
}

#[derive(Deserialize)]
struct Description {
    torch: PathBuf,
    folders: Vec<PathBuf>,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    requires: Vec<String>,
    scripts: BTreeMap<String, String>,
}

/// Whether there is a torch to inherit, outside the venv.
pub fn can_inherit(profile: &Profile, venv: &Venv) -> bool {
    Base::find(profile, venv).is_ok()
}

/// What to install, and the environment to inherit from if that is how torch comes.
pub(crate) fn target(request: &Request) -> (Target, Option<Base>) {
    let Request {
        profile,
        host,
        venv,
        ..
    } = request;
    let asked = request.torch_build.as_ref();
    let Some(torch) = &profile.torch else {
        return (Target::new(profile, host, asked), None);
    };
    let is_open = asked
        .or(torch.build.as_ref())
        .is_none_or(|name| name.build().is_none() && !name.is_nightly());
    let must = torch.is_inherited(asked);
    let may = must || (is_open && request.container.is_some());
    let found = (may && !request.host_is_remote).then(|| Base::find(profile, venv));
    let inherits = must || (may && !matches!(found, Some(Err(_))));
    let mut target = Target::new(
        profile,
        host,
        inherits.then(BuildName::inherit).as_ref().or(asked),
    );
    match found {
        Some(Ok(base)) => {
            target.problems.extend(
                target
                    .torch
                    .as_ref()
                    .and_then(|wanted| base.misfit(wanted.device)),
            );
            return (target, Some(base));
        }
        Some(Err(error)) if must => target.problems.push(error),
        _ => {}
    }
    (target, None)
}

impl Base {
    /// Which GPUs and drivers it suits is left to the checks: an image can bring its own driver library.
    fn misfit(&self, wanted: Device) -> Option<Error> {
        let own = self
            .torch
            .device()
            .filter(|&own| own != wanted && matches!(wanted, Device::Cuda | Device::Rocm))?;
        let message = format!(
            "torch {} of {} is the {} build, which cannot use {}",
            self.torch.version,
            self.program.display(),
            self.torch.build.as_deref()?,
            wanted.hardware()
        );
        let kind = if own == Device::Cpu {
            "cpu-only-torch"
        } else {
            "wrong-torch-build"
        };
        Some(
            Error::new(
                kind,
                message,
                "inherit from an image or a Python whose torch is for this GPU",
            )
            .in_layer(Layer::TorchBuild),
        )
    }

    /// The profile's interpreter; else the venv's last; else the first on PATH that has a torch.
    pub(crate) fn find(profile: &Profile, venv: &Venv) -> Result<Self> {
        let named = profile
            .torch
            .as_ref()
            .and_then(|torch| torch.python.as_ref());
        let programs: Vec<_> = match named {
            Some(program) => which::which_all(program).into_iter().flatten().collect(),
            None => {
                let last = Receipt::read(venv)
                    .and_then(|receipt| receipt.inherited)
                    .map(|last| last.python);
                let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                    .filter(|folder| folder.is_absolute())
                    .filter_map(|folder| {
                        ["python3", "python"]
                            .map(|name| folder.join(name))
                            .into_iter()
                            .find(|file| file.is_file())
                    })
                    .collect::<Vec<_>>();
                last.into_iter()
                    .chain(dirs::env_path("UV_PYTHON"))
                    .chain(on_path)
                    .collect()
            }
        };
        let own_bin = venv.bin().canonicalize().ok();
        let is_outside = |program: &&PathBuf| {
            own_bin.is_none() || program.parent().and_then(|bin| bin.canonicalize().ok()) != own_bin
        };
        programs.iter().filter(is_outside).find_map(|program| Self::of(program)).ok_or_else(|| {
            let place = named.map_or("no Python on PATH has one".into(), |program| format!("{} has none", program.display()));
            let fix = "activate the environment or load the module that has torch, or name its Python with `python` under [torch]";
            Error::new(ErrorKind::NoTorchToInherit, format!("torch is to be inherited, but {place}"), fix).in_layer(Layer::TorchBuild)
        })
    }

    fn of(program: &Path) -> Option<Self> {
        let mut command = Command::new(program);
        // Not isolated, since a site's modules work through PYTHONPATH.
        command
            .args([
                "-s",
                "-B",
                "-c",
                include_str!("../../python/describe_packages.py"),
            ])
            .current_dir("/");
        let answer = process::capture_stdout(&mut command, Duration::from_secs(300))?;
        let Description {
            torch,
            folders,
            packages,
        } = serde_json::from_str::<Option<_>>(answer.lines().last()?).ok()??;
        let python = Interpreter::query(program)?;

        let (mut dists, mut scripts) = (BTreeMap::new(), BTreeMap::new());
        for package in packages {
            let Some((name, version)) = package
                .name
                .parse::<PackageName>()
                .ok()
                .zip(package.version.parse().ok())
            else {
                continue;
            };
            for (script, entry) in package.scripts {
                scripts.entry(script).or_insert((name.clone(), entry));
            }
            dists
                .entry(name.clone())
                .or_insert(Dist::inherited(name, version, package.requires));
        }
        // A package that asks for `triton` must not bring a second one, over the image's of another name.
        let tritons: Vec<_> = builds::table()
            .tritons
            .iter()
            .map(|name| &name.normalized)
            .collect();
        if let Some(version) = tritons
            .iter()
            .find_map(|name| dists.get(*name))
            .map(|dist| dist.version.clone())
        {
            dists.entry(tritons[0].clone()).or_insert(Dist::inherited(
                tritons[0].clone(),
                version,
                Vec::new(),
            ));
        }
        // Images are full of unmet requirements, and work. Those are not torchup's to meet.
        let versions: BTreeMap<_, _> = dists
            .iter()
            .map(|(name, dist)| (name.clone(), dist.version.clone()))
            .collect();
        let is_met = |need: &Requirement| {
            need.url().is_none()
                && versions
                    .get(&need.name)
                    .is_some_and(|version| need.allows(version))
        };
        dists
            .values_mut()
            .for_each(|dist| dist.retain_requirements(is_met));

        let site = Site {
            path: torch.parent()?.to_owned(),
            dists: dists.into_values().collect(),
            entries: Vec::new(),
        };
        let pinned = site
            .get(&torch_name())?
            .requirements(&[])
            .into_iter()
            .filter(is_binary_pin)
            .map(|need| need.name.clone());
        let tied = site
            .dists
            .iter()
            .map(|dist| dist.name.clone())
            .filter(|name| builds::table().is_tied_to_torch(name));
        let kept = tied.chain(pinned).chain([torch_name()]).collect();
        Some(Self {
            program: program.to_owned(),
            python,
            folders,
            torch: site.torch()?,
            site,
            kept,
            scripts,
        })
    }
}

/// torch pins NVIDIA's libraries to one version. A pin of a pure package, such as sympy, is left to the resolver.
fn is_binary_pin(need: &Requirement) -> bool {
    let is_pinned = matches!(&need.version_or_url, Some(VersionOrUrl::VersionSpecifier(range)) if range.to_string().starts_with("=="));
    is_pinned && need.name.as_ref().starts_with("nvidia-")
}
