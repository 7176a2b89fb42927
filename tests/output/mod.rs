//! What all commands print alike: JSON that fits its schema, the verdict, and the reasons of `-v`.

mod plan;
mod schema;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use self::schema::OutputSchema;
use crate::support::{Output, TORCHUP, World, fixture, tools};

const FAILING_CHECK: &str = "packages = [\"app==1.0\"]\n\
    [[verify.command]]\nid = \"bad\"\nrun = [\"python\", \"-c\", \"raise SystemExit(1)\"]\n";

/// Runs torchup with the words of `line`.
fn torchup(world: &World, line: &str) -> Output {
    let words: Vec<&str> = line.split(' ').collect();
    world.torchup(&words)
}

#[track_caller]
fn assert_fits(name: &str, output: &Output) {
    if let Err(problem) = OutputSchema::read().validate(name, &output.json()) {
        panic!("{problem}\n{}", output.stdout);
    }
}

#[track_caller]
fn assert_verdict(output: Output, status: i32, verdict: &str) {
    assert_eq!(output.exits(status).json()["verdict"], verdict);
}

#[test]
fn every_commands_json_fits_the_schema() {
    let mut world = World::with_app();
    let _index = world.serve_wheels(None);
    world.write("job.log", "torch.OutOfMemoryError: CUDA out of memory.\n");
    fs::copy(fixture("formats/bench-1.json"), world.path("bench.json")).unwrap();
    world.replace(world.site("lib/core.py"), "cut");
    assert_fits("UpReport", &world.up_and(&[]).succeeds());
    world.profile(FAILING_CHECK);
    for (name, status, line) in [
        ("VerifyReport", 1, "verify --venv venv"),
        ("DoctorReport", 1, "doctor --venv venv --markdown"),
        ("LockReport", 0, "lock --venv venv -o pylock.toml"),
        ("JobReport", 0, "job --nodes 1 --scheduler pbs true"),
        ("CompareReport", 0, "compare bench.json --html page.html"),
        ("ExplainReport", 0, "explain job.log"),
        ("TracksReport", 0, "tracks"),
        ("TrackReport", 0, "tracks gh200"),
        ("CacheReport", 0, "cache"),
        ("CacheClearReport", 0, "cache clear logs"),
        ("GenerateReport", 0, "generate bash"),
        ("ErrorReport", 2, "tracks nothing"),
        ("ErrorReport", 3, "verify --venv nothing"),
        ("UpReport", 3, "up --track nvidia --dry-run"),
    ] {
        let output = torchup(&world, &format!("--json {line}"));
        assert_fits(name, &output.exits(status));
    }

    world.gpu("NVIDIA H100", "9.0", "580.65.06");
    assert_fits("DetectReport", &torchup(&world, "detect --json"));
    let plan = torchup(&world, "up --json --dry-run --container --host host.json");
    assert_fits("ErrorReport", &plan.exits(2));
    world.write("host.json", torchup(&world, "detect --json").stdout);
    let plan = torchup(&world, "up --json --dry-run --container --host host.json");
    assert_fits("UpReport", &plan.succeeds());
}

#[test]
fn the_schema_refuses_what_torchup_would_not_print() {
    let schema = OutputSchema::read();
    let error = json!({"kind": "io", "message": "a", "fix": "b"});
    let good = json!({"format": 1, "verdict": "failed", "error": error});
    assert_eq!(schema.validate("ErrorReport", &good), Ok(()));
    for bad in [
        json!({"format": 1}),
        json!({"format": "1", "error": error}),
        json!({"format": 1, "error": error, "verdict": "fine"}),
        json!({"format": 1, "error": error, "other": 1}),
        json!({"format": 1, "error": {"kind": "io"}}),
    ] {
        assert!(schema.validate("ErrorReport", &bad).is_err(), "{bad}");
    }
}

