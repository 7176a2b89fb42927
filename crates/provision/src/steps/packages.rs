//! torch and the profile's packages, in one resolution, so that no library can swap torch.

use pep508_rs::PackageName;
use torchup_host::text::{count, some_of};
use torchup_host::{Error, Layer, Result};
use torchup_profile::TorchTarget;
use torchup_profile::builds::{self, Index};

use super::{Need, Step};
use crate::inherit::resolve;
use crate::job::Job;
use crate::repair;
use crate::site::{Gap, Needs, torch_name};
use crate::uv::install::Install;
use crate::uv::{self, wheelhouse};

pub(super) struct Packages;

impl Step for Packages {
    fn id(&self) -> String {
        "packages".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        let gaps = &job.needs().gaps;
        let torch = job.torch().map(|torch| torch.to_string());
        if job.site().dists.is_empty() && !gaps.is_empty() {
            let index = own_torch(job).map(|wanted| match torch_source(job, wanted) {
                _ if job.request.lock.is_some() => " as locked".into(),
                (_, Some(index)) => format!(" from {}", index.url()),
                _ if job.request.wheelhouse.is_some() => String::new(),
                _ => " from the default index".into(),
            });
            let names = torch
                .zip(index)
                .map(|(torch, index)| torch + &index)
                .into_iter()
                .chain(job.profile().packages.iter().map(ToString::to_string));
            return Need::Work(format!("not installed yet: {}", some_of(names, 8, ", ")));
        }
        if !gaps.is_empty() {
            return Need::Work(some_of(gaps.iter().map(|gap| &gap.text), 3, "; "));
        }
        match dropped(job) {
            names if names.is_empty() => {
                Need::Met(format!("{}{}", count(job.site().dists.len(), "package"), with(torch)))
            }
            names => Need::Work(format!("the profile no longer needs {}", some_of(names, 5, ", "))),
        }
    }

    fn report_findings(&self, job: &Job) {
        let is_extra = |name: &&PackageName| job.request.lock.is_some() && !job.needs().managed.contains(name);
        let (doomed, names) = (dropped(job), job.site().dists.iter().map(|dist| &dist.name));
        let extra: Vec<_> = names.filter(is_extra).filter(|name| !doomed.contains(name)).collect();
        if !extra.is_empty() {
            job.warn(&format!(
                "the venv also holds packages of yours that the lock lacks: {}",
                some_of(extra, 5, ", ")
            ));
        }
    }

    fn obstacles(&self, job: &Job) -> Vec<Error> {
        job.base.iter().flat_map(|base| resolve::obstacles(job, base)).collect()
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let mut done = Vec::new();
        done.extend(close_gaps(job)?);
        let dropped = dropped(job);
        if !dropped.is_empty() {
            uv::uninstall(job, &dropped)?;
            done.push(format!("removed {}", some_of(dropped, 5, ", ")));
            audit_after_uv(job)?;
        }
        Ok(done.join("; "))
    }
}

/// The torch to install into the venv.
fn own_torch<'a>(job: &'a Job) -> Option<&'a TorchTarget> {
    job.target.torch.as_ref().filter(|_| !job.inherits())
}

fn with(torch: Option<String>) -> String {
    torch.map(|torch| format!(", with {torch}")).unwrap_or_default()
}

/// Installs what the profile lacks, if anything, and says what that was.
pub(super) fn close_gaps(job: &mut Job) -> Result<Option<String>> {
    if job.needs().gaps.is_empty() {
        return Ok(None);
    }
    repair::prepare_for_replacement(job)?;
    let had_torch = job.site().torch().is_some() && !job.needs().will_replace(&torch_name());
    let mut install = wanted(job);
    if job.needs().will_replace(&torch_name()) {
        // uv cannot tell the builds apart, and a companion is tied to the build that it came with.
        let companions = builds::table().companions.iter().map(|name| name.normalized.clone());
        install =
            install.with_flags(companions.chain([torch_name()]).map(|name| format!("--reinstall-package={name}")));
    }
    let installed = install_keeping_versions(job, install)?;
    job.forget_disk();
    refuse_wrong_build(job)?;
    refuse_incomplete_lock(job)?;
    job.has_installed_torch |= !had_torch && job.site().torch().is_some();
    // uv has now seen and accepted these. One gap can hide another beneath it.
    loop {
        let debatable: Vec<_> =
            job.needs().gaps.iter().filter(|gap| gap.is_debatable).map(|gap| gap.text.clone()).collect();
        if debatable.is_empty() {
            break;
        }
        job.tolerated.extend(debatable);
        job.forget_disk();
    }
    audit_after_uv(job)?;
    let torch = job.torch().filter(|_| !had_torch).map(|torch| torch.to_string());
    Ok(Some(match installed.len() {
        0 => "uv found the installed packages right".into(),
        1..=3 => format!("installed {}", installed.join(", ")),
        number => format!("installed {number} packages{}", with(torch)),
    }))
}

