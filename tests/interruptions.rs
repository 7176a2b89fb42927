//! Kills, signals, a full disk, and two runs at once.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::extensions;
use crate::support::{Output, Stamp, TORCHUP, Wheel, World, snapshot, tools, wait_until};

const OFFLINE: [&str; 4] = ["--no-verify", "--offline", "--wheelhouse", "wheels"];
const MODULES: usize = 400;

fn start(world: &World) -> Child {
    world
        .up_command(&OFFLINE)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn send(child: &Child, signal: i32) {
    // SAFETY: the child has not been waited for, so the number is still its own.
    unsafe { libc::kill(child.id() as i32, signal) };
}

/// Returns a wheel with so many files that uv spends a good part of the run on them.
fn bulky(version: &str) -> Wheel {
    let mut wheel = Wheel::new("bulky", version);
    for index in 0..MODULES {
        wheel = wheel.file(&format!("bulky/m{index}.py"), format!("V = '{version}'"));
    }
    wheel
}

/// The work that a run is doing when it is killed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    NewVenv,
    Repair,
    ChangeOfVersions,
    ChangeOfPython,
}

fn write_profile(world: &World, python: &tools::Python) {
    world.profile(&format!(
        "python = \"3.{}\"\npackages = [\"app==1.0\", \"bulky==1.0\"]\n{}",
        python.minor,
        extensions::profile("path = \"tiny\"")
    ));
}

/// Makes a machine on which the next `up` has this work to do.
fn set_up(work: Work) -> World {
    let world = World::new();
    world.add_app();
    extensions::prepare(&world);
    world.add(bulky("1.0"));
    world.add(bulky("2.0"));
    write_profile(&world, tools::python());
    if work != Work::NewVenv {
        world.up().succeeds();
        world.add(Wheel::new("mine", "1.0"));
        world.pip(&["install", "mine"]);
    }
    match work {
        Work::NewVenv => {}
        Work::Repair => {
            fs::remove_dir_all(world.site("bulky")).unwrap();
            world.write(world.site("lib/core.py"), "my work");
            fs::remove_file(world.venv.join("pyvenv.cfg")).unwrap();
        }
        Work::ChangeOfVersions => {
            world.pip(&["install", "bulky==2.0"]);
        }
        Work::ChangeOfPython => {
            symlink(&tools::other_python().path, world.path("bin/python")).unwrap();
            write_profile(&world, tools::other_python());
        }
    }
    world
}

/// When a kill arrived.
#[derive(Debug, PartialEq)]
enum Kill {
    /// The run died before it had written to the venv.
    Early,
    /// The run died after it had begun to write to the venv.
    Midway,
    /// The run had ended by itself, after this long.
    Missed(Duration),
}

/// When to send a kill.
#[derive(Clone, Copy, Debug)]
enum Moment {
    After(Duration),
    AtFirstWrite,
}

