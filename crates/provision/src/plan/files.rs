//! Plans the mending of what the audit found.

use std::collections::BTreeSet;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::text::{count, some_of};
use torchup_venv::site::torch_name;
use torchup_venv::{Damage, Problem};

use super::action::{Action, Restore};
use super::comparison::Comparison;
use super::model::PlannedStep;
use super::rollback;
use crate::package_set::PinnedPackage;
use crate::requirements::pin;
use crate::step::StepId;

pub(super) fn plan(comparison: &Comparison) -> PlannedStep {
    let findings = &comparison.findings;
    let site = &comparison.site.path;
    let mut actions = Vec::new();
    let mut reasons = Vec::new();
    let mut warnings = Vec::new();

    let restore = restore_action(comparison);
    let mut names: Vec<&PackageName> = restore.names().collect();
    if !names.is_empty() {
        names.sort();
        reasons.push(format!("damage in {}", some_of(names, 5, ", ")));
        actions.push(Action::Restore(restore));
    }

    let mut programs = BTreeSet::new();
    for damage in findings.damaged.values().flatten() {
        if needs_only_its_run_bit(comparison, damage) {
            programs.insert(site.join(&damage.path));
        }
    }
    if !programs.is_empty() {
        reasons.push(format!(
            "{} without the run bit",
            count(programs.len(), "program")
        ));
        let files = programs.into_iter().collect();
        actions.push(Action::MakeExecutable { files });
    }

    if !findings.corrupt_bytecode.is_empty() {
        reasons.push(count(findings.corrupt_bytecode.len(), "corrupt .pyc file"));
        let files = findings
            .corrupt_bytecode
            .iter()
            .map(|path| site.join(path))
            .collect();
        actions.push(Action::RemoveBytecode { files });
    }

    let dead_paths = &comparison.snapshot.audit.dead_paths;
    warnings.extend(dead_paths.iter().map(ToString::to_string));

    let mut harmful = Vec::new();
    for stray in &findings.strays {
        if stray.is_harmful {
            reasons.push(format!("{} {}", stray.name, stray.effect));
            harmful.push(site.join(&stray.name));
        } else if dead_paths.iter().all(|dead| dead.named_by != stray.name) {
            warnings.push(format!(
                "{} in site-packages belongs to no package and {}; left alone",
                stray.name, stray.effect
            ));
        }
    }
    if !harmful.is_empty() {
        actions.push(Action::MoveAside { files: harmful });
    }

    let step = if actions.is_empty() {
        nothing_to_mend(comparison)
    } else {
        PlannedStep::work(StepId::Files, reasons.join("; "), actions)
    };
    PlannedStep { warnings, ..step }
}

fn nothing_to_mend(comparison: &Comparison) -> PlannedStep {
    let damaged = &comparison.findings.damaged;
    if !damaged.is_empty() {
        let names = some_of(damaged.keys(), 5, ", ");
        let reason = format!("nothing to mend in this step; {names} still damaged");
        return PlannedStep::met(StepId::Files, reason);
    }
    let files = comparison.snapshot.audit.files;
    if files == 0 {
        return PlannedStep::skipped(StepId::Files, "nothing is installed yet");
    }
    let mut reason = format!("{} intact", count(files, "file"));
    if comparison.state.notes.is_deep {
        reason += ", all hashed";
    }
    PlannedStep::met(StepId::Files, reason)
}

fn needs_only_its_run_bit(comparison: &Comparison, damage: &Damage) -> bool {
    damage.problem == Problem::NotExecutable
        && comparison
            .snapshot
            .audit
            .lost_run_bits
            .contains(&damage.path)
}

fn restore_action(comparison: &Comparison) -> Restore {
    let Comparison { spec, graph, .. } = comparison;
    let mut restore = Restore::default();
    for (name, damage) in &comparison.findings.damaged {
        if damage
            .iter()
            .all(|one| needs_only_its_run_bit(comparison, one))
        {
            continue;
        }
        // Other steps remove, rebuild or exchange these anyway.
        let is_left_to_others = match spec.generation() {
            Some(generation) => !rollback::is_as_in(comparison, generation, name),
            None => {
                spec.is_inherited(name)
                    || spec.extension(name).is_some()
                    || graph.must_replace(name)
            }
        };
        if is_left_to_others {
            continue;
        }
        let Some(package) = release_to_restore(comparison, name) else {
            continue;
        };
        if graph.needs(name) {
            restore.packages.push(package);
        } else if !comparison.state.notes.beyond_repair.contains(name)
            && !is_unwanted(comparison, name)
        {
            restore.own_packages.push(package);
        }
        if let Some(files) = comparison.findings.ceded.get(name) {
            restore.ceded.insert(name.clone(), files.clone());
        }
    }
    restore
}

/// A package that is about to be removed needs no clean copy, as long as its RECORD can be read.
fn is_unwanted(comparison: &Comparison, name: &PackageName) -> bool {
    let is_leaving =
        comparison.spec.change.exact || comparison.state.notes.to_remove.contains(name);
    let mut broken = comparison.snapshot.audit.metadata_damage.iter();
    is_leaving
        && name.as_ref() != "pip"
        && broken.all(|damage| damage.package.as_ref() != Some(name))
}

/// Returns the release that a damaged package had. If its dist-info is doubled, that is the one
/// that the profile allows and the last good run had.
fn release_to_restore(comparison: &Comparison, name: &PackageName) -> Option<PinnedPackage> {
    let Comparison {
        spec,
        site,
        snapshot,
        ..
    } = comparison;
    let record = snapshot.records.package(name);
    let last_version = snapshot.records.last_versions().remove(name);
    let best = site.named(name).iter().max_by_key(|dist| {
        (
            is_allowed(comparison, name, &dist.version),
            Some(&dist.version) == last_version.as_ref(),
            dist.installed_ms,
        )
    });
    let Some(dist) = best else {
        // The dist-info is lost. A version that the profile has since left is not worth restoring.
        let record = record.filter(|record| is_allowed(comparison, name, &record.version))?;
        return Some(pin(
            spec,
            site,
            name,
            &record.version,
            record.direct.as_deref(),
        ));
    };

    // The damage may have taken the file that holds the package's address. The receipt has a copy.
    let mut direct = dist.direct.as_deref();
    if direct.is_none()
        && let Some(record) = record
        && record.version == dist.version
        && (dist.installed_ms.is_none() || record.installed_ms == dist.installed_ms)
    {
        direct = record.direct.as_deref();
    }
    Some(pin(spec, site, name, &dist.version, direct))
}

fn is_allowed(comparison: &Comparison, name: &PackageName, version: &Version) -> bool {
    let spec = comparison.spec;
    if *name == torch_name()
        && let Some(torch) = spec.torch_target()
        && torch.version_incompatibility(version).is_some()
    {
        return false;
    }
    let mut requirements = spec.profile.packages.iter();
    requirements.all(|requirement| &requirement.name != name || requirement.allows(version))
}