/// uv links from a cache that may hold damage, and removing a package can take another's files along.
fn audit_after_uv(job: &mut Job) -> Result<()> {
    job.forget_disk();
    job.progress("checking the files", None);
    repair::mend(job).map(drop)
}

/// The whole profile as one installation.
pub(crate) fn wanted(job: &Job) -> Install {
    if let Some(lock) = job.request.lock {
        let names = lock.packages().iter().map(|package| package.name.clone());
        let is_inherited = |name: &PackageName| job.base.as_ref().is_some_and(|base| base.kept.contains(name));
        return Install { locked: names.filter(|name| !is_inherited(name)).collect(), ..Install::default() };
    }
    let excludes = job.profile().extensions.iter().map(|extension| extension.name.normalized.clone()).collect();
    let mut install = Install { excludes, ..Install::default() };
    let mut requirements = job.requirements();
    match own_torch(job).map(|wanted| torch_source(job, wanted)) {
        Some((torch, Some(index))) => {
            let is_companion =
                |name: &PackageName| builds::table().companions.iter().any(|companion| &companion.normalized == name);
            let companions = requirements.extract_if(.., |need| is_companion(&need.name) && need.url().is_none());
            let named = companions.map(|need| (need.name.clone(), need.to_string())).chain([(torch_name(), torch)]);
            install.from_torch_index = Some((index, named.collect()));
        }
        Some((torch, None)) => install.requirements.push(torch),
        None => {}
    }
    install.requirements.extend(requirements.iter().map(ToString::to_string));
    install
}

/// torch's requirement, and the index of its own that must supply it.
fn torch_source(job: &Job, wanted: &TorchTarget) -> (String, Option<Index>) {
    if let Some(installed) = job.site().torch().filter(|torch| torch.objection(wanted).is_none()) {
        return (format!("torch==={}", installed.version), repair::torch_index_of(job, &installed.version));
    }
    let label = |wheel: &pep440_rs::Version| wheel.to_string().split_once('+').map(|(_, label)| label.to_owned());
    let wheels = wheelhouse::wheels_of(job, "torch").into_iter().map(|(wheel, _)| wheel);
    let ranked = wheels.filter(|wheel| wanted.objection_to_version(wheel).is_none()).filter_map(|wheel| {
        let default = builds::table().default_build(&wheel, job.request.host);
        let build = label(&wheel).or(default.map(|build| build.name.clone())).unwrap_or_default();
        let rank = match wanted.objection_to(&wheel, &build) {
            None => u8::from(build != wanted.build.name),
            // A wheel without a label can hold any build. Offline it is the only hope, and is judged once installed.
            Some(_) if job.request.offline && label(&wheel).is_none() => 2,
            Some(_) => return None,
        };
        Some((rank, wheel))
    });
    let index = Some(wanted.index()).filter(|_| !job.request.has_only_a_wheelhouse());
    match (ranked.min_by_key(|(rank, _)| *rank), &wanted.version) {
        (Some((_, wheel)), _) => (format!("torch==={wheel}"), None),
        // Naming a pre-release admits them for this package alone.
        (None, None) => ("torch>=2.dev0".into(), index),
        (None, Some(version)) if wanted.from_default_index => (format!("torch=={version}"), None),
        (None, Some(version)) => (format!("torch=={version}+{}", wanted.build.name), index),
    }
}

