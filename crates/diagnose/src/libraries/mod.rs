//! The third layer: files, requirements, compiled packages, and the tools that compile at run time.

mod companions;
mod compilers;
mod damage;
mod extensions;
mod requirements;
mod shared_library;

use torchup_failures::Diagnosis;

use crate::context::RuleContext;

pub(crate) fn examine(context: RuleContext, diagnosis: &mut Diagnosis) {
    damage::check(context, diagnosis);

    // A torchvision for another torch also lacks symbols and has an unmet requirement. It is one
    // fault with one fix, so the rules for those leave it out.
    let mut already_reported = Vec::new();
    if let Some(finding) = companions::torchvision_mismatch(context) {
        diagnosis.add_fault(finding);
        already_reported.push("torchvision");
    }
    extensions::check(context, &already_reported, diagnosis);
    requirements::check(context, &already_reported, diagnosis);

    let Some(torch) = context.environment.get("torch") else {
        return;
    };
    if let Some(finding) = companions::numpy_mismatch(context, torch) {
        diagnosis.add_fault(finding);
    }
    compilers::check_run_time_compiling(context, diagnosis);
    compilers::check_nvcc(context, diagnosis);
}
