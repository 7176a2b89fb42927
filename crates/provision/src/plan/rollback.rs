//! Plans the return to an earlier generation's packages. Nothing is resolved.

use pep508_rs::PackageName;
use torchup_base::text::count;

use super::action::{Action, Return};
use super::comparison::Comparison;
use super::model::PlannedStep;
use crate::generations::{Generation, package_key};
use crate::requirements::pin;
use crate::step::StepId;

pub(super) fn plan(comparison: &Comparison, generation: &Generation) -> PlannedStep {
    let number = generation.number;
    let action = return_action(comparison, generation);
    let differences = action.packages.len() + action.remove.len();
    if differences == 0 {
        let packages = count(comparison.site.dists.len(), "package");
        return PlannedStep::met(
            StepId::Packages,
            format!("{packages}, as in generation {number}"),
        );
    }
    let reason = format!(
        "generation {number} differs in {}",
        count(differences, "package")
    );
    PlannedStep::work(StepId::Packages, reason, vec![Action::Return(action)])
}

pub(super) fn return_action(comparison: &Comparison, generation: &Generation) -> Return {
    let Comparison { spec, site, .. } = comparison;
    let wanted = &generation.installed.packages;
    let mut action = Return {
        generation: generation.number,
        packages: Vec::new(),
        remove: Vec::new(),
    };
    for (name, package) in wanted {
        if !is_as_in(comparison, generation, name) {
            action.packages.push(pin(
                spec,
                site,
                name,
                &package.version,
                package.direct.as_deref(),
            ));
        }
    }
    for dist in &site.dists {
        if !wanted.contains_key(&dist.name) {
            action.remove.push(dist.name.clone());
        }
    }
    action
}

/// Says whether the venv has the generation's build of a package, and no other.
pub(super) fn is_as_in(
    comparison: &Comparison,
    generation: &Generation,
    name: &PackageName,
) -> bool {
    let Some(wanted) = generation.installed.packages.get(name) else {
        return false;
    };
    let mut installed = comparison.snapshot.audit.entries(comparison.site);
    let Some((dist, entries)) = installed.find(|(dist, _)| &dist.name == name) else {
        return false;
    };
    if dist.version != wanted.version || comparison.site.named(name).len() > 1 {
        return false;
    }
    // A package that the store had lost was fetched or built anew, and may differ in its files.
    comparison.state.notes.has_installed
        || (dist.direct == wanted.direct && package_key(dist, entries) == wanted.key)
}
