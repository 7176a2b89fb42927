//! Reports the requirements that the installed packages do not meet.

use torchup_base::text::shell_word;
use torchup_base::{ErrorKind, Layer};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_host::environment::Unmet;

use crate::context::RuleContext;

/// The packages in `already_reported` are known to be for another torch, so their requirements of
/// torch are left out.
pub(super) fn check(context: RuleContext, already_reported: &[&str], diagnosis: &mut Diagnosis) {
    // Images and systems are full of unmet requirements, and work.
    let severity = Severity::fault_if(context.environment.is_venv);
    for unsatisfied in &context.environment.unmet {
        if let Some(package) = package_that_asks_for_torch(unsatisfied)
            && already_reported.contains(&package)
        {
            continue;
        }
        let finding = Finding::new(
            ErrorKind::UnmetRequirement,
            Layer::Libraries,
            &unsatisfied.text,
            fix(context, unsatisfied),
        );
        diagnosis.add(severity, finding);
    }
}

/// Returns the name of the package whose requirement this is, if it is a requirement of torch.
pub(super) fn package_that_asks_for_torch(unsatisfied: &Unmet) -> Option<&str> {
    if unsatisfied.name != "torch" {
        return None;
    }
    let (package, _requirement) = unsatisfied.demand.as_ref()?;
    Some(package)
}

fn fix(context: RuleContext, unsatisfied: &Unmet) -> String {
    // The installed torch suits the GPU, so it is the other package that must give way.
    if let Some(package) = package_that_asks_for_torch(unsatisfied)
        && context.environment.get("torch").is_some()
    {
        return format!("install a version of {package} that is for this torch");
    }
    let site = context.install_site();
    let command = match &unsatisfied.demand {
        Some((_, requirement)) => format!("{} {}", site.install_command(), shell_word(requirement)),
        // The venv's profile asks for the package, so torchup built the venv.
        None => site.up_command().unwrap_or_else(|| "torchup up".to_owned()),
    };
    format!("`{command}`")
}
