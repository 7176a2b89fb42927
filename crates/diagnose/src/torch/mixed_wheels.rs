//! Finds NVIDIA's wheels for another CUDA than torch's.
//!
//! Two wheels of one library, such as `nvidia-nccl-cu12` and `nvidia-nccl-cu13`, can share their
//! folder and their files' names, so that one overwrites the other. Other wheels lie side by side.

use torchup_base::text::some_of;
use torchup_base::{ErrorKind, Layer};
use torchup_failures::{Diagnosis, Finding};
use torchup_venv::environment::Package;

use crate::context::RuleContext;

const MAX_WHEELS_NAMED: usize = 4;

/// The parts of a name such as `nvidia-nccl-cu12`.
#[derive(Debug, PartialEq)]
struct NvidiaWheel<'a> {
    library: &'a str,
    cuda_major: &'a str,
}

impl<'a> NvidiaWheel<'a> {
    fn from_name(name: &'a str) -> Option<Self> {
        let (library, cuda_major) = name.strip_prefix("nvidia-")?.rsplit_once("-cu")?;
        // In a name such as `nvidia-cuda-cupti`, "-cu" begins a word and no version follows.
        if cuda_major.parse::<u8>().is_err() {
            return None;
        }
        Some(Self {
            library,
            cuda_major,
        })
    }
}

pub(super) fn check(context: RuleContext, diagnosis: &mut Diagnosis) {
    let environment = context.environment;
    let Some(torch_major) = environment.cuda_major() else {
        return;
    };
    let mut side_by_side = Vec::new();
    for package in &environment.packages {
        let Some(wheel) = NvidiaWheel::from_name(&package.name) else {
            continue;
        };
        if wheel.cuda_major == torch_major {
            continue;
        }
        match environment.get(&format!("nvidia-{}-cu{torch_major}", wheel.library)) {
            Some(needed) if may_be_installed_over(package, needed) => {
                diagnosis.add_fault(installed_over(context, wheel.library, package, needed));
            }
            _ => side_by_side.push(&package.name),
        }
    }

    if !side_by_side.is_empty() {
        let cause = format!(
            "torch is for CUDA {torch_major}, and these are for another: {}",
            some_of(side_by_side, MAX_WHEELS_NAMED, ", ")
        );
        diagnosis.add_warning(Finding::new(
            ErrorKind::CudaLibrariesMixed,
            Layer::TorchBuild,
            cause,
            "leave them only if another package needs them",
        ));
    }
}

/// The foreign wheel is cleared only if the audit shows that it is the one that was overwritten.
fn may_be_installed_over(foreign: &Package, needed: &Package) -> bool {
    needed.is_overwritten || !foreign.is_overwritten
}

fn installed_over(
    context: RuleContext,
    library: &str,
    foreign: &Package,
    needed: &Package,
) -> Finding {
    let kind = if library == "nccl" {
        ErrorKind::NcclLibraryMismatch
    } else {
        ErrorKind::CudaLibrariesMixed
    };
    let cause = format!(
        "{} is installed over {}, which torch needs",
        foreign.name, needed.name
    );
    // Removing the foreign wheel removes the shared files, so the other must be installed again.
    let uninstall = context.site_of(foreign).uninstall_command();
    let reinstall = context.site_of(needed).reinstall_command(&[&needed.name]);
    let fix = format!("`{uninstall} {} && {reinstall}`", foreign.name);
    Finding::new(kind, Layer::TorchBuild, cause, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_ends_with_a_cuda_version_is_taken_apart() {
        let expected = NvidiaWheel {
            library: "cuda-cupti",
            cuda_major: "12",
        };
        assert_eq!(
            NvidiaWheel::from_name("nvidia-cuda-cupti-cu12"),
            Some(expected)
        );
        assert_eq!(NvidiaWheel::from_name("nvidia-cuda-cupti"), None);
        assert_eq!(NvidiaWheel::from_name("cudf-cu12"), None);
    }
}
