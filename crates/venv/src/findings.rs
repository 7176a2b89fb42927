//! Decides which of an audit's facts are damage, given the packages that the profile needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use pep508_rs::PackageName;

use crate::audit::{Audit, StrayFile, StrayKind};
use crate::damage::{Damage, Problem, StrayEffect};
use crate::graph::DependencyGraph;

/// When the profile's package gets a file back that one of the user's has overwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedFiles {
    /// It does so for torch's libraries, and against the same package for another CUDA. Other
    /// packages often share a file without harm.
    RestoreCritical,
    /// It always does. This is for the second look after a check has failed.
    RestoreAll,
}

#[derive(Default)]
pub struct Findings {
    pub damaged: BTreeMap<PackageName, Vec<Damage>>,
    /// For each package, the files that it lists but that rightly hold another package's copy.
    pub ceded: BTreeMap<PackageName, BTreeSet<String>>,
    pub corrupt_bytecode: Vec<String>,
    pub strays: Vec<Stray>,
}

/// A file in site-packages that no package owns.
pub struct Stray {
    /// Its path, relative to site-packages.
    pub name: String,
    pub effect: StrayEffect,
    /// It keeps one of the profile's packages from being imported.
    pub is_harmful: bool,
}

impl Findings {
    pub fn new(audit: &Audit, graph: &DependencyGraph, shared_files: SharedFiles) -> Self {
        let mut findings = Self {
            corrupt_bytecode: audit.corrupt_bytecode.clone(),
            ..Self::default()
        };
        for damage in &audit.metadata_damage {
            if let Some(package) = &damage.package {
                findings.add(package, &damage.path, damage.problem.clone());
            }
        }
        findings.judge_files(audit, graph, shared_files);
        for file in &audit.strays {
            findings.strays.push(judge_stray(file, graph));
        }
        findings
    }

    /// Returns everything that is wrong, for a report.
    pub fn all_damage(&self) -> Vec<Damage> {
        let mut all: Vec<Damage> = self.damaged.values().flatten().cloned().collect();
        all.extend(self.unowned_damage());
        all
    }

    /// Returns the corrupt bytecode and the harmful strays.
    pub fn unowned_damage(&self) -> Vec<Damage> {
        let mut all = Vec::new();
        for path in &self.corrupt_bytecode {
            all.push(Damage {
                package: None,
                path: path.clone(),
                problem: Problem::CorruptBytecode,
            });
        }
        for stray in self.strays.iter().filter(|stray| stray.is_harmful) {
            all.push(Damage {
                package: None,
                path: stray.name.clone(),
                problem: Problem::Stray(stray.effect.clone()),
            });
        }
        all
    }

    fn add(&mut self, package: &PackageName, path: &str, problem: Problem) {
        self.damaged
            .entry(package.clone())
            .or_default()
            .push(Damage {
                package: Some(package.clone()),
                path: path.to_owned(),
                problem,
            });
    }

    /// A file that two packages own can match only one of them, which is usually no fault.
    fn judge_files(&mut self, audit: &Audit, graph: &DependencyGraph, shared_files: SharedFiles) {
        let paths_of_profile: HashSet<&String> = audit
            .faults
            .iter()
            .filter(|fault| graph.needs(&fault.owner))
            .map(|fault| &fault.path)
            .collect();
        for fault in &audit.faults {
            let owner = &fault.owner;
            match &fault.matching_owner {
                // The package is doubled, and the file belongs to its other version.
                Some(other) if other == owner => {}
                Some(other) if must_get_back(owner, other, graph, shared_files) => {
                    self.add(owner, &fault.path, Problem::OverwrittenBy(other.clone()));
                }
                // If the file matches no owner, the profile's copy is the one to restore.
                None if graph.needs(owner) || !paths_of_profile.contains(&fault.path) => {
                    self.add(owner, &fault.path, fault.problem.clone());
                }
                _ => {
                    self.ceded
                        .entry(owner.clone())
                        .or_default()
                        .insert(fault.path.clone());
                }
            }
        }
    }
}

fn must_get_back(
    overwritten: &PackageName,
    other: &PackageName,
    graph: &DependencyGraph,
    shared_files: SharedFiles,
) -> bool {
    if !graph.needs(overwritten) || graph.needs(other) {
        return false;
    }
    shared_files == SharedFiles::RestoreAll
        || graph.needed_by_torch.contains(overwritten)
        || without_cuda_suffix(overwritten) == without_cuda_suffix(other)
}

/// Turns `nvidia-nccl-cu12` into `nvidia-nccl`.
fn without_cuda_suffix(name: &PackageName) -> &str {
    let name: &str = name.as_ref();
    match name.rsplit_once("-cu") {
        Some((library, major)) if major.parse::<u8>().is_ok() => library,
        _ => name,
    }
}

fn judge_stray(file: &StrayFile, graph: &DependencyGraph) -> Stray {
    let mut is_harmful = false;
    let effect = match &file.kind {
        StrayKind::PathList => StrayEffect::ExtendsPath,
        StrayKind::Customization => StrayEffect::Customizes,
        StrayKind::FailingCode => StrayEffect::RaisesError,
        StrayKind::FatalCode => {
            is_harmful = true;
            StrayEffect::BreaksPython
        }
        StrayKind::StartupCode { hidden } => {
            let mut needed_modules = Vec::new();
            for (module, owners) in hidden {
                if owners.iter().any(|owner| graph.needs(owner)) {
                    needed_modules.push(module.clone());
                }
            }
            if needed_modules.is_empty() {
                StrayEffect::RunsCode
            } else {
                is_harmful = true;
                StrayEffect::HidesModules(needed_modules)
            }
        }
        StrayKind::Module {
            module,
            owners,
            is_found_first,
        } => {
            let needed_owner = owners.iter().rfind(|owner| graph.needs(owner));
            let owner = needed_owner.unwrap_or(&owners[0]).clone();
            let module = module.clone();
            if *is_found_first {
                is_harmful = needed_owner.is_some();
                StrayEffect::Shadows { module, owner }
            } else {
                StrayEffect::IsShadowedBy { module, owner }
            }
        }
    };
    Stray {
        name: file.name.clone(),
        effect,
        is_harmful,
    }
}
