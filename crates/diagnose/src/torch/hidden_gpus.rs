//! Reports the variables, such as CUDA_VISIBLE_DEVICES, that hide GPUs from torch.

use torchup_base::{ErrorKind, Layer, Settings};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_host::{Host, VisibleGpus};

pub(super) fn check(host: &Host, settings: &Settings, diagnosis: &mut Diagnosis) {
    for restriction in VisibleGpus::new(host, settings).restrictions() {
        let cause = format!(
            "{} is {:?}, which leaves {} of {} GPUs visible",
            restriction.variable,
            restriction.value,
            restriction.visible,
            host.gpus.len()
        );
        let fix = format!("`unset {}`", restriction.variable);
        let finding = Finding::new(ErrorKind::GpuNotVisible, Layer::TorchBuild, cause, fix);
        // A user or a scheduler often hides some of the GPUs on purpose.
        diagnosis.add(Severity::fault_if(restriction.visible == 0), finding);
    }
}