#[test]
fn without_training_the_verdict_is_not_proven() {
    let world = World::new();
    world.add_app();
    assert_verdict(world.up_and(&["--dry-run"]), 0, "not-proven");
    assert_verdict(world.up_and(&["--no-verify"]), 0, "not-proven");
    assert_verdict(world.up_and(&[]), 0, "not-proven");
    let verify = torchup(&world, "verify --json --venv venv");
    assert_verdict(verify, 0, "not-proven");
}

#[test]
fn whatever_fails_in_up_or_verify_the_verdict_is_failed() {
    let world = World::with_app();
    world.profile(FAILING_CHECK);
    assert_verdict(world.up_and(&[]), 1, "failed");
    assert_verdict(torchup(&world, "verify --json --venv venv"), 1, "failed");

    world.profile("packages = [\"absent\"]");
    assert_verdict(world.up(), 3, "failed");
    assert_verdict(torchup(&world, "verify --json --venv none"), 3, "failed");
    assert_verdict(torchup(&world, "up --json --track none"), 2, "failed");
    assert_verdict(torchup(&world, "--json verify --no-such"), 2, "failed");

    let other = torchup(&world, "tracks --json none").exits(2).json();
    assert_eq!(other.get("verdict"), None);
}

#[test]
#[ignore = "needs real torch"]
fn a_model_that_trains_gives_the_verdict_trains() {
    let world = World::new();
    let venv = tools::real_venv();
    let venv = venv.to_str().unwrap();
    let verify = world.torchup(&["verify", "--json", "--venv", venv, "--only", "train"]);
    assert_fits("VerifyReport", &verify);
    assert_verdict(verify, 0, "trains");

    let bench = "bench --json --seconds 0 --only resnet50 --precision fp32 --venv";
    let bench = torchup(&world, &format!("{bench} {venv}"));
    assert_fits("BenchReport", &bench.succeeds());
}

#[test]
fn a_result_that_json_cannot_hold_is_an_error() {
    let world = World::new();
    let cache = world.root.join(OsStr::from_bytes(b"caf\xe9"));
    let mut command = world.command(TORCHUP, &["cache"]);
    command.env("XDG_CACHE_HOME", cache);
    Output::capture(&mut command).succeeds();
    Output::capture(command.arg("--json"))
        .fails(3, "io")
        .says("could not write the result as JSON");
}

#[test]
fn verbose_says_why_and_the_log_has_the_same_without_it() {
    let mut world = World::new();
    world.add_app();
    let reason = "because --venv names it";
    let quiet = world.up().succeeds();
    assert!(!quiet.stderr.contains(reason));
    let log = fs::read_to_string(quiet.json()["log"].as_str().unwrap()).unwrap();
    assert!(log.contains(reason), "{log}");

    let verbose = torchup(&world, "-v up --json --venv venv --no-verify")
        .succeeds()
        .says("info: The venv is")
        .says("because the venv was last built from it")
        .says("The work is done here");
    assert_eq!(verbose.json()["log"], json!(null));

    world.set("HF_TOKEN", "hunter22");
    let masked = torchup(&world, "up --dry-run --verbose --venv venv-hunter22");
    assert!(masked.stderr.contains("venv-****, because --venv"));
}

#[test]
fn a_v_in_the_users_command_is_that_commands() {
    let world = World::with_app();
    world.script("bin/show", "echo \"$@\"");
    for line in ["run --venv venv show -v x", "run --venv venv -- show -v x"] {
        let output = torchup(&world, line).succeeds();
        assert_eq!(output.stdout, "-v x\n");
        assert_eq!(output.stderr, "");
    }
    let output = torchup(&world, "run -v --venv venv show x").says("info: The venv is");
    assert_eq!(output.stdout, "x\n");

    let job = torchup(&world, "job --venv venv --nodes 1 --scheduler pbs show -v");
    assert!(job.stdout.contains("show -v") && !job.stderr.contains("info:"));
}
