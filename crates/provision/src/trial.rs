//! Asks uv, before anything is downloaded, what the profile's packages need of torch.
//!
//! The files do not show that a package needs torch, or one release of it. One resolution in which
//! torch is free shows both. It also shows how new each package could be, so that holding torch at
//! one release cannot push a package far back unnoticed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Layer, Result, Scratch};
use torchup_profile::{Requirement, TorchVersion, builds, tracks};
use torchup_venv::site::{Site, torch_name};
use tracing::info;

use crate::blame::cite_named;
use crate::fit::Discoveries;
use crate::newer_cuda;
use crate::package_set::{FromTorchIndex, Masked, NamedRequirement, PackageSet};
use crate::request::Request;
use crate::requirements::{torch_requirement, whole_spec};
use crate::runner::ToolRunner;
use crate::sources::Sources;
use crate::spec::{Spec, TorchSource};
use crate::uv::{Destination, InstallRequest, TargetPlatform, Uv, UvProgram, is_unavailable};

/// A package is far back if it is this many minor releases behind, or a major one.
const FAR_BACK_MINORS: u64 = 4;

type Versions = BTreeMap<PackageName, Version>;

pub(crate) struct TrialResolver<'a> {
    pub(crate) request: &'a Request<'a>,
    pub(crate) runner: ToolRunner<'a>,
    pub(crate) uv: &'a UvProgram,
    /// The interpreter to resolve with, and the machine to resolve for if it is not that one's.
    pub(crate) python: PathBuf,
    pub(crate) platform: Option<TargetPlatform>,
    /// The packages that the venv has, which stay as they are if they can.
    pub(crate) installed: &'a Site,
}

fn is_possible(spec: &Spec, is_dry_run: bool) -> bool {
    if spec.lock().is_some()
        || spec.generation().is_some()
        || spec.inherits()
        || spec.profile.brings_own_torch()
    {
        return false;
    }
    // uv's cache alone cannot tell a conflict from a file that it has not seen.
    if spec.offline && spec.wheelhouse.is_none() {
        return false;
    }
    // A dry run of a profile uses no network.
    !is_dry_run || spec.profile.selection.is_some()
}

/// Says whether a package could bring the libraries of a CUDA that the driver is too old for.
pub(crate) fn may_outrun_driver(spec: &Spec, is_dry_run: bool) -> bool {
    is_possible(spec, is_dry_run) && newer_cuda::is_possible(spec)
}

/// Says whether a resolution could change the spec's torch, or show a package that it holds back.
pub(crate) fn is_needed(spec: &Spec, is_dry_run: bool) -> bool {
    if !is_possible(spec, is_dry_run) {
        return false;
    }
    let has_packages = !spec.profile.unnamed.is_empty()
        || spec.profile.packages.iter().any(|package| {
            package.name != torch_name()
                && (spec.profile.torch.is_none() || !builds::table().is_paired(&package.name))
        });
    let Some(torch) = spec.own_torch() else {
        return has_packages;
    };
    // A lock or an override has answered already.
    let is_settled = spec.project().is_some_and(|project| {
        let is_locked = |name: &PackageName| {
            project.has_source(name.as_ref()) || project.locked.iter().any(|pin| pin.name == *name)
        };
        project.overrides.iter().any(|one| one.name == torch_name())
            || is_locked(&torch_name()) && requested(spec).iter().all(is_locked)
    });
    if torch.is_nightly || is_settled {
        return false;
    }
    let can_move = !spec.other_torches.is_empty();
    (can_move && has_packages) || (!is_dry_run && !requested(spec).is_empty())
}

/// Returns the packages that the user has asked for without choosing their versions.
fn requested(spec: &Spec) -> Vec<PackageName> {
    let profile = &spec.profile;
    let mut names = Vec::new();
    for package in &profile.packages {
        if package.pinned_version().is_none()
            && package.url().is_none()
            && !builds::table().is_torch_or_companion(&package.name)
            && !builds::table().is_brought_by_torch(&package.name)
            && !profile.from_track.contains(&package.name)
        {
            names.push(package.name.clone());
        }
    }
    names
}

