//! After a change of Python, plans the move of the user's own packages to the new site-packages.

use std::collections::BTreeSet;

use torchup_venv::site::Dist;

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
        for dist in &old_site.dists {
            if is_users(comparison, dist)
                && site.get(&dist.name).is_none()
                && seen.insert(&dist.name)
            {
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

fn is_users(comparison: &Comparison, dist: &Dist) -> bool {
    let record = comparison.snapshot.records.package(&dist.name);
    let is_torchups = record.is_some_and(|record| record.by_torchup);
    !is_torchups && !comparison.graph.needs(&dist.name) && !comparison.spec.is_inherited(&dist.name)
}
