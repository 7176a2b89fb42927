//! Which of the failures in a log is given as the cause.

use crate::tests::helpers::{example, first_finding, kinds};

/// Returns the kinds that are found in a log with the examples of these two, in this order.
fn kinds_of_both(first: &str, second: &str) -> Vec<String> {
    kinds(format!("{}\n{}", example(first), example(second)))
}

#[test]
fn the_root_cause_comes_first_and_its_symptoms_are_left_out() {
    assert_eq!(
        kinds_of_both("rank-lost", "gpu-out-of-memory"),
        ["gpu-out-of-memory", "rank-lost"]
    );
    assert_eq!(
        kinds_of_both("gpu-not-visible", "driver-too-old"),
        ["driver-too-old"]
    );
    assert_eq!(
        kinds_of_both("truncated-library", "disk-full"),
        ["disk-full"]
    );
    assert_eq!(
        kinds_of_both("numpy-abi-mismatch", "cpu-only-torch"),
        ["cpu-only-torch", "numpy-abi-mismatch"]
    );
    assert_eq!(
        kinds_of_both("harmless-capability-warning", "triton-ptxas-arch")[0],
        "triton-ptxas-arch"
    );
}

#[test]
fn a_bug_of_the_users_own_gets_no_finding() {
    let bug = "Traceback (most recent call last):\n\
               RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 9x2)";
    for beside in [
        "",
        example("harmless-capability-warning"),
        example("numpy-abi-mismatch"),
        example("rank-lost"),
    ] {
        assert!(kinds(format!("{beside}\n{bug}")).is_empty(), "{beside}");
    }
    assert!(first_finding(example("harmless-capability-warning")).harmless);
}

#[test]
fn a_warning_before_a_success_is_no_fault() {
    let retry = format!("WARNING: Retrying after {}\n", example("tls-certificate"));
    assert!(kinds(format!("{retry}Successfully installed numpy-2.5.2")).is_empty());
    assert_eq!(
        kinds(format!("Successfully installed pip-26.0\n{retry}")),
        ["tls-certificate"]
    );
}
