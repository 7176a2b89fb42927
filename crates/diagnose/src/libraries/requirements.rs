//! Reports the requirements that the installed packages do not meet.

use torchup_base::text::shell_word;
use torchup_base::{ErrorKind, Layer};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_venv::{Demand, Unsatisfied};

use crate::context::RuleContext;

/// The packages in `already_reported` are known to be for another torch, so their requirements of
/// torch are left out.
pub(super) fn check(context: RuleContext, already_reported: &[&str], diagnosis: &mut Diagnosis) {
    // Images and systems are full of unmet requirements, and work.
    let severity = Severity::fault_if(context.environment.is_venv);
    for unsatisfied in &context.environment.unsatisfied {
        if let Some(demand) = demand_for_torch(unsatisfied)
            && already_reported.contains(&demand.by.as_ref())
        {
            continue;
        }
        let finding = Finding::new(
            ErrorKind::UnmetRequirement,
            Layer::Libraries,
            &unsatisfied.description,
            fix(context, unsatisfied),
        );
        diagnosis.add(severity, finding);
    }
}

/// Returns the demand, if what is not met is a package's requirement of torch.
pub(super) fn demand_for_torch(unsatisfied: &Unsatisfied) -> Option<&Demand> {
    if unsatisfied.name.as_ref() != "torch" {
        return None;
    }
    unsatisfied.demand.as_ref()
}

fn fix(context: RuleContext, unsatisfied: &Unsatisfied) -> String {
    // The installed torch was chosen for the GPU, so it is the other package that must give way.
    if let Some(demand) = demand_for_torch(unsatisfied)
        && context.environment.get("torch").is_some()
    {
        return format!("install a version of {} that is for this torch", demand.by);
    }
    let site = context.install_site();
    let command = match &unsatisfied.demand {
        Some(demand) => format!(
            "{} {}",
            site.install_command(),
            shell_word(&demand.requirement)
        ),
        // The venv's profile asks for the package, so torchup built the venv.
        None => site.up_command().unwrap_or_else(|| "torchup up".to_owned()),
    };
    format!("`{command}`")
}
