//! What surrounds a check: the shell's variables, its output, its workers and its stored result.

use std::fs;

use crate::support::{Output, TORCHUP, Wheel, World, tools};

const APP: &str = "packages = [\"app==1.0\"]\n";

fn verify(world: &World, args: &[&str]) -> Output {
    world.torchup(&[&["verify", "--json", "--venv", "venv"], args].concat())
}

/// Gives the profile the check `own`, which runs this Python source. `more` is added to its table.
fn add_check(world: &World, source: &str, more: &str) {
    world.write("check.py", source);
    world.profile(&format!(
        "{APP}[[verify.command]]\nid = \"own\"\nrun = [\"python\", \"check.py\"]\n{more}"
    ));
}

fn log_of(output: &Output) -> String {
    fs::read_to_string(output.json()["log"].as_str().unwrap()).unwrap()
}

#[test]
fn the_shells_variables_do_not_fail_a_healthy_venv() {
    let mut world = World::new();
    let touchy = "import os, warnings\nwarnings.warn('old')\n\
        if {'RANK', 'WORLD_SIZE', 'PMI_SIZE'} & set(os.environ): raise OSError('waits for its peers')\n";
    world.add(Wheel::new("app", "1.0").file("app/__init__.py", touchy));
    world.write("helper.py", "");
    let source =
        "import app, helper, os; print(os.environ['MASTER_PORT'], os.environ['SLURM_JOB_ID'])";
    add_check(&world, source, "[env]\nMASTER_PORT = \"1234\"");
    world.up().succeeds();
    for (name, value) in [
        ("PYTHONSAFEPATH", "1"),
        ("PYTHONWARNINGS", "error"),
        ("PYTHONPLATLIBDIR", "nowhere"),
        ("RANK", "1"),
        ("WORLD_SIZE", "4"),
        ("PMI_SIZE", "4"),
        ("MASTER_PORT", "9"),
        ("SLURM_JOB_ID", "77"),
    ] {
        world.set(name, value);
    }
    let output = verify(&world, &[]).succeeds();
    // The warning on stderr may arrive last, and is then the line that the table shows.
    assert!(log_of(&output).contains("1234 77"));
    assert_eq!(output.ids("checks", "pass"), ["libraries", "own"]);
}

#[test]
fn a_marker_excuses_a_package_only_where_it_does_not_apply() {
    let world = World::with_app();
    world.add(Wheel::new("here", "1.0"));
    world.profile(
        "packages = [\"app\", \"here; os_name == 'posix'\", \"elsewhere; os_name == 'nt'\"]",
    );
    world.up_and(&[]).succeeds().says("here 1.0");
    world.pip(&["uninstall", "here"]);
    let output = verify(&world, &[]).exits(1);
    assert_eq!(
        output.json()["checks"][0]["detail"],
        "here is not installed"
    );
}

#[test]
fn a_checks_huge_output_fills_neither_memory_nor_the_log() {
    let world = World::with_app();
    let source = "import os\nfor _ in range(150): os.write(1, b'x' * 1000000)\nprint('\\nthe end')";
    add_check(&world, source, "");
    let measure = "import resource, subprocess, sys\nsubprocess.run(sys.argv[1:], check=True)\n\
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss\n\
        assert peak < 120 << (20 if sys.platform == 'darwin' else 10), peak";
    let command = [TORCHUP, "verify", "--json", "--venv", "venv"];
    let output = world
        .run("python3", &[&["-c", measure], &command[..]].concat())
        .succeeds()
        .says("the end");
    assert!(log_of(&output).len() < 6 << 20);
}

#[test]
fn the_log_keeps_the_start_and_the_end_of_a_tools_huge_output() {
    let world = World::new();
    world.add_app();
    let uv = tools::uv();
    let flood = "echo first; head -c 20000000 /dev/zero | tr '\\0' x; echo; echo last";
    let script = format!(
        "case \"$*\" in *' venv '*) {flood};; esac\nexec '{}' \"$@\"",
        uv.display()
    );
    world.script("bin/uv", &script);
    let log = log_of(&world.up().succeeds());
    assert!(log.len() < 6 << 20);
    for text in ["\nfirst\n", "bytes of output are left out", "\nlast\n"] {
        assert!(log.contains(text), "{text}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_check_that_times_out_leaves_no_worker() {
    let world = World::with_app();
    // Both workers ignore SIGTERM and have sessions of their own. The second is an orphan too.
    let launcher = r#"import subprocess, time
worker = "trap '' TERM; echo $$ >> workers; exec sleep 60"
subprocess.Popen(["sh", "-c", worker], start_new_session=True)
subprocess.run(["sh", "-c", 'sh -c "$0" &', worker], start_new_session=True)
time.sleep(60)
"#;
    add_check(&world, launcher, "timeout = 3");
    verify(&world, &["--only", "own"])
        .exits(1)
        .says("no answer in 3 s");
    let workers = fs::read_to_string(world.path("workers")).unwrap();
    assert_eq!(workers.lines().count(), 2);
    for pid in workers.lines() {
        // A zombie has no command line.
        let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        assert!(command_line.is_empty(), "worker {pid} still runs");
    }
}

#[test]
fn a_failure_does_not_outlive_its_check() {
    let world = World::with_app();
    add_check(&world, "raise SystemExit(1)", "");
    verify(&world, &[]).exits(1);
    assert_eq!(world.examine().exits(1).kinds("findings"), ["check-failed"]);
    world.profile(APP);
    world.examine().succeeds();
}

#[test]
fn a_failure_does_not_outlive_its_venv() {
    let world = World::with_app();
    add_check(&world, "raise SystemExit(1)", "");
    verify(&world, &[]).exits(1);
    world.up().succeeds();
    world.examine().exits(1);
    fs::remove_dir_all(&world.venv).unwrap();
    world.up().succeeds();
    world.examine().succeeds();
}

#[test]
fn a_failure_lapses_when_the_profile_stops_listing_its_check() {
    let world = World::new();
    world.add(Wheel::new("app", "1.0").file("app/__init__.py", "raise OSError"));
    world.profile(APP);
    world.up_and(&[]).exits(1);
    world.profile(&format!("{APP}[verify]\nchecks = [\"device\"]"));
    world.examine().succeeds();
    // A check that is asked for by name counts all the same.
    verify(&world, &["--only", "libraries"]).exits(1);
    assert_eq!(world.examine().exits(1).kinds("findings"), ["check-failed"]);
}
