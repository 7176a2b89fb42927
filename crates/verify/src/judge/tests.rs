use serde_json::{Value, json};
use torchup_profile::Device;

use crate::checks::CHECKS;
use crate::probe::Answer;
use crate::{Status, Subject};

fn judged(id: &str, measurements: Value) -> (Status, String) {
    let subject = Subject {
        python: "python".into(),
        profile: None,
        skipped: &[],
        device: Some(Device::Cuda),
        gpu_memory_mib: None,
        repair_command: None,
    };
    let definition = CHECKS.iter().find(|check| check.id == id).unwrap();
    let verdict = super::answer(definition, &Answer::Measured(measurements), &subject);
    (verdict.status, verdict.detail)
}

fn kernel(rms: Value, max: Value) -> Value {
    json!({
        "dtype": "bf16", "native": true, "tflops": 700.0, "size": 8192, "kernels": 2, "documents": 2, "experts": 6,
        "comparisons": [{"name": "output", "rms": 0.0, "max": 0.0}, {"name": "gradient", "rms": rms, "max": max}],
    })
}

#[test]
fn every_kernel_check_passes_rounding_and_fails_anything_more() {
    for id in ["bf16", "matmul", "compile", "varlen_attn", "grouped_mm", "grouped_gemm"] {
        assert_eq!(judged(id, kernel(json!(2e-3), json!(4e-3))).0, Status::Pass, "{id}");
        for (rms, max) in [(json!(0.02), json!(0.02)), (json!(2e-3), json!(0.1)), (Value::Null, Value::Null)] {
            let (status, detail) = judged(id, kernel(rms, max));
            assert_eq!(status, Status::Fail, "{id}");
            assert!(detail.starts_with("the gradient is"), "{detail}");
        }
    }
}

#[test]
fn no_check_passes_without_measurements() {
    for check in CHECKS {
        assert_eq!(judged(check.id, json!({})).0, Status::Fail, "{}", check.id);
    }
    let mut nothing_compared = kernel(json!(0.0), json!(0.0));
    nothing_compared["comparisons"] = json!([]);
    assert_eq!(judged("matmul", nothing_compared).0, Status::Fail);
}

#[test]
fn emulated_bf16_is_a_warning() {
    assert_eq!(judged("bf16", json!({"native": false, "dtype": "fp16", "comparisons": []})).0, Status::Warn);
}

#[test]
fn training_must_be_finite_falling_and_on_the_device() {
    let run =
        |device: &str, losses: Value| judged("train", json!({"device": device, "dtype": "bf16", "losses": losses})).0;
    assert_eq!(run("cuda", json!([1.0, 0.1, 0.1, 0.1, 0.1, 3.0])), Status::Pass);
    assert_eq!(run("cpu", json!([1.0, 0.1, 0.1, 0.1, 0.1, 0.1])), Status::Fail);
    assert_eq!(run("cuda", json!([1.0, null, 0.1, 0.1, 0.1, 0.1, 0.1])), Status::Fail);
    assert_eq!(run("cuda", json!([1.0, 0.99, 0.98, 0.97, 0.96, 0.1])), Status::Fail);
}

#[test]
fn the_cpu_does_not_stand_in_for_a_gpu() {
    let run = |kind: &str, sum: i64| {
        let device = json!({"type": kind, "name": "X", "sum_of_squares": sum});
        judged("device", json!({"devices": [device], "count": 3, "torch": "2.13.0"})).0
    };
    assert_eq!([run("cuda", 14), run("cpu", 14), run("cuda", 15)], [Status::Pass, Status::Fail, Status::Fail]);
}
