//! Makes a lock: one resolution by uv, for this machine or another.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pep440_rs::Version;
use pep508_rs::PackageName;
use serde::Deserialize;
use torchup_base::Scratch;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Log, Result};
use torchup_host::{Host, Os};
use torchup_profile::{Extension, Profile, Requirement, Source, builds};

use super::format::{FORMAT, Facts, Pylock, Tool};
use super::{Lock, LockedExtension, Package};
use crate::extension::{source, tools};
use crate::job::Job;
use crate::python::{Interpreter, search};
use crate::site::{Site, torch_name};
use crate::uv::failure::is_unavailable;
use crate::uv::install::Install;
use crate::uv::obtain;
use crate::{Event, Receipt, Request, TorchReport, steps, wanted};

/// The releases of glibc that uv has a platform for, besides the two oldest.
const GLIBC_MINORS: std::ops::RangeInclusive<u64> = 31..=40;

pub(crate) struct Resolver<'a> {
    pub(crate) job: Job<'a>,
    /// Of the target's Python.
    pub(crate) minor: u64,
    /// Any Python here, for uv to read source packages with.
    interpreter: PathBuf,
    /// What the venv holds, if it was built from this profile.
    installed: Site,
    pub(crate) scratch: Scratch,
}

/// The venv's own versions where it was built from this profile, else the newest that fit.
pub fn lock(request: Request, log: &Log, events: &dyn Fn(Event)) -> Result<Lock> {
    Resolver::new(request, log, events)?
        .lock()
        .map(|(lock, _)| lock)
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        request: Request<'a>,
        log: &'a Log,
        events: &'a dyn Fn(Event),
    ) -> Result<Self> {
        let mut job = Job::new(request, log, events);
        Error::all(job.target.problems.clone()).map_or(Ok(()), Err)?;
        job.target
            .warnings
            .iter()
            .for_each(|warning| job.warn(warning));
        job.uv = obtain::find();
        if job.uv.is_none() {
            obtain::install_for_this_machine(&job)?;
            job.uv = obtain::find();
        }
        let receipt = Receipt::read(job.venv())
            .filter(|receipt| receipt.complete && receipt.origin == job.profile().origin);
        let allowed: Vec<_> = job.target.python.minors().collect();
        let of_venv = receipt
            .as_ref()
            .and_then(|receipt| receipt.python.as_ref())
            .map(Interpreter::minor);
        let here = search::installed(|_| true);
        let fitting = here
            .iter()
            .filter(|python| !job.request.host_is_remote && python.objection(&job).is_none());
        let preferred = job
            .profile()
            .python_prefer
            .as_ref()
            .map(|version| version.minor);
        let of_machine = fitting
            .map(Interpreter::minor)
            .max_by_key(|&minor| (Some(minor) == preferred, minor));
        let of_base = job.base.as_ref().map(|base| base.python.minor());
        let wishes = [of_venv, of_machine, preferred]
            .into_iter()
            .flatten()
            .filter(|minor| allowed.contains(minor));
        let minor = of_base
            .into_iter()
            .chain(wishes)
            .chain(allowed.first().copied())
            .next()
            .unwrap_or_default();
        let interpreter = here
            .iter()
            .max_by_key(|python| (python.minor() == minor, python.minor()))
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::NoPython,
                    "there is no Python on this machine for uv to resolve with",
                    "install any Python 3",
                )
            })?;
        let installed = of_venv
            .map(|minor| Site::read(job.venv().site_packages(minor)))
            .unwrap_or_default();
        Ok(Self {
            interpreter: interpreter.executable.clone(),
            minor,
            installed,
            scratch: Scratch::new(torchup_base::Settings::of_process())?,
            job,
        })
    }

    /// With the unpacked source of each extension, in the profile's order.
    pub(crate) fn lock(&self) -> Result<(Lock, Vec<PathBuf>)> {
        let job = &self.job;
        let mut profile = job.profile().clone();
        profile
            .extensions
            .retain(|extension| !job.is_skipped(extension));
        let (mut extensions, mut trees, mut install) =
            (Vec::new(), Vec::new(), wanted::profile_install(job));
        for extension in &mut profile.extensions {
            let (locked, tree) = self.pin(extension)?;
            let needs = self.installed.get(&locked.name).map_or_else(
                || tools::run_time_needs(&tree),
                |dist| dist.requirements(&[]),
            );
            install.requirements.extend(
                needs
                    .iter()
                    .filter(|need| need.name != torch_name())
                    .map(ToString::to_string),
            );
            extensions.push(locked);
            trees.push(tree);
        }
        let packages = self.resolve_like_the_venv(install)?;
        let torch = self.pin_profile(&mut profile, &packages);
        let (host, python) = (job.request.host, format!("3.{}", self.minor));
        let (system, machine) = (
            if host.os == Os::Macos {
                "darwin"
            } else {
                "linux"
            },
            host.platform_machine(),
        );
        let document = Pylock {
            lock_version: "1.0".into(),
            created_by: "torchup".into(),
            requires_python: Some(format!("=={python}.*")),
            environments: vec![format!(
                "sys_platform == '{system}' and platform_machine == '{machine}'"
            )],
            packages,
            tool: Tool {
                torchup: Facts {
                    format: FORMAT,
                    os: host.os,
                    arch: host.arch.clone(),
                    python,
                    track: profile.track.clone(),
                    profile: profile.to_toml()?.replace("://****@", "://"),
                    torch,
                    extensions,
                },
            },
        };
        let flaw = document.flaw().map(|flaw| {
            Error::new(
                ErrorKind::BadLock,
                flaw,
                "use an index that lists its files' hashes",
            )
        });
        flaw.map_or(
            Ok((
                Lock {
                    document,
                    path: "/pylock.toml".into(),
                    sources: None,
                },
                trees,
            )),
            Err,
        )
    }

    fn pin(&self, extension: &mut Extension) -> Result<(LockedExtension, PathBuf)> {
        let name = extension.name.normalized.clone();
        if let (Source::Package { package }, Some(dist)) =
            (&mut extension.source, self.installed.get(&name))
            && package.allows(&dist.version)
        {
            *package = exactly(&package.name, &dist.version.clone().without_local())
                .unwrap_or(package.clone());
        }
        let located = source::locate(&self.job, extension, &self.interpreter)?;
        let folder = self.scratch.path().join(name.as_ref());
        torchup_base::files::create_dir(&folder)?;
        let tree = located.fetch(&self.job, &folder)?;
        let (revision, sdist) = located.exactly(&self.job, &tree)?;
        if let Source::Git { rev, .. } = &mut extension.source {
            rev.clone_from(&revision);
        }
        Ok((
            LockedExtension {
                name,
                revision,
                sdist,
            },
            tree,
        ))
    }

    fn resolve_like_the_venv(&self, mut install: Install) -> Result<Vec<Package>> {
        let job = &self.job;
        let is_torchs =
            |name: &PackageName| *name == torch_name() || builds::table().is_tied_to_torch(name);
        if job.inherits() {
            let tied = builds::table()
                .companions
                .iter()
                .chain(&builds::table().tritons)
                .map(|name| name.normalized.clone());
            install.excludes.extend(
                tied.chain([torch_name()])
                    .chain(job.base.iter().flat_map(|base| base.kept.clone())),
            );
        }
        let own = self
            .installed
            .dists
            .iter()
            .filter(|dist| !job.is_extension(&dist.name));
        let (from_index, direct): (Vec<_>, Vec<_>) = own.partition(|dist| dist.direct.is_none());
        let is_listed =
            |name: &PackageName| job.profile().packages.iter().any(|need| &need.name == name);
        let left_out: Vec<_> = direct
            .iter()
            .map(|dist| &dist.name)
            .filter(|name| !is_listed(name))
            .collect();
        if !left_out.is_empty() {
            job.warn(&format!(
                "left out, since they come from no index and the profile lacks them: {}",
                some_of(left_out, 5, ", ")
            ));
        }
        let of_base = job
            .base
            .iter()
            .flat_map(|base| &base.site.dists)
            .filter(|dist| dist.name.as_ref() == "numpy");
        let mut versions = BTreeMap::from_iter(
            of_base
                .chain(from_index.iter().copied())
                .map(|dist| (&dist.name, &dist.version)),
        );
        versions.retain(|name, version| {
            !(is_torchs(name) && version.is_local())
                && job
                    .profile()
                    .packages
                    .iter()
                    .all(|need| &need.name != *name || need.allows(version))
        });
        let mut pinned = install.clone();
        pinned.constraints.extend(
            versions
                .iter()
                .map(|(name, version)| format!("{name}=={version}")),
        );
        // The packages that the user has added. Another machine may need other libraries beneath torch.
        let receipt = Receipt::read(job.venv());
        let is_added = |name: &PackageName| {
            receipt
                .as_ref()
                .and_then(|receipt| receipt.packages.get(name))
                .is_none_or(|entry| !entry.by_torchup)
        };
        let added = from_index.iter().map(|dist| &dist.name).filter(|name| {
            is_added(name) && !is_torchs(name) && !name.as_ref().starts_with("nvidia-")
        });
        let added: Vec<_> = added.map(ToString::to_string).collect();
        [&mut pinned, &mut install]
            .into_iter()
            .for_each(|one| one.requirements.extend(added.clone()));
        match self.resolve(pinned) {
            Err(error) if !versions.is_empty() && is_unavailable(&error) => {
                let packages = self.resolve(install)?;
                job.warn("the venv's own versions cannot all be had for that machine and profile, so the lock has the newest that can");
                Ok(packages)
            }
            outcome => outcome,
        }
    }

    pub(crate) fn resolve(&self, install: Install) -> Result<Vec<Package>> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(default)]
            packages: Vec<Package>,
        }
        if install.is_empty() {
            return Ok(Vec::new());
        }
        let flags = [
            format!("--python-platform={}", platform(self.job.request.host)),
            format!("--python-version=3.{}", self.minor),
        ];
        let install = Install {
            python: Some(self.interpreter.clone()),
            ..install
        }
        .with_flags(flags);
        let text = install.compile(&self.job, "resolve the packages")?;
        let Answer { mut packages } = toml::from_str(&text)
            .map_err(|error| steps::had_no_effect(&format!("its lock cannot be read: {error}")))?;
        let here = std::env::current_dir().unwrap_or_default();
        packages.iter_mut().for_each(|package| package.tidy(&here));
        Ok(packages)
    }

    /// So that `up` has nothing left to choose.
    fn pin_profile(&self, profile: &mut Profile, packages: &[Package]) -> Option<TorchReport> {
        profile.python = format!("3.{}", self.minor)
            .parse()
            .unwrap_or(profile.python.clone());
        if let Some(record) = &self.job.request.container {
            (profile.container.image, profile.container.always) =
                (record.image.name.parse().ok(), Some(true));
        }
        let (torch, target) = profile.torch.as_mut().zip(self.job.target.torch.as_ref())?;
        let version = packages
            .iter()
            .find(|package| package.name == torch_name())
            .and_then(|package| package.version.clone());
        let label = version.as_ref().and_then(|version| {
            Some(
                builds::table()
                    .find(&builds::local_label(version)?)?
                    .name
                    .as_str(),
            )
        });
        let build = label.unwrap_or(&target.build.name);
        let name = if target.is_nightly {
            format!("nightly/{build}")
        } else {
            build.into()
        };
        torch.build = name
            .parse()
            .ok()
            .or(self.job.request.torch_build.clone())
            .or(torch.build.take());
        torch.device = Some(target.device);
        let version = version.map(|version| version.without_local().to_string());
        Some(TorchReport {
            version,
            build: build.into(),
            device: target.device,
        })
    }
}

fn exactly(name: &PackageName, version: &Version) -> Option<Requirement> {
    format!("{name}=={version}").parse().ok()
}

/// As uv names it. Where glibc is unknown, it is the oldest that torch runs on.
fn platform(host: &Host) -> String {
    if host.os == Os::Macos {
        return format!("{}-apple-darwin", host.arch);
    }
    let minor = host
        .glibc
        .as_ref()
        .and_then(|version| version.split('.').nth(1)?.parse::<u64>().ok());
    let minor = match minor {
        Some(..28) => 17,
        Some(minor) if minor >= *GLIBC_MINORS.start() => minor.min(*GLIBC_MINORS.end()),
        _ => 28,
    };
    format!("{}-manylinux_2_{minor}", host.arch)
}
