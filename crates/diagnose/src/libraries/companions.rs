//! Whether torchvision and NumPy go with the installed torch.

use std::fs;

use pep440_rs::Version;
use torchup_base::text::python_constant;
use torchup_base::{ErrorKind, Layer};
use torchup_failures::Finding;
use torchup_venv::environment::{InspectedEnvironment, Package};

use crate::context::RuleContext;
use crate::libraries::requirements::demand_for_torch;

/// This is the first release of torch that works with NumPy 2.
const FIRST_TORCH_FOR_NUMPY_2: [u64; 2] = [2, 3];

/// Returns a finding if torchvision is for another version or another build of torch.
pub(super) fn torchvision_mismatch(context: RuleContext) -> Option<Finding> {
    let environment = context.environment;
    let torchvision = environment.get("torchvision")?;
    let torch = environment.get("torch")?;

    let cause = if let Some(pin) = unsatisfied_torch_pin(environment, torchvision) {
        format!(
            "torchvision {} is for {pin}, and this is torch {}",
            torchvision.version, torch.version
        )
    } else if is_of_another_build(torchvision, environment) {
        let build = environment.torch_build.as_deref().unwrap_or("another");
        format!(
            "torchvision {} is not of torch's {build} build",
            torchvision.version
        )
    } else {
        return None;
    };
    let kind = ErrorKind::TorchvisionMismatch;
    let fix = context.known_fix(&kind, &torch.site);
    Some(Finding::new(kind, Layer::Libraries, cause, fix))
}

/// Returns a package's requirement of torch, if the installed torch does not meet it.
fn unsatisfied_torch_pin<'a>(
    environment: &'a InspectedEnvironment,
    package: &Package,
) -> Option<&'a str> {
    let demand = environment
        .unsatisfied
        .iter()
        .filter_map(demand_for_torch)
        .find(|demand| demand.by.as_ref() == package.name)?;
    Some(&demand.requirement)
}

/// Says whether torchvision is for another major version of CUDA than torch, or for the CPU beside
/// a torch for CUDA. Of any other build nothing is concluded.
fn is_of_another_build(torchvision: &Package, environment: &InspectedEnvironment) -> bool {
    let Some(label) = build_label(torchvision) else {
        return false;
    };
    if label == "cpu" {
        return environment.cuda_major().is_some();
    }
    match label.strip_prefix("cu").and_then(|cuda| cuda.get(..2)) {
        Some(cuda_major) => environment.cuda_major() != Some(cuda_major),
        None => false,
    }
}

/// Returns a label such as `cu130` from torchvision's `version.py`. A wheel from PyPI has it only
/// there, and not in its metadata.
fn build_label(torchvision: &Package) -> Option<String> {
    let source = fs::read_to_string(torchvision.site.join("torchvision/version.py")).ok()?;
    let (_release, label) = python_constant(&source, "__version__")?.split_once('+')?;
    Some(label.to_owned())
}

/// Returns a finding if NumPy 2 is installed beside a torch that was compiled for NumPy 1.
pub(super) fn numpy_mismatch(context: RuleContext, torch: &Package) -> Option<Finding> {
    let numpy = context.environment.get("numpy")?;
    let is_numpy_2 = numpy.version.only_release() >= Version::new([2]);
    let needs_numpy_1 = torch.version.only_release() < Version::new(FIRST_TORCH_FOR_NUMPY_2);
    if !(is_numpy_2 && needs_numpy_1) {
        return None;
    }
    let kind = ErrorKind::NumpyAbiMismatch;
    let cause = format!(
        "torch {} was compiled for NumPy 1, and this is {}",
        torch.version, numpy.version
    );
    let fix = context.known_fix(&kind, &numpy.site);
    Some(Finding::new(kind, Layer::Libraries, cause, fix))
}
