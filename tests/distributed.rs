//! `verify --distributed`, with four real ranks over gloo.

use crate::support::{Output, World, fixture, tools};

const MPIEXEC: &str = "mpiexec -n 4";
const TORCHRUN: &str = "torchrun --standalone --nproc-per-node 4 --no-python";

/// Runs the check under a launcher. The `fault`, if there is one, is injected into rank 2.
fn verify(launcher: &str, fault: &str, args: &str) -> Output {
    let mut world = World::new();
    world.venv = tools::real_venv();
    world.set("PYTHONPATH", fixture("rank_faults"));
    world.set("FAULT", fault);
    world.bash(&format!(
        "{launcher} torchup verify --json --distributed --venv {:?} {args}",
        world.venv
    ))
}

fn detail(output: &Output) -> String {
    // A launcher may complain on stdout after the report, so only the first value is parsed.
    let report: serde_json::Value = serde_json::Deserializer::from_str(&output.stdout)
        .into_iter()
        .next()
        .expect(&output.stderr)
        .unwrap();
    assert_eq!(output.stdout.matches("\"format\"").count(), 1);
    format!(
        "{}: {}",
        report["checks"][0]["status"].as_str().unwrap(),
        report["checks"][0]["detail"].as_str().unwrap()
    )
}

#[track_caller]
fn assert_detail(output: Output, start: &str, words: &str) {
    let detail = detail(&output);
    assert!(
        detail.starts_with(start) && detail.contains(words),
        "{detail}\n{}",
        output.stderr
    );
}

#[test]
#[ignore = "needs real torch"]
fn four_ranks_pass_under_torchrun_and_a_slow_one_is_named_under_mpich() {
    assert_detail(
        verify(TORCHRUN, "", "").succeeds(),
        "pass: 4 ranks on 1 host, gloo over TCP",
        "GB/s",
    );
    assert_detail(
        verify(MPIEXEC, "slow", "").succeeds(),
        "warn: 4 ranks",
        "slow: rank 2 (",
    );
}

#[test]
#[ignore = "needs real torch"]
fn a_rank_that_is_killed_or_stopped_is_named() {
    assert_detail(
        verify(MPIEXEC, "kill", "").exits(1),
        "fail: rank 2 (",
        "died in all-reduce: Python was killed by SIGKILL",
    );
    assert_detail(
        verify(TORCHRUN, "stop", "").exits(1),
        "fail: rank 2 (",
        "is stopped by a signal",
    );
}

#[test]
#[ignore = "needs real torch"]
fn without_a_launcher_it_starts_its_ranks_and_fails_wrong_numbers() {
    assert_detail(
        verify("", "wrong_sum", "--ranks 3").exits(1),
        "fail: rank 2 (",
        "wrong sums",
    );
    assert_detail(
        verify("", "own_step", "--ranks 3").exits(1),
        "fail: rank 2 (",
        "other weights",
    );
}
