//! Plans the ties to an inherited torch, and the removal of anything in the venv that hides it.

use std::path::Path;

use torchup_base::files;
use torchup_base::text::{count, some_of};
use torchup_venv::BaseEnv;
use torchup_venv::links::{self, PTH_FILE};

use super::action::{Action, LinkChanges};
use super::comparison::Comparison;
use super::model::PlannedStep;
use crate::step::StepId;

/// Returns `None` for a venv that neither inherits a torch nor did so before.
pub(super) fn plan(comparison: &Comparison) -> Option<PlannedStep> {
    if let Some(base) = comparison.spec.base() {
        return Some(plan_links(comparison, base));
    }
    if comparison.spec.inherits() {
        let actions = vec![Action::Inherit(LinkChanges::default())];
        return Some(PlannedStep::work(
            StepId::Inherit,
            "use the torch that is there",
            actions,
        ));
    }

    let snapshot = comparison.snapshot;
    let changes = launcher_changes(comparison, None);
    let did_inherit = snapshot
        .receipt()
        .is_some_and(|receipt| receipt.inherited.is_some());
    if snapshot.links.pth.is_some() || (did_inherit && !changes.remove_launchers.is_empty()) {
        let actions = vec![Action::StopInheriting(changes)];
        return Some(PlannedStep::work(
            StepId::Inherit,
            "torch is no longer inherited",
            actions,
        ));
    }
    None
}

fn plan_links(comparison: &Comparison, base: &BaseEnv) -> PlannedStep {
    let links = &comparison.snapshot.links;
    let mut copies = Vec::new();
    let mut hiding = Vec::new();
    for dist in &comparison.site.dists {
        if base.protected.contains(&dist.name) {
            copies.push(dist.name.clone());
            hiding.push(format!("{} {}", dist.name, dist.version));
        }
    }
    for file in &links.loose_torch {
        hiding.push(files::name_of(file).to_owned());
    }
    let changes = LinkChanges {
        from: Some(base.program.clone()),
        pth: Some(links::pth_text(base)),
        move_aside: links.loose_torch.clone(),
        ..launcher_changes(comparison, Some(base))
    };

    let source = format!("torch {} of {}", base.torch.version, base.program.display());
    let launchers = changes.write_launchers.len() + changes.remove_launchers.len();
    let reason = if !hiding.is_empty() {
        format!(
            "{} in the venv hides the inherited one",
            some_of(hiding, 3, ", ")
        )
    } else if links.pth.is_none() {
        format!("the venv does not see {source} yet")
    } else if let Some(before) = links.torch_version()
        && before != base.torch.version.to_string()
    {
        format!("the inherited torch was {before}")
    } else if links.pth != changes.pth {
        format!("{PTH_FILE} names other folders")
    } else if launchers > 0 {
        format!("{} to mend", count(launchers, "launcher"))
    } else {
        return PlannedStep::met(StepId::Inherit, source);
    };

    let mut actions = Vec::new();
    if !copies.is_empty() {
        actions.push(Action::Remove { packages: copies });
    }
    actions.push(Action::Inherit(changes));
    PlannedStep::work(StepId::Inherit, reason, actions)
}

/// Compares the launchers in `bin` with the programs of `base`. Without a base, all must go.
fn launcher_changes(comparison: &Comparison, base: Option<&BaseEnv>) -> LinkChanges {
    let venv = &comparison.snapshot.venv;
    let links = &comparison.snapshot.links;
    let mut changes = LinkChanges::default();
    for name in links.launchers.keys() {
        if base.is_none_or(|base| !base.scripts.contains_key(name)) {
            changes.remove_launchers.push(venv.bin().join(name));
        }
    }
    let Some(base) = base else { return changes };

    for (name, script) in &base.scripts {
        let text = links::launcher_text(&venv.python(), name, script);
        let must_write = match links.launchers.get(name) {
            Some(launcher) => launcher.text != text || !launcher.is_executable,
            // If the venv has its own copy of the package, a missing script is the audit's concern.
            None => {
                let is_a_file_name = files::name_of(Path::new(name)) == name && !name.is_empty();
                is_a_file_name
                    && !links.programs.contains(name)
                    && comparison.site.get(&script.package).is_none()
            }
        };
        if must_write {
            changes.write_launchers.insert(venv.bin().join(name), text);
        }
    }
    changes
}
