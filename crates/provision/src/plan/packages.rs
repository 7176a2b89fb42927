//! Plans torch and the profile's packages, and the removal of those that it has dropped.

use pep508_rs::PackageName;
use torchup_base::text::{count, some_of};
use torchup_profile::builds;
use torchup_venv::site::torch_name;
use torchup_venv::{DependencyGraph, Interpreter};

use super::action::{Action, Install};
use super::comparison::Comparison;
use super::model::PlannedStep;
use crate::requirements::{torch_requirement, whole_spec};
use crate::spec::Bytecode;
use crate::step::StepId;

pub(super) fn plan(comparison: &Comparison) -> PlannedStep {
    let unsatisfied = &comparison.graph.unsatisfied;
    let dropped = dropped_packages(comparison);
    let mut actions = Vec::new();
    if !unsatisfied.is_empty() {
        // What the new packages need is unknown until they are installed. So nothing is removed
        // yet, and the next plan finds what is left over.
        actions.push(Action::Install(install_action(comparison)));
    } else if !dropped.is_empty() {
        let mut displaced = comparison.displaced_by(|name| dropped.contains(name));
        // Without its dist-info, uv would not know which files are the package's, and leave them.
        displaced.move_aside.clear();
        actions.push(Action::Remove {
            packages: dropped.clone(),
            displaced,
        });
    }

    let reason = if unsatisfied.is_empty() && dropped.is_empty() {
        describe_installed(comparison)
    } else if unsatisfied.is_empty() {
        format!("the profile no longer needs {}", some_of(&dropped, 5, ", "))
    } else if comparison.site.dists.is_empty() {
        describe_first_install(comparison)
    } else {
        some_of(unsatisfied.iter().map(|one| &one.description), 3, "; ")
    };
    let mut step = if actions.is_empty() {
        PlannedStep::met(StepId::Packages, reason)
    } else {
        PlannedStep::work(StepId::Packages, reason, actions)
    };
    if let Some(warning) = packages_beyond_the_lock(comparison, &dropped) {
        step.warnings.push(warning);
    }
    step
}

pub(super) fn install_action(comparison: &Comparison) -> Install {
    let Comparison {
        spec, site, graph, ..
    } = comparison;
    let mut reinstall = Vec::new();
    if graph.must_replace(&torch_name()) {
        // uv cannot tell the builds apart, and a companion is tied to the build that it came with.
        for companion in &builds::table().companions {
            reinstall.push(companion.normalized.clone());
        }
        reinstall.push(torch_name());
    }

    let mut displaced = comparison.displaced_by(|name| graph.must_replace(name));
    // uv stops at any package without metadata, even one that it has no reason to touch.
    for dist in &site.dists {
        if !dist.has_metadata() && !graph.must_replace(&dist.name) {
            displaced.move_aside.push(dist.folder.clone());
        }
    }

    let compile_bytecode = match spec.bytecode {
        Bytecode::Never => false,
        Bytecode::WithFirstTorch => spec.own_torch().is_some() && site.torch.is_none(),
        Bytecode::Always => true,
    };
    Install {
        packages: whole_spec(spec, site),
        constraints: last_good_versions(comparison),
        may_drift: may_drift(comparison),
        reinstall,
        brings_torch: graph.unsatisfied.iter().any(|one| one.name == torch_name()),
        compile_bytecode,
        displaced,
    }
}

/// A package that has gone comes back at the version that it had, if the profile still allows that.
fn last_good_versions(comparison: &Comparison) -> Vec<String> {
    let Comparison {
        spec, site, graph, ..
    } = comparison;
    if spec.lock().is_some() {
        return Vec::new();
    }
    let mut constraints = Vec::new();
    for (name, version) in comparison.snapshot.records.last_versions() {
        let stays = site.get(&name).is_some() && !graph.must_replace(&name);
        // The spec chooses torch itself, and with it the build of whatever has a build's label.
        let is_chosen_by_spec =
            version.is_local() || (name == torch_name() && spec.torch_target().is_some());
        let is_ruled_out = comparison.requirements.iter().any(|requirement| {
            requirement.name == name
                && (!requirement.allows(&version) || requirement.url().is_some())
        });
        if !stays && !is_chosen_by_spec && !is_ruled_out {
            constraints.push(format!("{name}=={version}"));
        }
    }
    constraints
}

/// Under the same profile and Python, an old version that cannot be had is a failure. It is no
/// reason to take a newer one.
fn may_drift(comparison: &Comparison) -> bool {
    let Some(receipt) = comparison.snapshot.receipt() else {
        return true;
    };
    let last_minor = receipt.python.as_ref().map(Interpreter::minor);
    let minor = comparison.snapshot.python.as_ref().map(Interpreter::minor);
    !receipt.complete || comparison.is_new_request() || last_minor != minor
}

/// Returns what torchup installed for an earlier profile, and what neither this one nor any of the
/// user's own packages needs.
fn dropped_packages(comparison: &Comparison) -> Vec<PackageName> {
    let Comparison { spec, snapshot, .. } = comparison;
    if !comparison.is_new_request() {
        return Vec::new();
    }
    let mut torchups = Vec::new();
    let mut users = Vec::new();
    for dist in &comparison.site.dists {
        if comparison.graph.needs(&dist.name) {
            continue;
        }
        let is_as_torchup_left_it = snapshot.records.package(&dist.name).is_some_and(|record| {
            record.by_torchup && record.version == dist.version && record.direct == dist.direct
        });
        if is_as_torchup_left_it {
            torchups.push(dist.name.clone());
        } else {
            users.push(dist);
        }
    }
    let in_use = DependencyGraph::dependencies_of(
        &users,
        &spec.extension_names(),
        spec.import_path(snapshot),
    );
    torchups.retain(|name| !in_use.contains(name));
    torchups
}

fn describe_installed(comparison: &Comparison) -> String {
    let packages = count(comparison.site.dists.len(), "package");
    match comparison.spec.expected_torch(comparison.site) {
        Some(torch) => format!("{packages}, with {torch}"),
        None => packages,
    }
}

fn describe_first_install(comparison: &Comparison) -> String {
    let Comparison { spec, site, .. } = comparison;
    let mut names = Vec::new();
    if let Some(wanted) = spec.own_torch()
        && let Some(torch) = spec.expected_torch(site)
    {
        names.push(if spec.lock().is_some() {
            format!("{torch} as locked")
        } else if let Some(index) = torch_requirement(spec, site, wanted).index {
            format!("{torch} from {}", index.url)
        } else if spec.wheelhouse.is_some() {
            torch.to_string()
        } else {
            format!("{torch} from the default index")
        });
    }
    for package in &spec.profile.packages {
        names.push(package.to_string());
    }
    format!("not installed yet: {}", some_of(names, 8, ", "))
}

fn packages_beyond_the_lock(comparison: &Comparison, dropped: &[PackageName]) -> Option<String> {
    comparison.spec.lock()?;
    let mut names = Vec::new();
    for dist in &comparison.site.dists {
        if !comparison.graph.needs(&dist.name) && !dropped.contains(&dist.name) {
            names.push(&dist.name);
        }
    }
    if names.is_empty() {
        return None;
    }
    let names = some_of(names, 5, ", ");
    Some(format!(
        "the venv also holds packages of yours that the lock lacks: {names}"
    ))
}
