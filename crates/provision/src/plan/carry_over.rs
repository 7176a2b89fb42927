//! After a change of Python, plans the move of the user's own packages to the new site-packages.

use std::collections::BTreeSet;

use torchup_venv::site::{Dist, Site};
use torchup_venv::{DependencyGraph, ImportPath};

use super::action::{Action, CarryOver};
use super::comparison::Comparison;
use super::model::PlannedStep;
use crate::requirements::pin;
use crate::step::StepId;

/// Returns `None` where no other Python has left a site-packages.
pub(super) fn plan(comparison: &Comparison) -> Option<PlannedStep> {
    let Comparison { spec, site, .. } = comparison;
    let other_sites = &comparison.snapshot.other_sites;
    let (fullest_minor, _) = other_sites.first()?;

    let mut actions = Vec::new();
    let mut seen = BTreeSet::new();
    for (_, old_site) in other_sites {
        let mut packages = Vec::new();
        for dist in packages_to_carry(comparison, old_site) {
            if seen.insert(&dist.name) {
                packages.push(pin(
                    spec,
                    site,
                    &dist.name,
                    &dist.version,
                    dist.direct.as_deref(),
                ));
            }
        }
        actions.push(Action::CarryOver(CarryOver {
            from: old_site.path.clone(),
            packages,
        }));
    }
    let reason = format!("what you added is still under Python 3.{fullest_minor}");
    Some(PlannedStep::work(StepId::CarryOver, reason, actions))
}

/// Returns the user's own packages, and what those need, as far as the new Python lacks them.
fn packages_to_carry<'a>(comparison: &Comparison, old_site: &'a Site) -> Vec<&'a Dist> {
    let Comparison {
        spec, site, graph, ..
    } = comparison;
    if spec.generation().is_some() {
        return Vec::new();
    }
    let mut own = Vec::new();
    for dist in &old_site.dists {
        let is_unwanted = spec.change.exact && !graph.needs(&dist.name);
        if is_users(comparison, dist) && !is_unwanted {
            own.push(dist);
        }
    }
    let old_path = ImportPath {
        site: old_site,
        ..spec.import_path(comparison.snapshot)
    };
    let dependencies = DependencyGraph::dependencies_of(&own, &spec.extension_names(), old_path);

    let mut packages = Vec::new();
    for dist in &old_site.dists {
        let is_own = own.iter().any(|other| other.name == dist.name);
        let is_wanted = match site.get(&dist.name) {
            // The user's fork or editable install takes the place of the index's copy again.
            Some(new) => is_own && dist.direct.is_some() && new.direct.is_none(),
            None => (is_own || dependencies.contains(&dist.name)) && !graph.needs(&dist.name),
        };
        if is_wanted && !spec.is_inherited(&dist.name) && spec.extension(&dist.name).is_none() {
            packages.push(dist);
        }
    }
    packages
}

fn is_users(comparison: &Comparison, dist: &Dist) -> bool {
    match comparison.snapshot.records.package(&dist.name) {
        Some(record) if record.by_torchup => {
            record.direct != dist.direct || record.version != dist.version || is_editable(dist)
        }
        _ => true,
    }
}

/// torchup makes no editable install, whatever an older receipt says.
fn is_editable(dist: &Dist) -> bool {
    dist.direct
        .as_ref()
        .is_some_and(|line| line.starts_with("-e "))
}