fn kill_a_run(world: &World, moment: Moment) -> Kill {
    let before = snapshot_without_records(world);
    let started = Instant::now();
    let mut child = start(world);
    while child.try_wait().unwrap().is_none() {
        let has_come = match moment {
            Moment::After(delay) => started.elapsed() >= delay,
            Moment::AtFirstWrite => snapshot_without_records(world) != before,
        };
        if has_come {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    // This sends SIGKILL, and does nothing to a child that has ended.
    child.kill().unwrap();
    let status = child.wait().unwrap();
    if status.signal() != Some(libc::SIGKILL) {
        assert!(status.success(), "{status}");
        Kill::Missed(started.elapsed())
    } else if snapshot_without_records(world) == before {
        Kill::Early
    } else {
        Kill::Midway
    }
}

/// Leaves out `.torchup`, because a run writes its lock there before it does any work.
fn snapshot_without_records(world: &World) -> BTreeMap<PathBuf, Stamp> {
    let records = world.venv.join(".torchup");
    let mut stamps = snapshot(&world.venv);
    stamps.retain(|path, _| *path != world.venv && !path.starts_with(&records));
    stamps
}

fn assert_the_next_run_finishes(world: &World, work: Work) {
    let output = world.up().succeeds();
    let print_versions = format!(
        "import tiny, importlib; print({{importlib.import_module(f'bulky.m{{i}}').V for i in range({MODULES})}})"
    );
    assert!(world.app_works(), "{}", output.stderr);
    assert_eq!(
        world.python(&print_versions).as_deref(),
        Some("{'1.0'}"),
        "{}",
        output.stderr
    );
    assert_eq!(world.python("import mine").is_some(), work != Work::NewVenv);
    let search = world.run("grep", &["-rqx", "my work", "venv/.torchup"]);
    assert_eq!(search.status == Some(0), work == Work::Repair);
    assert_eq!(world.freeze(), world.pip(&["freeze"]).stdout);
    world.up_and(&["--no-verify", "--deep"]).changes_nothing();
}

/// Kills runs until a quarter of `TORCHUP_TEST_KILLS` have died, at least one of them midway.
///
/// The load on the machine changes how long a run takes. So a kill that comes too late does not count, and shortens
/// the estimate of that time. If all the kills come early, one more waits until the run writes to the venv.
#[allow(clippy::print_stdout, reason = "a failed test shows which kill it was")]
fn kill_at_many_moments(work: Work) {
    let wanted = match std::env::var("TORCHUP_TEST_KILLS") {
        Ok(number) => number.parse::<u32>().unwrap().div_ceil(4),
        Err(_) => 4,
    };
    let world = set_up(work);
    let started = Instant::now();
    world.up().succeeds();
    let mut estimate = started.elapsed();

    let mut landed = 0;
    let mut has_landed_midway = false;
    for attempt in 1..=2 * wanted + 20 {
        // Multiples of the golden ratio fill the run evenly, whatever their number.
        let fraction = (f64::from(attempt) * 0.618_033_988_75).fract();
        let moment = if landed < wanted {
            Moment::After(estimate.mul_f64(fraction))
        } else {
            Moment::AtFirstWrite
        };
        let world = set_up(work);
        let kill = kill_a_run(&world, moment);
        println!("{work:?}, {moment:.2?} of about {estimate:.2?}: {kill:?}");
        if let Kill::Missed(duration) = kill {
            estimate = estimate.min(duration);
            continue;
        }
        assert_the_next_run_finishes(&world, work);
        landed += 1;
        has_landed_midway |= kill == Kill::Midway;
        if landed >= wanted && has_landed_midway {
            return;
        }
    }
    panic!("{landed} of {wanted} kills landed; one of them midway: {has_landed_midway}");
}

#[test]
fn after_a_kill_at_any_moment_the_next_run_finishes_a_new_venv() {
    kill_at_many_moments(Work::NewVenv);
}

#[test]
fn after_a_kill_at_any_moment_the_next_run_finishes_a_repair() {
    kill_at_many_moments(Work::Repair);
}

#[test]
fn after_a_kill_at_any_moment_the_next_run_finishes_a_change_of_versions() {
    kill_at_many_moments(Work::ChangeOfVersions);
}

#[test]
fn after_a_kill_at_any_moment_the_next_run_finishes_a_change_of_python() {
    kill_at_many_moments(Work::ChangeOfPython);
}

/// A run that is held up inside the build of its extension.
struct StuckRun {
    world: World,
    torchup: Child,
    builder_pid: i32,
}

/// Returns the process that builds the extension, once the build has started.
fn read_builder_pid(world: &World) -> Option<i32> {
    let text = fs::read_to_string(world.path("home/builds")).ok()?;
    text.trim().parse().ok()
}

fn stuck_in_a_build() -> StuckRun {
    let mut world = World::new();
    extensions::prepare(&world);
    world.set("BUILD_DELAY", "600");
    let torchup = start(&world);
    wait_until("the build starts", || read_builder_pid(&world).is_some());
    world.env.remove("BUILD_DELAY");
    StuckRun {
        builder_pid: read_builder_pid(&world).unwrap(),
        world,
        torchup,
    }
}

/// Says whether a process is gone or a zombie.
fn has_ended(world: &World, pid: i32) -> bool {
    let output = world.run("ps", &["-o", "stat=", "-p", &pid.to_string()]);
    let state = output.stdout.trim();
    state.is_empty() || state.starts_with('Z')
}

#[test]
fn a_signal_ends_the_children_too() {
    for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGTERM] {
        // Under nohup or `&` this process ignores the signal, and its child would inherit that.
        // SAFETY: restoring the default action installs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        let StuckRun {
            world,
            torchup: child,
            builder_pid,
        } = stuck_in_a_build();
        send(&child, signal);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(signal));
        assert_eq!(Output::from(output).json()["error"]["kind"], "interrupted");
        wait_until("the build ends", || has_ended(&world, builder_pid));
        world
            .torchup(&["run", "--venv", "venv", "--", "true"])
            .says("unfinished");
        world
            .torchup(&[&["up", "--venv", "venv"], &OFFLINE[..]].concat())
            .succeeds();
        assert!(world.python("import tiny").is_some());
    }
}

#[test]
fn a_second_run_waits_and_says_for_whom() {
    let StuckRun {
        world,
        torchup: mut first,
        ..
    } = stuck_in_a_build();
    let messages = world.path("second.log");
    let mut second = world
        .up_command(&OFFLINE)
        .stdout(Stdio::null())
        .stderr(fs::File::create(&messages).unwrap())
        .spawn()
        .unwrap();
    let expected = format!("Waiting for process {}", first.id());
    wait_until("the second run waits", || {
        fs::read_to_string(&messages).unwrap().contains(&expected)
    });
    assert!(second.try_wait().unwrap().is_none());
    send(&first, libc::SIGTERM);
    first.wait().unwrap();
    assert!(second.wait().unwrap().success());
}

#[test]
fn runs_that_start_together_install_once() {
    let world = World::new();
    world.add_app();
    let children: Vec<_> = (0..4).map(|_| start(&world)).collect();
    let outputs = children
        .into_iter()
        .map(|child| Output::from(child.wait_with_output().unwrap()).succeeds());
    assert_eq!(
        outputs
            .filter(|output| !output.ids("steps", "changed").is_empty())
            .count(),
        1
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_is_named_and_the_next_run_finishes() {
    let mut world = World::new();
    world.add_app();
    world.add(Wheel::lib("1.0").file("lib/large.bin", vec![1; 6 << 20]));
    world.write("torch.toml", crate::support::TORCH);
    fs::create_dir(world.path("disk")).unwrap();
    world.set("TORCHUP", TORCHUP);
    let script = "mount -t tmpfs -o size=4m none disk
        $TORCHUP up --json --profile torch.toml --venv disk/venv >preflight.json
        up() { $TORCHUP up --json --profile profile.toml --venv disk/venv --offline --wheelhouse wheels; }
        up >full.json
        mount -o remount,size=40m disk
        up >/dev/null && disk/venv/bin/app";
    world
        .run("unshare", &["-rm", "sh", "-c", script])
        .succeeds()
        .says("needs about 7.0 GiB")
        .says("app 1.0 lib 1.0 42");
    for report in ["preflight.json", "full.json"] {
        assert!(
            fs::read_to_string(world.path(report))
                .unwrap()
                .contains("\"kind\": \"disk-full\""),
            "{report}"
        );
    }
}
