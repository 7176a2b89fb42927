//! `scripts/stages.sh` accounts for every ignored test. These tests run it with real cargo on a crate of five tests.

use std::path::Path;
use std::process::Command;

use crate::support::{Output, ROOT, World, tools};

const TESTS: &str = r#"
    #[test] fn ordinary() {}
    #[test] #[ignore = "needs tea"] fn first() {}
    #[test] #[ignore = "needs tea"] fn second() {}
    #[test] #[ignore = "needs tea, and milk"] fn first_with_milk() {}
    #[test] #[ignore = "needs coffee"] fn broken() { panic!() }
"#;

fn small_crate() -> World {
    let world = World::new();
    world.write(
        "Cargo.toml",
        "[package]\nname = 'small'\nversion = '0.1.0'\nedition = '2024'\n[lib]\ndoctest = false\n[workspace]",
    );
    world.write(
        "Cargo.lock",
        "version = 4\n[[package]]\nname = 'small'\nversion = '0.1.0'",
    );
    world.write("src/lib.rs", TESTS);
    world
}

/// Runs the stages in the caller's own environment, which has Rust.
fn run_stages(world: &World, stages: &[&str]) -> Output {
    let script = format!(
        "set -euo pipefail; . \"$0/scripts/rust.sh\"; . \"$0/scripts/stages.sh\"
        rm -rf counts; start_counting counts
        {}
        finish_counting",
        stages.join("\n")
    );
    let cargo_folder = Path::new(env!("CARGO")).parent().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", &script, ROOT])
        .current_dir(&world.root)
        .env("PATH", tools::path_with(cargo_folder))
        .env("CARGO_TARGET_DIR", world.path("target"));
    Output::capture(&mut bash)
}

#[test]
fn each_ignored_test_is_run_or_skipped_by_exactly_one_stage() {
    let world = small_crate();
    let tea = "run_ignored_tests 'needs tea' 'needs tea, and milk'";
    let no_coffee = "skip_ignored_tests 'needs coffee' 'there is none'";

    run_stages(&world, &["run_ordinary_tests", tea, no_coffee])
        .succeeds()
        .says("4 tests passed, 1 skipped")
        .says("Skipped 1 with the reason \"needs coffee\": there is none");
    run_stages(&world, &[tea])
        .exits(3)
        .says("belong to no stage: broken");
    run_stages(&world, &[tea, no_coffee, no_coffee])
        .exits(3)
        .says("belong to two stages: broken");
    for empty_stage in [
        "run_ignored_tests 'needs juice' 'needs tea'",
        "skip_ignored_tests 'needs juice' 'there is none'",
    ] {
        run_stages(&world, &[empty_stage])
            .exits(3)
            .says("no test has #[ignore = \"needs juice\"]");
    }
    run_stages(&world, &[tea, "run_ignored_tests 'needs coffee'"]).exits(101);
}
