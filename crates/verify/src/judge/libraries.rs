//! `libraries`: each of the profile's libraries imports, and comes from this environment.

use serde::Deserialize;
use serde_json::Value;
use torchup_base::text::some_of;
use torchup_profile::Requirement;

use crate::environment::TestedEnvironment;
use crate::judge::context::{JudgeContext, JudgeResult};
use crate::judgement::Judgement;

const PROBLEMS_NAMED: usize = 3;
const LIBRARIES_NAMED: usize = 12;

#[derive(Deserialize)]
struct Measured {
    libraries: Vec<Library>,
}

#[derive(Deserialize)]
struct Library {
    name: String,
    /// This is `None` if the library is not installed.
    version: Option<String>,
    /// The exception that importing it raised.
    error: Option<String>,
    /// The file that was imported, if that is not the environment's own.
    outside: Option<String>,
}

pub(crate) fn libraries(measurements: &Value, context: &JudgeContext) -> JudgeResult {
    let environment = &context.environment;
    let mut broken = Vec::new();
    let mut shadowed = Vec::new();
    let mut drifted = Vec::new();
    let mut installed = Vec::new();
    let mut suspects = Vec::new();
    for library in Measured::deserialize(measurements)?.libraries {
        let name = &library.name;
        let requirements = environment.requirements_on(name);
        let Some(version) = &library.version else {
            broken.push(format!("{name} is not installed"));
            suspects.push(name.clone());
            continue;
        };
        if let Some(error) = &library.error {
            let first_line = error.lines().next().unwrap_or("");
            broken.push(format!("{name} does not import: {first_line}"));
            suspects.push(name.clone());
            suspects.extend(environment.libraries_named_in(first_line));
        }
        if let Some(file) = &library.outside {
            shadowed.push(format!("{name} is imported from {file}"));
            suspects.push(name.clone());
        }
        if let Some(requirement) = first_unmet(version, &requirements) {
            drifted.push(format!(
                "{name} is {version}, but the profile has {requirement}"
            ));
        }
        installed.push(format!("{name} {version}"));
    }

    if !broken.is_empty() {
        let detail = some_of(broken, PROBLEMS_NAMED, "; ");
        return Ok(Judgement::needs_repair(detail).with_suspects(suspects));
    }
    // An environment that someone else made may take its libraries from anywhere.
    let is_made_by_torchup = environment.repair_command.is_some();
    if !shadowed.is_empty() && is_made_by_torchup {
        let detail = some_of(shadowed, PROBLEMS_NAMED, "; ");
        let fix = fix_for_shadowing(environment);
        return Ok(Judgement::fail(detail, fix).with_suspects(suspects));
    }
    if !drifted.is_empty() {
        return Ok(Judgement::warn(some_of(drifted, PROBLEMS_NAMED, "; ")));
    }
    Ok(Judgement::pass(some_of(installed, LIBRARIES_NAMED, ", ")))
}

fn first_unmet<'a>(version: &str, requirements: &[&'a Requirement]) -> Option<&'a Requirement> {
    let Ok(version) = version.parse() else {
        return requirements.first().copied();
    };
    requirements
        .iter()
        .copied()
        .find(|requirement| !requirement.allows(&version))
}

fn fix_for_shadowing(environment: &TestedEnvironment) -> String {
    let mut fix = String::from("take that folder off PYTHONPATH");
    // An inherited torch can also be hidden by a second one in the venv itself.
    if !environment.inherited.is_empty() {
        fix += &format!("; if it is in the venv, {}", environment.repair_advice());
    }
    fix
}
