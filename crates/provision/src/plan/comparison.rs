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
    let roots = Roots {
        torch: match &spec.torch {
            TorchSource::None => TorchRoot::None,
            TorchSource::Install(target) => TorchRoot::Own(target),
            TorchSource::Inherit { .. } => TorchRoot::Inherited,
        },
        packages: &direct_requirements(spec, &snapshot.site),
        extensions: &spec.extension_names(),
        overrides,
    };
    DependencyGraph::new(&roots, spec.import_path(snapshot))
}
