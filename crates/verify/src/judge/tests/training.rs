use serde_json::{Value, json};
use torchup_profile::Device;

use crate::judge::tests::helpers::{judge, judge_on};
use crate::registry::CheckId;
use crate::status::Status::{self, Fail, Pass};

fn train_status(device: &str, losses: Value) -> Status {
    let measurements = json!({
        "device": device, "dtype": "bf16", "size": 2048, "parameters": 1, "train_seconds": 1.0,
        "losses": losses, "weights_bytes": 4, "gradients_bytes": 4, "optimiser_bytes": 8,
    });
    judge(CheckId::Train, measurements).status
}

fn finetune_status(adapters_changed: u32, base_weights_changed: u32) -> Status {
    let measurements = json!({
        "device": "cuda", "adapters": 4, "adapters_changed": adapters_changed,
        "base_weights_changed": base_weights_changed, "losses": [2.0, 1.0],
    });
    judge(CheckId::Finetune, measurements).status
}

fn mlx_status(intended: Device, used: &str) -> Status {
    let measurements = json!({
        "device": used, "mlx": "1", "adapters": 2, "adapters_changed": 2,
        "base_weights_changed": 0, "losses": [2.0, 1.0],
    });
    judge_on(intended, &[], CheckId::Mlx, measurements).status
}

#[test]
fn training_must_be_finite_falling_and_on_the_device() {
    assert_eq!(
        train_status("cuda", json!([1.0, 0.1, 0.1, 0.1, 0.1, 3.0])),
        Pass
    );
    assert_eq!(
        train_status("cpu", json!([1.0, 0.1, 0.1, 0.1, 0.1, 0.1])),
        Fail
    );
    assert_eq!(
        train_status("cuda", json!([1.0, null, 0.1, 0.1, 0.1, 0.1, 0.1])),
        Fail
    );
    assert_eq!(
        train_status("cuda", json!([1.0, 0.99, 0.98, 0.97, 0.96, 0.1])),
        Fail
    );
    assert_eq!(train_status("cuda", json!([1.0])), Fail);
}

#[test]
fn lora_must_change_the_adapters_and_nothing_else() {
    assert_eq!(finetune_status(4, 0), Pass);
    assert_eq!(finetune_status(2, 0), Fail);
    assert_eq!(finetune_status(4, 1), Fail);
}

#[test]
fn on_a_mac_mlx_must_train_on_the_gpu() {
    assert_eq!(mlx_status(Device::Mps, "mps"), Pass);
    assert_eq!(mlx_status(Device::Mps, "cpu"), Fail);
    assert_eq!(mlx_status(Device::Cpu, "cpu"), Pass);
}
