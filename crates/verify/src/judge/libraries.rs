//! `libraries`: each of the profile's libraries imports, from this environment.

use serde::Deserialize;
use serde_json::Value;
use torchup_base::text::some_of;

use super::{Case, Judged};
use crate::judgement::Judgement;

#[derive(Deserialize)]
struct Library {
    name: String,
    version: Option<String>,
    error: Option<String>,
    /// The file that was imported, where it is not the environment's own.
    outside: Option<String>,
}

pub(crate) fn libraries(measurements: &Value, Case { subject, .. }: &Case) -> Judged {
    let libraries = Vec::<Library>::deserialize(&measurements["libraries"])?;
    let (mut broken, mut shadowed, mut drifted, mut imported) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for Library {
        name,
        version,
        error,
        outside,
    } in libraries
    {
        let requirements = subject.requirements_of(&name);
        let Some(version) = version else {
            // One with a marker may be meant for another platform.
            let is_conditional =
                !requirements.is_empty() && requirements.iter().all(|need| !need.marker.is_true());
            broken.extend((!is_conditional).then(|| format!("{name} is not installed")));
            continue;
        };
        broken.extend(error.map(|error| {
            format!(
                "{name} does not import: {}",
                error.lines().next().unwrap_or_default()
            )
        }));
        shadowed.extend(outside.map(|file| format!("{name} is imported from {file}")));
        let is_allowed = requirements.is_empty()
            || version
                .parse()
                .is_ok_and(|found| requirements.iter().any(|need| need.allows(&found)));
        drifted.extend((!is_allowed).then(|| {
            format!(
                "{name} is {version}, but the profile has {}",
                requirements[0]
            )
        }));
        imported.push(format!("{name} {version}"));
    }
    Ok(if !broken.is_empty() {
        Judgement::fail(some_of(broken, 3, "; "), subject.repair_fix())
    } else if !shadowed.is_empty() && subject.repair_command.is_some() {
        let in_venv = (!subject.inherited.is_empty())
            .then(|| format!("; if it is in the venv, {}", subject.repair_fix()));
        Judgement::fail(
            some_of(shadowed, 3, "; "),
            format!(
                "take that folder off PYTHONPATH{}",
                in_venv.unwrap_or_default()
            ),
        )
    } else if !drifted.is_empty() {
        Judgement::warn(some_of(drifted, 3, "; "))
    } else {
        Judgement::pass(some_of(imported, 12, ", "))
    })
}
