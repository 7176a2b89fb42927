//! Finds variables such as CUDA_VISIBLE_DEVICES that hide GPUs from torch.

use torchup_base::{ErrorKind, Layer, Settings};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_host::Host;
use torchup_profile::Device;

const CUDA_VARIABLES: [&str; 1] = ["CUDA_VISIBLE_DEVICES"];
const ROCM_VARIABLES: [&str; 3] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
];

pub(super) fn check(host: &Host, settings: &Settings, diagnosis: &mut Diagnosis) {
    let is_amd = Device::for_host(host) == Device::Rocm;
    let variables: &[&str] = if is_amd {
        &ROCM_VARIABLES
    } else {
        &CUDA_VARIABLES
    };
    let total = host.gpus.len();
    // ROCm also counts an integrated GPU.
    let listed = total + usize::from(is_amd && !host.warnings.is_empty());
    for name in variables {
        let Some(value) = settings.raw(name).and_then(|value| value.to_str()) else {
            continue;
        };
        // The runtime takes the entries up to the first that names no GPU.
        let visible = value
            .split(',')
            .take_while(|entry| names_a_gpu(entry, listed))
            .count();
        if visible < total {
            let cause =
                format!("{name} is {value:?}, which leaves {visible} of {total} GPUs visible");
            let fix = format!("`unset {name}`");
            let finding = Finding::new(ErrorKind::GpuNotVisible, Layer::TorchBuild, cause, fix);
            diagnosis.add(Severity::fault_if(visible == 0), finding);
        }
    }
}

fn names_a_gpu(entry: &str, gpu_count: usize) -> bool {
    match entry.trim().parse::<usize>() {
        Ok(index) => index < gpu_count,
        Err(_) => entry.starts_with("GPU-") || entry.starts_with("MIG-"),
    }
}
