//! Whether the driver works, and whether this user may open the GPUs.

use torchup_base::{ErrorKind, Settings};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_host::{Host, Vendor};

/// Reports what keeps the GPUs from working with this severity, and the host's other warnings as
/// warnings.
pub(super) fn check(
    host: &Host,
    settings: &Settings,
    severity: Severity,
    diagnosis: &mut Diagnosis,
) {
    for finding in &host.findings {
        diagnosis.add(severity, Finding::from(finding));
    }
    if has_gpu_of(host, Vendor::Amd)
        && let Some(finding) = torchup_host::amd_access(settings)
    {
        diagnosis.add(severity, Finding::from(&finding));
    }
    if has_gpu_of(host, Vendor::Nvidia)
        && let Some(finding) = torchup_host::nvidia_access(settings)
    {
        diagnosis.add(severity, Finding::from(&finding));
    }

    // A Linux driver under WSL2 leaves nvidia-smi working, so detection only warns of it. But it
    // hides the GPU from torch.
    for warning in &host.warnings {
        if warning.kind == ErrorKind::WslLibcuda {
            diagnosis.add(severity, Finding::from(warning));
        }
    }
    for warning in &host.warnings {
        if warning.kind != ErrorKind::WslLibcuda {
            diagnosis.add_warning(Finding::from(warning));
        }
    }
}

fn has_gpu_of(host: &Host, vendor: Vendor) -> bool {
    host.gpus.iter().any(|gpu| gpu.is(vendor))
}
