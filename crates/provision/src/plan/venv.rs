//! Plans the interpreter and the venv itself. Whatever else is in the venv stays.

use torchup_host::Os;

use super::action::{Action, CreateVenv};
use super::comparison::Comparison;
use super::model::PlannedStep;
use super::{packages, rollback};
use crate::python::preferred_minors;
use crate::step::StepId;

pub(super) fn plan_python(comparison: &Comparison) -> PlannedStep {
    let spec = comparison.spec;
    if let Some(python) = &comparison.snapshot.python {
        return PlannedStep::met(StepId::Python, python.to_string());
    }
    if spec.inherits() {
        return PlannedStep::met(StepId::Python, "that of the inherited torch");
    }
    let reason = match &comparison.state.no_python {
        Some(no_python) => no_python.describe(spec),
        None => format!("find or fetch Python {}", spec.python),
    };
    let request = python_request(comparison);
    PlannedStep::work(
        StepId::Python,
        reason,
        vec![Action::InstallPython { request }],
    )
}

fn python_request(comparison: &Comparison) -> String {
    let Comparison { spec, snapshot, .. } = comparison;
    let range = spec.python.specifiers();
    match preferred_minors(spec, &snapshot.records, &snapshot.layout).first() {
        // Without the processor's name, a uv that runs under Rosetta would fetch an Intel Python.
        Some(minor) if spec.host.os == Os::Macos => {
            format!("cpython-3.{minor}-macos-{}-none", spec.host.arch)
        }
        Some(minor) => format!(">=3.{minor},<3.{},{range}", minor + 1),
        None => range,
    }
}

pub(super) fn plan_venv(comparison: &Comparison) -> PlannedStep {
    let snapshot = comparison.snapshot;
    let path = snapshot.venv.path();
    let Some(reason) = venv_problem(comparison) else {
        return PlannedStep::met(StepId::Venv, path.display().to_string());
    };

    // Another Python needs all packages anew. Getting them first leaves the venv as it was if that
    // fails.
    let minors = &snapshot.layout.site_minors;
    let mut trial_install = None;
    let mut trial_packages = Vec::new();
    if let Some(python) = &snapshot.python
        && !minors.is_empty()
        && !minors.contains(&python.minor())
    {
        if let Some(generation) = comparison.spec.generation() {
            trial_packages = rollback::return_action(comparison, generation).packages;
        } else {
            let mut install = packages::install_action(comparison);
            install.compile_bytecode = false;
            trial_install = Some(Box::new(install));
        }
    }
    let action = Action::CreateVenv(CreateVenv {
        path: path.to_owned(),
        python: snapshot
            .python
            .as_ref()
            .map(|python| python.executable.clone()),
        moved_from: snapshot.layout.former_place.clone(),
        trial_install,
        trial_packages,
    });
    PlannedStep::work(StepId::Venv, reason, vec![action])
}

fn venv_problem(comparison: &Comparison) -> Option<String> {
    let snapshot = comparison.snapshot;
    let layout = &snapshot.layout;
    if !layout.exists {
        return Some(format!(
            "there is no venv at {}",
            snapshot.venv.path().display()
        ));
    }
    let Some(config) = &layout.config else {
        return Some("pyvenv.cfg is missing".into());
    };
    let Some(current) = &layout.python else {
        return Some(match &layout.dangling_python {
            Some(target) => format!("its Python, {}, is gone", target.display()),
            None => "bin/python is missing or does not run".into(),
        });
    };
    let is_chosen = snapshot
        .python
        .as_ref()
        .is_some_and(|chosen| chosen.executable == current.executable);
    if !is_chosen {
        let why = match &comparison.state.venv_python_problem {
            Some(problem) => problem.to_string(),
            None => "is not the one that its packages were installed for".into(),
        };
        return Some(format!("its Python {} {why}", current.version()));
    }
    if config.minor != Some(current.minor()) || !config.has_home {
        return Some("pyvenv.cfg does not describe the venv's Python".into());
    }
    if let Some(place) = &layout.former_place {
        return Some(format!("it was moved or copied from {}", place.display()));
    }
    layout.describe_faulty_parts()
}
