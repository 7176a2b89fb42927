//! Runs a check's judge as the registry names it.

use serde_json::{Value, json};
use torchup_host::GpuState;
use torchup_profile::Device;

use crate::answer::Answer;
use crate::judge::answer::judge_answer;
use crate::judgement::Judgement;
use crate::registry::CheckId;
use crate::status::Status;
use crate::test_support::Machine;

/// Judges measurements from an NVIDIA GPU of which the driver has said nothing.
pub(super) fn judge(id: CheckId, measurements: Value) -> Judgement {
    judge_on(Device::Cuda, &[], id, measurements)
}

pub(super) fn judge_with_state(state: GpuState, id: CheckId, measurements: Value) -> Judgement {
    judge_on(Device::Cuda, &[state], id, measurements)
}

pub(super) fn judge_on(
    device: Device,
    gpus: &[GpuState],
    id: CheckId,
    measurements: Value,
) -> Judgement {
    let machine = Machine::linux();
    let target = machine.target(device);
    let context = target.judge_context(&id, gpus);
    judge_answer(
        id.definition().judge,
        &Answer::Measured(measurements),
        &context,
    )
}

#[track_caller]
pub(super) fn assert_judged(judgement: Judgement, expected: Status, words: &str) {
    let Judgement { status, detail, .. } = judgement;
    assert!(
        status == expected && detail.contains(words),
        "{status}: {detail}"
    );
}

/// Returns measurements that suit every check of a kernel, with these errors in the gradient.
pub(super) fn kernel_measurements(rms: Option<f64>, max: Option<f64>) -> Value {
    json!({
        "dtype": "bf16", "native": true, "size": 8192, "kernels": 2, "documents": 2, "experts": 6,
        "devices": [{"name": "X", "tflops": 1.0}], "device": "cuda", "losses": [1.0, 0.1],
        "comparisons": [
            {"name": "output", "rms": 0.0, "max": 0.0},
            {"name": "gradient", "rms": rms, "max": max},
        ],
    })
}

/// Returns the measurements of a correct matmul, with one GPU for each speed.
pub(super) fn matmul_measurements(gpu_name: &str, tflops: &[f64]) -> Value {
    let mut measurements = kernel_measurements(Some(2e-3), Some(4e-3));
    measurements["devices"] = tflops
        .iter()
        .map(|tflops| json!({"name": gpu_name, "tflops": tflops}))
        .collect();
    measurements
}
