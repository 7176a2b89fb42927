//! The plan in the JSON of `up`.

use std::fs;

use serde_json::json;

use super::assert_fits;
use crate::support::{Output, World};

/// Returns each item of the plan as "STEP: ACTION".
fn actions(output: &Output) -> Vec<String> {
    assert_fits("UpReport", output);
    let mut actions = Vec::new();
    for item in output.json()["plan"].as_array().unwrap() {
        let step = item["step"].as_str().unwrap();
        let action = item["action"].as_str().unwrap();
        actions.push(format!("{step}: {action}"));
    }
    actions
}

#[test]
fn a_dry_run_lists_the_actions_that_the_real_run_starts_from() {
    let world = World::new();
    world.add_app();
    let planned = actions(&world.up_and(&["--dry-run"]).succeeds());
    assert_eq!(
        planned,
        [
            "venv: create-venv",
            "packages: install",
            "freeze: write-freeze",
            "receipt: write-receipt"
        ]
    );
    assert_eq!(actions(&world.up().succeeds()), planned);

    let again = world.up_and(&["--dry-run"]).succeeds();
    assert_eq!(again.json()["plan"], json!([]));
}

#[test]
fn a_repair_names_the_package_that_it_restores() {
    let world = World::with_app();
    fs::remove_file(world.site("lib/core.py")).unwrap();
    let output = world.up_and(&["--dry-run"]).succeeds();
    assert_eq!(actions(&output)[0], "files: restore");
    let packages = &output.json()["plan"][0]["packages"];
    assert_eq!(packages.as_array().unwrap().len(), 1);
    assert_eq!(packages[0]["name"], "lib");
}

#[test]
fn the_plan_holds_no_credentials() {
    let world = World::new();
    world.profile(
        "packages = [\"app @ https://ada:hunter22@127.0.0.1:9/app-1.0-py3-none-any.whl\"]\n\
        [[extension]]\nname = \"kernels\"\n\
        source = { git = \"https://ada:hunter22@127.0.0.1:9/kernels\", rev = \"main\" }\n",
    );
    let output = world.torchup(&[
        "up",
        "--json",
        "--dry-run",
        "--profile",
        "profile.toml",
        "--venv",
        "venv",
    ]);
    let plan = output.json()["plan"].to_string();
    assert!(
        plan.contains("app-1.0") && plan.contains("/kernels"),
        "{}",
        output.stdout
    );
    assert!(!output.stdout.contains("hunter22"), "{}", output.stdout);
}
