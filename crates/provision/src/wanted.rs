//! The profile as one installation: where torch comes from, and which versions stay.

use pep508_rs::PackageName;
use torchup_base::{Error, Result};
use torchup_profile::TorchTarget;
use torchup_profile::builds::{self, Index};

use crate::inherit::resolve;
use crate::job::Job;
use crate::repair;
use crate::site::torch_name;
use crate::uv::install::Install;
use crate::uv::wheelhouse;

/// The torch to install into the venv.
pub(crate) fn own_torch<'a>(job: &'a Job) -> Option<&'a TorchTarget> {
    job.target.torch.as_ref().filter(|_| !job.inherits())
}

/// The whole profile as one installation.
pub(crate) fn profile_install(job: &Job) -> Install {
    if let Some(lock) = job.request.lock {
        let names = lock.packages().iter().map(|package| package.name.clone());
        let is_inherited = |name: &PackageName| {
            job.base
                .as_ref()
                .is_some_and(|base| base.kept.contains(name))
        };
        return Install {
            locked: names.filter(|name| !is_inherited(name)).collect(),
            ..Install::default()
        };
    }
    let excludes = job
        .profile()
        .extensions
        .iter()
        .map(|extension| extension.name.normalized.clone())
        .collect();
    let mut install = Install {
        excludes,
        ..Install::default()
    };
    let mut requirements = job.requirements();
    match own_torch(job).map(|wanted| torch_source(job, wanted)) {
        Some((torch, Some(index))) => {
            let is_companion = |name: &PackageName| {
                builds::table()
                    .companions
                    .iter()
                    .any(|companion| &companion.normalized == name)
            };
            let companions = requirements
                .extract_if(.., |need| is_companion(&need.name) && need.url().is_none());
            let named = companions
                .map(|need| (need.name.clone(), need.to_string()))
                .chain([(torch_name(), torch)]);
            install.from_torch_index = Some((index, named.collect()));
        }
        Some((torch, None)) => install.requirements.push(torch),
        None => {}
    }
    install
        .requirements
        .extend(requirements.iter().map(ToString::to_string));
    install
}

/// torch's requirement, and the index of its own that must supply it.
pub(crate) fn torch_source(job: &Job, wanted: &TorchTarget) -> (String, Option<Index>) {
    if let Some(installed) = job
        .site()
        .torch()
        .filter(|torch| torch.objection(wanted).is_none())
    {
        return (
            format!("torch==={}", installed.version),
            repair::torch_index_of(job, &installed.version),
        );
    }

    let wheels = wheelhouse::wheels_of(job, "torch")
        .into_iter()
        .map(|(wheel, _)| wheel);
    let ranked = wheels
        .filter(|wheel| wanted.version_incompatibility(wheel).is_none())
        .filter_map(|wheel| {
            let default = builds::table().default_build(&wheel, job.request.host);
            let build = builds::local_label(&wheel)
                .or(default.map(|build| build.name.clone()))
                .unwrap_or_default();
            let rank = match wanted.build_incompatibility(&wheel, &build) {
                None => u8::from(build != wanted.build.name),
                // A wheel without a label can hold any build. Offline it is the only hope, and is judged once installed.
                Some(_) if job.request.offline && builds::local_label(&wheel).is_none() => 2,
                Some(_) => return None,
            };
            Some((rank, wheel))
        });
    let index = (!job.request.has_only_a_wheelhouse()).then(|| wanted.index());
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
pub(crate) fn install_keeping_versions(job: &Job, install: Install) -> Result<Vec<String>> {
    let requirements = job.requirements();
    let remembered = job
        .remembered_versions()
        .into_iter()
        .filter(|(name, version)| {
            let is_in_question = job.site().get(name).is_none() || job.needs().will_replace(name);
            let is_allowed = requirements
                .iter()
                .all(|need| &need.name != name || (need.allows(version) && need.url().is_none()));
            job.request.lock.is_none()
                && is_in_question
                && is_allowed
                && !version.is_local()
                && (*name != torch_name() || job.target.torch.is_none())
        });
    let constraints: Vec<_> = remembered
        .map(|(name, version)| format!("{name}=={version}"))
        .collect();
    let doing = "install the packages";
    let run = |install: Install| {
        let install = job
            .base
            .as_ref()
            .filter(|_| job.request.lock.is_none())
            .map_or(Ok(install.clone()), |base| {
                resolve::beside(job, base, &install, doing)
            })?;
        if install.is_empty() {
            Ok(Vec::new())
        } else {
            install.run(job, doing).map(|finished| finished.lines)
        }
    };
    let is_constrained = !constraints.is_empty();
    let lines = match run(Install {
        constraints,
        ..install.clone()
    }) {
        Err(error) if is_constrained && may_leave_old_versions(job, &error) => run(install),
        outcome => outcome,
    }?;
    let added = lines
        .iter()
        .filter_map(|line| line.strip_prefix(" + ").or(line.strip_prefix(" ~ ")));
    Ok(added
        .filter_map(|line| line.split(' ').next())
        .map(Into::into)
        .collect())
}

/// Under the same profile and Python, an old version that cannot be had is a failure, not a reason to drift.
fn may_leave_old_versions(job: &Job, error: &Error) -> bool {
    let minor =
        |python: &Option<crate::python::Interpreter>| python.as_ref().map(|python| python.minor());
    let is_new_request = job.receipt.as_ref().is_none_or(|receipt| {
        !receipt.complete
            || receipt.is_of_another_request(job)
            || minor(&receipt.python) != minor(&job.python)
    });
    match error.kind.to_string().as_str() {
        "no-solution" => true,
        "package-not-found" | "no-wheel-for-platform" => is_new_request,
        _ => false,
    }
}