/// A package that has gone comes back at the version that it had, if the profile still allows that.
/// Gives what was installed, as `name==version`.
pub(super) fn install_keeping_versions(job: &Job, install: Install) -> Result<Vec<String>> {
    let requirements = job.requirements();
    let remembered = job.remembered_versions().into_iter().filter(|(name, version)| {
        let is_in_question = job.site().get(name).is_none() || job.needs().will_replace(name);
        let is_allowed =
            requirements.iter().all(|need| &need.name != name || (need.allows(version) && need.url().is_none()));
        job.request.lock.is_none()
            && is_in_question
            && is_allowed
            && !version.is_local()
            && (*name != torch_name() || job.target.torch.is_none())
    });
    let constraints: Vec<_> = remembered.map(|(name, version)| format!("{name}=={version}")).collect();
    let doing = "install the packages";
    let run = |install: Install| {
        let install = job
            .base
            .as_ref()
            .filter(|_| job.request.lock.is_none())
            .map_or(Ok(install.clone()), |base| resolve::beside(job, base, &install, doing))?;
        if install.is_empty() { Ok(Vec::new()) } else { install.run(job, doing).map(|finished| finished.lines) }
    };
    let is_constrained = !constraints.is_empty();
    let lines = match run(Install { constraints, ..install.clone() }) {
        Err(error) if is_constrained && may_leave_old_versions(job, &error) => run(install),
        outcome => outcome,
    }?;
    let added = lines.iter().filter_map(|line| line.strip_prefix(" + ").or(line.strip_prefix(" ~ ")));
    Ok(added.filter_map(|line| line.split(' ').next()).map(Into::into).collect())
}

/// Under the same profile and Python, an old version that cannot be had is a failure, not a reason to drift.
fn may_leave_old_versions(job: &Job, error: &Error) -> bool {
    let minor = |python: &Option<crate::python::Interpreter>| python.as_ref().map(|python| python.minor());
    let is_new_request = job.receipt.as_ref().is_none_or(|receipt| {
        !receipt.complete || receipt.is_of_another_request(job) || minor(&receipt.python) != minor(&job.python)
    });
    match error.kind.as_str() {
        "no-solution" => true,
        "package-not-found" | "no-wheel-for-platform" => is_new_request,
        _ => false,
    }
}

/// An extension can need a package that only its build reveals.
fn refuse_incomplete_lock(job: &Job) -> Result<()> {
    let is_unlocked = |gap: &&Gap| {
        job.request
            .lock
            .is_some_and(|lock| gap.is_missing && lock.packages().iter().all(|package| package.name != gap.name))
    };
    let Some(gap) = job.needs().gaps.iter().find(is_unlocked) else { return Ok(()) };
    Err(Error::new(
        "bad-lock",
        format!("the lock lacks a package: {}", gap.text),
        format!("add {} to the profile's packages, and lock it again", gap.name),
    ))
}

fn refuse_wrong_build(job: &Job) -> Result<()> {
    let Some((installed, wanted)) = job.site().torch().zip(own_torch(job)) else { return Ok(()) };
    let Some(objection) = installed.objection(wanted) else { return Ok(()) };
    let kind = if installed.build.as_deref() == Some("cpu") { "cpu-only-torch" } else { "wrong-torch-build" };
    let fix = format!(
        "give the index or the wheelhouse torch {}+{}, and remove any setting of uv's that redirects torch",
        installed.version.clone().without_local(),
        wanted.build.name
    );
    Err(Error::new(kind, format!("the wrong torch was delivered: {objection}"), fix).in_layer(Layer::TorchBuild))
}

/// What torchup installed for an earlier profile, and neither this one nor any of the user's own packages needs.
fn dropped(job: &Job) -> Vec<PackageName> {
    let Some(receipt) = job.receipt.as_ref().filter(|receipt| receipt.is_of_another_request(job)) else {
        return Vec::new();
    };
    let others = job.site().dists.iter().filter(|dist| !job.needs().managed.contains(&dist.name));
    let (ours, theirs): (Vec<_>, Vec<_>) = others.partition(|dist| {
        receipt
            .packages
            .get(&dist.name)
            .is_some_and(|entry| entry.by_torchup && entry.version == dist.version && entry.direct == dist.direct)
    });
    let in_use = Needs::beneath(job, theirs.into_iter());
    ours.into_iter().map(|dist| dist.name.clone()).filter(|name| !in_use.contains(name)).collect()
}
