use serde_json::{Value, json};

use crate::judge::tests::helpers::{assert_judged, judge};
use crate::judgement::Judgement;
use crate::registry::CheckId;
use crate::status::Status::{Fail, Pass, Warn};

/// Derecho's GPU partition has 82 nodes of four GPUs.
const WORLD_SIZE: usize = 328;
const SCREEN_CHARS: usize = 15 * 55;

fn healthy_job() -> Vec<Value> {
    let mut reports = Vec::new();
    for rank in 0..WORLD_SIZE {
        reports.push(json!({
            "rank": rank, "host": format!("deg{:04}", rank / 4), "gpu": (rank % 4).to_string(),
            "uuid": format!("GPU-{rank}"), "name": "A100", "device": "cuda", "backend": "nccl",
            "transports": ["NET/AWS Libfabric", "P2P"], "fabric": "Slingshot",
            "python": "3.12.1", "torch": "2.13.0", "packages": "a", "driver": "535",
            "weights": "w", "has_learnt": true, "tflops": 240.0, "own_seconds": 0.002,
            "dtype": "bf16", "comparisons": [{"name": "product", "rms": 2e-3, "max": 4e-3}],
            "wrong_sums": 0, "all_reduce_bytes": 1e9, "all_reduce_seconds": 0.1,
        }));
    }
    reports
}

/// Judges a job, and asserts that the detail fits a screen.
fn judge_job(reports: Vec<Value>) -> Judgement {
    let judgement = judge(CheckId::Distributed, json!({"ranks": reports}));
    assert!(
        judgement.detail.len() < SCREEN_CHARS,
        "{}",
        judgement.detail
    );
    judgement
}

/// Judges a healthy job in which these ranks report another value for one key.
fn judge_with(ranks: &[usize], key: &str, value: Value) -> Judgement {
    let mut reports = healthy_job();
    for &rank in ranks {
        reports[rank][key] = value.clone();
    }
    judge_job(reports)
}

#[test]
fn a_healthy_job_reports_its_bus_bandwidth() {
    // The bandwidth is 1 GB in 0.1 s, times 2 (n - 1) / n.
    assert_judged(
        judge_job(healthy_job()),
        Pass,
        "328 ranks on 82 hosts, nccl over NET/AWS Libfabric, P2P: all-reduce right, at 20 GB/s",
    );
}

#[test]
fn slow_ranks_are_named() {
    assert_judged(
        judge_with(&[9, 300], "tflops", json!(180.0)),
        Warn,
        "rank 9 (deg0002, GPU 1) computes at 75% of the others' speed; rank 300 (deg0075, GPU 0)",
    );
    assert_judged(
        judge_with(&[9], "tflops", json!(100.0)),
        Fail,
        "rank 9 (deg0002, GPU 1)",
    );
    assert_judged(
        judge_with(&[9], "own_seconds", json!(0.05)),
        Warn,
        "takes 50 ms",
    );
}

#[test]
fn a_rank_that_is_set_up_wrongly_is_named() {
    assert_judged(
        judge_with(&[0], "torch", json!("2.12.0")),
        Fail,
        "rank 0 (deg0000, GPU 0) has torch 2.12.0, not 2.13.0",
    );
    assert_judged(
        judge_with(&[5], "uuid", json!("GPU-4")),
        Fail,
        "ranks 4 (deg0001, GPU 0), 5 (deg0001, GPU 1) shares",
    );
    assert_judged(
        judge_with(&[5], "device", json!("cpu")),
        Fail,
        "not on the intended device",
    );
}

#[test]
fn tcp_beside_a_fast_network_is_a_warning() {
    assert_judged(
        judge_with(&[5], "transports", json!(["NET/Socket"])),
        Warn,
        "fallen back to TCP, though the nodes have Slingshot",
    );
}

#[test]
fn hundreds_of_bad_ranks_fit_a_screen() {
    let mut reports = healthy_job();
    for (rank, report) in reports.iter_mut().enumerate() {
        report["trouble"] = format!("failed: {}", rank.to_string().repeat(60)).into();
    }
    assert_judged(judge_job(reports), Fail, "and 325 more");

    let every_third: Vec<usize> = (0..WORLD_SIZE).step_by(3).collect();
    assert_judged(
        judge_with(&every_third, "tflops", json!(150)),
        Warn,
        "and 104 more",
    );
}
