use serde_json::{Value, json};
use torchup_host::GpuState;
use torchup_profile::Device;

use crate::judge::tests::helpers::{assert_judged, judge, judge_on, judge_with_state};
use crate::registry::CheckId;
use crate::status::Status::{Fail, Pass, Warn};

/// Returns the measurements of one device. The right sum is 14.
fn measurements(kind: &str, sum: i64) -> Value {
    let device = json!({"type": kind, "name": "X", "sum_of_squares": sum});
    json!({"devices": [device], "count": 3, "torch": "2.13.0"})
}

#[test]
fn the_cpu_does_not_stand_in_for_a_gpu_and_the_sum_must_be_right() {
    assert_eq!(
        judge(CheckId::Device, measurements("cuda", 14)).status,
        Pass
    );
    assert_eq!(judge(CheckId::Device, measurements("cpu", 14)).status, Fail);
    assert_eq!(
        judge(CheckId::Device, measurements("cuda", 15)).status,
        Fail
    );
}

#[test]
fn ecc_errors_are_reported() {
    let failing = GpuState {
        ecc_uncorrected: Some(2),
        ..GpuState::default()
    };
    let judgement = judge_with_state(failing, CheckId::Device, measurements("cuda", 14));
    assert_judged(judgement, Warn, "2 uncorrected ECC errors");
}

#[test]
fn an_amd_gpu_is_torchs_cuda_device_and_reports_its_rocm() {
    let mut measured = measurements("cuda", 14);
    measured["devices"][0]["arch"] = "gfx1151".into();
    measured["torch"] = "2.13.0+rocm7.2".into();
    measured["rocm"] = "7.2.1".into();
    let judgement = judge_on(Device::Rocm, &[], CheckId::Device, measured);
    assert_judged(judgement, Pass, "gfx1151, torch 2.13.0+rocm7.2, ROCm 7.2.1");
}
