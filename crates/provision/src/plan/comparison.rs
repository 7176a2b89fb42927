//! A spec held against a state: what every step of a plan starts from.

use std::collections::BTreeSet;

use torchup_profile::Requirement;
use torchup_venv::site::Site;
use torchup_venv::{DependencyGraph, Findings, Roots, SharedFiles, Snapshot, TorchRoot};

use crate::requirements::direct_requirements;
use crate::spec::{Spec, TorchSource};
use crate::state::State;

pub(super) struct Comparison<'a> {
    pub(super) spec: &'a Spec,
    pub(super) state: &'a State,
    pub(super) snapshot: &'a Snapshot,
    pub(super) site: &'a Site,
    /// What is asked for directly, apart from torch.
    pub(super) requirements: Vec<Requirement>,
    pub(super) graph: DependencyGraph,
    pub(super) findings: Findings,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(spec: &'a Spec, state: &'a State) -> Self {
        let snapshot = &state.snapshot;
        let graph = dependency_graph(spec, snapshot, &state.notes.overrides);
        let shared_files = match state.notes.suspects {
            Some(_) => SharedFiles::RestoreAll,
            None => SharedFiles::RestoreCritical,
        };
        Self {
            spec,
            state,
            snapshot,
            site: &snapshot.site,
            requirements: direct_requirements(spec, &snapshot.site),
            findings: Findings::new(&snapshot.audit, &graph, shared_files),
            graph,
        }
    }

    /// Says whether uv has yet to install into this venv what the profile now asks for.
    pub(super) fn is_first_install_of_request(&self) -> bool {
        let is_complete = self
            .snapshot
            .receipt()
            .is_some_and(|receipt| receipt.complete);
        !is_complete || self.is_new_request()
    }

    /// Says whether a file that describes one of the local packages has changed since the last run.
    pub(super) fn have_local_sources_changed(&self) -> bool {
        let wanted = &self.spec.blank_receipt.local_sources;
        let receipt = self.snapshot.receipt();
        wanted.is_some() && receipt.is_some_and(|receipt| receipt.local_sources != *wanted)
    }

    /// Says whether the venv was last built from another profile, lock or build of torch.
    pub(super) fn is_new_request(&self) -> bool {
        let receipt = self.snapshot.receipt();
        receipt.is_some_and(|receipt| !receipt.is_same_request(&self.spec.blank_receipt))
    }
}

pub(super) fn dependency_graph(
    spec: &Spec,
    snapshot: &Snapshot,
    overrides: &BTreeSet<String>,
) -> DependencyGraph {
    let site = &snapshot.site;
    let mut packages = direct_requirements(spec, site);
    if let Some(dist) = site.find_project(&spec.profile) {
        packages.extend(dist.name.as_ref().parse());
    }
    let roots = Roots {
        torch: match &spec.torch {
            TorchSource::None => TorchRoot::None,
            TorchSource::Install(target) => TorchRoot::Own(target),
            TorchSource::Inherit { .. } => TorchRoot::Inherited,
        },
        packages: &packages,
        extensions: &spec.extension_names(),
        project: site.project_name(&spec.profile),
        overrides,
    };
    let mut graph = DependencyGraph::new(&roots, spec.import_path(snapshot));
    // uv was asked for each optional package, and has done without what the index lacks.
    for unsatisfied in &mut graph.unsatisfied {
        let name = &unsatisfied.name;
        unsatisfied.may_be_overridden |= spec.optional.contains(name)
            || spec
                .project()
                .is_some_and(|project| project.is_optional(name));
    }
    graph
        .unsatisfied
        .retain(|one| !(one.may_be_overridden && overrides.contains(&one.description)));
    graph
}
