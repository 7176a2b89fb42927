//! Kills, signals, a full disk, and two runs at once.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use crate::support::{Output, TORCHUP, Wheel, World, tools, wait_until};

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

/// Enough files that uv spends a good part of the run on them.
fn bulky(version: &str) -> Wheel {
    (0..MODULES).fold(Wheel::new("bulky", version), |wheel, index| {
        wheel.file(&format!("bulky/m{index}.py"), format!("V = '{version}'"))
    })
}

/// Sets up one of the jobs that get killed: a new venv, a repair, a change of versions, or a change of Python.
fn set_up(job: usize) -> World {
    let world = World::new();
    world.add_app();
    crate::extensions::prepare(&world);
    world.add(bulky("1.0"));
    world.add(bulky("2.0"));
    let profile = |python: u64| {
        format!(
            "python = \"3.{python}\"\npackages = [\"app==1.0\", \"bulky==1.0\"]\n{}",
            crate::extensions::profile("path = \"tiny\"")
        )
    };
    world.profile(&profile(tools::python().minor));
    if job > 0 {
        world.up().succeeds();
        world.add(Wheel::new("mine", "1.0"));
        world.pip(&["install", "mine"]);
    }
    match job {
        1 => {
            fs::remove_dir_all(world.site("bulky")).unwrap();
            world.write(world.site("lib/core.py"), "my work");
            fs::remove_file(world.venv.join("pyvenv.cfg")).unwrap();
        }
        2 => drop(world.pip(&["install", "bulky==2.0"])),
        3 => {
            std::os::unix::fs::symlink(&tools::other_python().path, world.path("bin/python"))
                .unwrap();
            world.profile(&profile(tools::other_python().minor));
        }
        _ => {}
    }
    world
}

/// TORCHUP_TEST_KILLS sets the number of kill points.
#[test]
fn after_a_kill_at_any_moment_the_next_run_finishes_the_job() {
    let kills = std::env::var("TORCHUP_TEST_KILLS").map_or(16, |number| number.parse().unwrap());
    let durations = [0, 1, 2, 3].map(|job| {
        let world = set_up(job);
        let started = Instant::now();
        world.up().succeeds();
        started.elapsed()
    });
    let mut killed = 0;
    for point in 0..kills {
        // Multiples of the golden ratio fill the run evenly, whatever their number.
        let (job, fraction) = (
            point % 4,
            ((point / 4 + 1) as f64 * 0.618_033_988_75).fract(),
        );
        let world = set_up(job);
        let mut child = start(&world);
        std::thread::sleep(durations[job].mul_f64(fraction));
        send(&child, libc::SIGKILL);
        killed += usize::from(child.wait().unwrap().signal().is_some());

        let output = world.up().succeeds();
        let code = format!(
            "import tiny, importlib; print({{importlib.import_module(f'bulky.m{{i}}').V for i in range({MODULES})}})"
        );
        assert!(
            world.app_works() && world.python(&code).as_deref() == Some("{'1.0'}"),
            "point {point}:\n{}",
            output.stderr
        );
        assert_eq!(
            world.python("import mine").is_some(),
            job > 0,
            "point {point}"
        );
        assert_eq!(
            world
                .run("grep", &["-rqx", "my work", "venv/.torchup"])
                .status
                == Some(0),
            job == 1,
            "point {point}"
        );
        assert_eq!(world.freeze(), world.pip(&["freeze"]).stdout);
        world.up_and(&["--no-verify", "--deep"]).changes_nothing();
    }
    println!("{killed} of {kills} runs were killed before their end");
    assert!(killed > 0);
}

/// A run that is held up inside its extension's build, and the process that builds.
fn stuck_in_a_build() -> (World, Child, i32) {
    let mut world = World::new();
    crate::extensions::prepare(&world);
    world.set("BUILD_DELAY", "600");
    let child = start(&world);
    let builder = || {
        fs::read_to_string(world.path("home/builds"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    wait_until("the build starts", || builder().is_some());
    let builder = builder().unwrap();
    world.env.remove("BUILD_DELAY");
    (world, child, builder)
}

fn wait_for_end_of(world: &World, pid: i32) {
    let is_gone = || {
        matches!(
            world
                .run("ps", &["-o", "stat=", "-p", &pid.to_string()])
                .stdout
                .trim()
                .chars()
                .next(),
            None | Some('Z')
        )
    };
    wait_until("the build ends", is_gone);
}

#[test]
fn a_signal_ends_the_children_too() {
    for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGTERM] {
        // SAFETY: an inherited "ignore", as under nohup or `&`, would pass to the child.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        let (world, child, builder) = stuck_in_a_build();
        send(&child, signal);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(signal));
        assert_eq!(Output::from(output).json()["error"]["kind"], "interrupted");
        wait_for_end_of(&world, builder);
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
    let (world, mut first, _) = stuck_in_a_build();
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
fn a_full_disk_is_named_and_the_next_run_finishes() {
    let mut world = World::new();
    world.add_app();
    world.add(Wheel::lib("1.0").file("lib/large.bin", vec![1; 6 << 20]));
    world.write("torch.toml", crate::support::TORCH);
    fs::create_dir(world.path("disk")).unwrap();
    if world
        .run("unshare", &["-rm", "mount", "-t", "tmpfs", "none", "disk"])
        .status
        != Some(0)
    {
        return eprintln!(
            "skipped: this system has no user namespaces in which to mount a small disk"
        );
    }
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
