//! Signals, a full disk, and two runs at once.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use crate::extensions;
use crate::support::{Output, TORCHUP, Wheel, World, wait_until};

const OFFLINE: [&str; 4] = ["--no-verify", "--offline", "--wheelhouse", "wheels"];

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
