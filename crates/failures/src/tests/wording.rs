//! What a cause and a fix say.

use std::cell::Cell;

use torchup_base::Settings;

use crate::context::FailureContext;
use crate::explain::explain_output;
use crate::tests::helpers::{empty_settings, example, first_finding, h100_host, read};

#[test]
fn the_cause_has_the_logs_values() {
    let cause = first_finding(example("driver-too-old")).cause;
    assert!(cause.contains("CUDA up to 12.8"), "{cause}");

    let cause = first_finding(example("nvcc-torch-mismatch")).cause;
    assert_eq!(cause, "nvcc is of CUDA 12.8, and torch was built with 13.0");

    let cause = first_finding(example("cuda-library-missing")).cause;
    assert!(cause.starts_with("libcudnn.so.9 is not found"), "{cause}");
}

#[test]
fn the_quote_has_no_credentials() {
    let password = "hunter2".repeat(90);
    let log = format!("https://me:{password}@a.example/x: invalid peer certificate");
    let quote = first_finding(log).quote.unwrap();
    assert!(!quote.contains("hunter2"), "{quote}");
}

fn needs_the_host(log: &str) -> bool {
    let host = h100_host();
    let was_asked = Cell::new(false);
    read(log).finish(&empty_settings(), None, &|| {
        was_asked.set(true);
        &host
    });
    was_asked.get()
}

#[test]
fn the_host_is_asked_for_only_if_the_wording_needs_it() {
    assert!(!needs_the_host("step 1 loss 0.25"));
    assert!(!needs_the_host(example("gpu-out-of-memory")));
    assert!(needs_the_host(example("driver-too-old")));
}

#[test]
fn a_fix_names_the_driver_only_if_a_host_is_at_hand() {
    let settings = empty_settings();
    let host = h100_host();
    let log = example("driver-too-old");
    let mut context = FailureContext {
        settings: &settings,
        host: None,
        venv: None,
    };
    let fix = explain_output(log, context).unwrap().fix;
    assert!(fix.ends_with("which `torchup up` picks"), "{fix}");

    context.host = Some(&host);
    let fix = explain_output(log, context).unwrap().fix;
    assert!(fix.contains("with driver 570.124 here"), "{fix}");
}

#[test]
fn a_cause_takes_variables_from_the_settings() {
    let context = FailureContext {
        settings: &Settings::from_variables(&[("CUDA_VISIBLE_DEVICES", "")]),
        host: None,
        venv: None,
    };
    let finding = explain_output(example("gpu-not-visible"), context).unwrap();
    assert_eq!(
        finding.cause,
        r#"CUDA sees no GPU: CUDA_VISIBLE_DEVICES is "" here"#
    );
}
