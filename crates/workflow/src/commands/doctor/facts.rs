//! The lines with which `doctor` describes what it has examined.

use std::path::Path;

use torchup_base::text::count;
use torchup_host::Image;
use torchup_venv::environment::InspectedEnvironment;
use torchup_verify::{Status, StoredResult};

use crate::context::Context;
use crate::facts::{Fact, host_facts};

/// The packages whose versions are shown.
const NOTABLE_PACKAGES: [&str; 12] = [
    "torchvision",
    "torchaudio",
    "triton",
    "numpy",
    "transformers",
    "accelerate",
    "peft",
    "trl",
    "flash-attn",
    "deepspeed",
    "xformers",
    "mlx",
];

/// `environment` is `None` if it could not be read.
pub(super) fn describe(
    context: &Context,
    python: &Path,
    environment: Option<&InspectedEnvironment>,
    last_checks: &[StoredResult],
) -> Vec<Fact> {
    let mut facts = host_facts(context.host());
    if let Some(image) = Image::current(context.settings) {
        facts.push(Fact::new("container", image.to_string()));
    }
    let python = python.display();
    match environment {
        Some(environment) => {
            let version = &environment.python.version;
            facts.push(Fact::new("Python", format!("{version} at {python}")));
            facts.push(Fact::new("torch", describe_torch(environment)));
            facts.push(Fact::new("libraries", describe_libraries(environment)));
        }
        None => facts.push(Fact::new("Python", python.to_string())),
    }
    facts.push(Fact::new("checks", describe_checks(last_checks)));
    facts
}

fn describe_torch(environment: &InspectedEnvironment) -> String {
    let Some(torch) = environment.get("torch") else {
        return "none".into();
    };
    let build = environment.torch_build.as_deref().unwrap_or("unknown");
    format!("{}, the {build} build", torch.version)
}

fn describe_libraries(environment: &InspectedEnvironment) -> String {
    let mut text = format!(
        "{}, {} audited",
        count(environment.packages.len(), "package"),
        count(environment.files, "file")
    );
    for name in NOTABLE_PACKAGES {
        if let Some(package) = environment.get(name) {
            text += &format!(", {name} {}", package.version);
        }
    }
    text
}

fn describe_checks(results: &[StoredResult]) -> String {
    let Some(last_date) = results.iter().map(|result| &result.date).max() else {
        return "never run".into();
    };
    format!(
        "{} passed, {} warned, {} failed; last on {last_date}",
        count_with_status(results, Status::Pass),
        count_with_status(results, Status::Warn),
        count_with_status(results, Status::Fail)
    )
}

fn count_with_status(results: &[StoredResult], status: Status) -> usize {
    results
        .iter()
        .filter(|result| result.check.status == status)
        .count()
}