impl TrialResolver<'_> {
    /// Returns a spec with torchup's own choice of build, if the index of the build that the
    /// project names does not supply it.
    pub(crate) fn check_written_build(&self, spec: &Spec) -> Result<Option<Spec>> {
        let Some(wanted) = spec.own_torch().filter(|torch| torch.is_projects_choice) else {
            return Ok(None);
        };
        let torch = torch_requirement(spec, &Site::default(), wanted);
        let fallback = self.spec_with(Discoveries {
            lacks_written_build: true,
            ..spec.discoveries.clone()
        })?;
        let has_fallback = fallback
            .own_torch()
            .is_some_and(|torch| torch.from_default_index);
        if !has_fallback {
            return Ok(None);
        }
        let Some(index) = torch.index else {
            return Ok(None);
        };
        let packages = vec![NamedRequirement {
            name: torch_name(),
            requirement: Masked::new(torch.requirement),
        }];
        let set = PackageSet {
            from_torch_index: Some(FromTorchIndex { index, packages }),
            ..PackageSet::default()
        };
        let nowhere = Scratch::new(&spec.settings)?;
        let trial = InstallRequest {
            destination: Destination::Target(nowhere.path().to_owned()),
            no_deps: true,
            dry_run: true,
            ..self.request_for(set)
        };
        match self.uv_for(spec).install(trial, "look for torch") {
            Ok(_) => Ok(None),
            Err(error) if error.kind == ErrorKind::Interrupted => Err(error),
            Err(error) => {
                info!(
                    "The index of the {} build does not supply it: {error}",
                    wanted.build.name
                );
                Ok(Some(fallback))
            }
        }
    }

    /// Returns the spec with the torch that its packages need. An error of uv's is returned as it is.
    pub(crate) fn settle_torch(&self, spec: &Spec) -> Result<Spec> {
        let free = self.resolve_freely(spec)?;
        let mut spec = spec.clone();
        let Some(free_torch) = free.get(&torch_name()) else {
            spec.trial_versions = to_pins(&free);
            return Ok(spec);
        };
        if spec.profile.torch.is_none() {
            info!("A package needs torch, so torchup chooses its build and runs the checks.");
            spec = self.spec_with(Discoveries {
                needs_torch: true,
                ..spec.discoveries
            })?;
        }
        let Some(first) = spec.own_torch().and_then(|torch| torch.version.clone()) else {
            return Ok(spec);
        };
        if first.matches(free_torch) {
            spec.trial_versions = to_pins(&free);
            return Ok(spec);
        }

        let mut floors = Vec::new();
        for name in requested(&spec) {
            if let Some(newest) = free.get(&name) {
                floors.push(format!("{name}>={}", oldest_near(newest)));
            }
        }
        let mut objections = Vec::new();
        let mut found = self.first_that_resolves(&spec, &first, &floors, &mut objections)?;
        // A package is let far back only where no release avoids that.
        if found.is_none() && !floors.is_empty() {
            found = self.first_that_resolves(&spec, &first, &[], &mut objections)?;
        }
        let others = spec
            .profile
            .packages
            .iter()
            .filter(|package| package.name != torch_name());
        let culprits = objections
            .first()
            .and_then(|error| cite_named(error, others));
        let culprits = culprits.unwrap_or_else(|| "the packages".into());

        if let Some((mut settled, held)) = found {
            if let Some(version) = held.get(&torch_name())
                && !first.matches(version)
            {
                let version = version.clone().without_local();
                settled.notes.push(format!(
                    "using torch {version} in place of {first}, which cannot be had together with {culprits}"
                ));
            }
            settled.notes.extend(held_back(&settled, &free, &held));
            settled.trial_versions = to_pins(&held);
            return Ok(settled);
        }
        // With only one release, the install itself will say what stands in the way.
        if !spec.other_torches.is_empty() {
            let excerpt = objections
                .first()
                .map(|error| error.excerpt.clone())
                .unwrap_or_default();
            let error = Error::new(
                ErrorKind::NoSolution,
                format!(
                    "no release of torch that is allowed and runs on this machine goes with {culprits}"
                ),
                format!(
                    "choose a version that goes with torch {first}, or allow torch {free_torch} on a machine that runs it"
                ),
            );
            spec.problems
                .push(error.with_excerpt(excerpt).in_layer(Layer::TorchBuild));
        }
        Ok(spec)
    }

    /// Tries the releases in their order, and returns the first with which the packages resolve.
    /// uv's error for each earlier one goes into `objections`.
    fn first_that_resolves(
        &self,
        spec: &Spec,
        first: &TorchVersion,
        floors: &[String],
        objections: &mut Vec<Error>,
    ) -> Result<Option<(Spec, Versions)>> {
        for version in [first].into_iter().chain(&spec.other_torches) {
            let candidate = self.spec_with(Discoveries {
                torch: Some(version.version.clone()),
                ..spec.discoveries.clone()
            })?;
            match self.resolve_held(&candidate, floors) {
                Ok(held) => return Ok(Some((candidate, held))),
                Err(error) if is_unavailable(&error) || error.kind == ErrorKind::BuildFailed => {
                    info!("torch {version} is passed over: {error}");
                    objections.push(error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Resolves with any torch. uv decides the packages in their order, so torch comes last, and
    /// gets the preferred release unless a package objects.
    fn resolve_freely(&self, spec: &Spec) -> Result<Versions> {
        let mut without_torch = spec.clone();
        without_torch.torch = TorchSource::None;
        let can_move = !spec.other_torches.is_empty();
        if spec.profile.torch.is_some() {
            without_torch
                .profile
                .packages
                .retain(|package| counts_without_torch(package, can_move));
        }
        let mut set = whole_spec(&without_torch, &Site::default());
        if spec.profile.torch.is_some() {
            set.requirements.push(Masked::new("torch"));
        }
        self.uv_for(spec)
            .resolve_versions(self.request_for(set), &self.preferred_versions(spec))
    }

    fn resolve_held(&self, spec: &Spec, floors: &[String]) -> Result<Versions> {
        let request = InstallRequest {
            constraints: floors.to_vec(),
            ..self.request_for(whole_spec(spec, &Site::default()))
        };
        self.uv_for(spec)
            .resolve_versions(request, &self.preferred_versions(spec))
    }

    fn preferred_versions(&self, spec: &Spec) -> String {
        let torch = spec
            .own_torch()
            .and_then(|torch| torch.version.as_ref())
            .unwrap_or(tracks::usual_torch());
        let mut lines = vec![format!("torch=={torch}")];
        let upgrades = spec.change.names_to_upgrade();
        for dist in &self.installed.dists {
            let is_upgraded = upgrades
                .as_ref()
                .is_some_and(|names| names.is_empty() || names.contains(&dist.name));
            if dist.direct.is_none() && dist.name != torch_name() && !is_upgraded {
                lines.push(format!("{}=={}", dist.name, dist.version));
            }
        }
        lines.join("\n")
    }

    fn request_for(&self, set: PackageSet) -> InstallRequest {
        InstallRequest {
            platform: self.platform.clone(),
            no_build: self.request.dry_run,
            ..InstallRequest::new(&self.python, set)
        }
    }

    fn spec_with(&self, discoveries: Discoveries) -> Result<Spec> {
        Spec::with_discoveries(self.request, discoveries)
    }

    fn uv_for(&self, spec: &Spec) -> Uv<'_> {
        Uv::new(self.uv.clone(), Sources::new(spec), self.runner)
    }

    /// Asks uv whether the build that the project names can be had, and what the packages need of
    /// torch. Where uv cannot answer, the spec stays as the files have made it, and the install
    /// reports the cause.
    pub(crate) fn settle(&self, spec: &Spec, is_new_request: bool) -> Result<Spec> {
        let is_dry_run = self.request.dry_run;
        let mut spec = spec.clone();
        let needs_torch = spec.own_torch().is_some_and(|wanted| {
            self.installed
                .torch
                .as_ref()
                .is_none_or(|torch| torch.incompatibility(wanted).is_some())
        });
        if needs_torch
            && !is_dry_run
            && let Some(fallback) = self.check_written_build(&spec)?
        {
            spec = fallback;
        }
        if is_new_request && is_needed(&spec, is_dry_run) {
            spec = self.settle_torch_if_uv_can(spec)?;
        }
        if is_new_request && may_outrun_driver(&spec, is_dry_run) {
            let uv = self.uv_for(&spec);
            let problem = newer_cuda::find(&spec, &|set| {
                uv.resolve_versions(self.request_for(set), &spec.trial_versions.join("\n"))
            });
            spec.problems.extend(problem);
        }
        Ok(spec)
    }

    fn settle_torch_if_uv_can(&self, mut spec: Spec) -> Result<Spec> {
        let is_dry_run = self.request.dry_run;
        match self.settle_torch(&spec) {
            Ok(settled) => Ok(settled),
            Err(error) if error.kind == ErrorKind::Interrupted => Err(error),
            Err(error) => {
                info!("What the packages need of torch is not known: {error}");
                if is_dry_run && error.kind == ErrorKind::NoSolution {
                    let culprits = cite_named(&error, &spec.profile.packages);
                    let culprits = culprits.unwrap_or_else(|| "the packages".into());
                    spec.notes.push(format!(
                        "the real run is likely to fail, because uv finds no versions for {culprits}"
                    ));
                } else if is_dry_run {
                    spec.notes.push(format!("this plan rests on the files alone, so a package may yet need another torch: {error}"));
                }
                Ok(spec)
            }
        }
    }
}

/// Says whether a requirement belongs in the resolution in which torch is free.
fn counts_without_torch(package: &Requirement, can_torch_move: bool) -> bool {
    let table = builds::table();
    if package.name == torch_name()
        || table.is_brought_by_torch(&package.name)
        || table.is_paired(&package.name)
    {
        return false;
    }
    // A companion at its newest would drag torch along. Only one with a range limits the release.
    !table.is_torch_or_companion(&package.name)
        || (can_torch_move && package.version_or_url.is_some())
}

/// Returns a pin for each package whose version does not depend on torch's build.
fn to_pins(versions: &Versions) -> Vec<String> {
    let mut pins = Vec::new();
    for (name, version) in versions {
        if !builds::table().is_brought_by_torch(name) {
            pins.push(format!("{name}=={}", version.clone().without_local()));
        }
    }
    pins
}

/// Returns the oldest version that is not far behind `newest`.
fn oldest_near(newest: &Version) -> Version {
    let major = newest.release()[0];
    let minor = newest.release().get(1).copied().unwrap_or(0);
    Version::new([major, minor.saturating_sub(FAR_BACK_MINORS - 1)])
}

/// Describes the requested packages that torch keeps far from their newest versions.
fn held_back(spec: &Spec, free: &Versions, held: &Versions) -> Option<String> {
    let mut descriptions = Vec::new();
    for name in requested(spec) {
        if let (Some(newest), Some(version)) = (free.get(&name), held.get(&name))
            && *version < oldest_near(newest)
        {
            descriptions.push(format!("{name} back to {version} from {newest}"));
        }
    }
    if descriptions.is_empty() {
        return None;
    }
    Some(format!(
        "torch {} holds {}. To get the newer, allow torch {}",
        held.get(&torch_name())?.clone().without_local(),
        some_of(descriptions, 3, " and "),
        free.get(&torch_name())?.clone().without_local()
    ))
}
