//! Tests of each guarantee, for long-running children and for queries alike.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Signal, kill_process};
use tokio::time::timeout;

use crate::error::Result;
use crate::process::blocking::{Activity, block_on, run};
use crate::process::child::Child;
use crate::process::finished::{Ending, Finished};
use crate::process::query::{capture, capture_stdout};
use crate::process::supervisor::GRACE;
use crate::settings::Settings;
use crate::signals;

const LONG: Duration = Duration::from_secs(60);
/// A shell has set its traps by this time, even on a busy machine.
const SHORT: Duration = Duration::from_secs(1);
const RUNNERS: [Runner; 2] = [run_unwatched, capture];

type Runner = fn(&mut Command, Duration) -> Result<Finished>;

fn run_unwatched(command: &mut Command, deadline: Duration) -> Result<Finished> {
    run(command, Some(deadline), &mut |_| {})
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// Runs a script once as a long-running child and once as a query.
fn run_both(script: &str, deadline: Duration) -> [Finished; 2] {
    RUNNERS.map(|runner| runner(&mut shell(script), deadline).unwrap())
}

fn is_running(pid: &str) -> bool {
    if cfg!(target_os = "linux") {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
        return stat.is_ok_and(|stat| !stat.contains(") Z "));
    }
    let pid = signals::to_pid(pid.parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok()
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < LONG, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn keeps_stdout_apart_and_survives_bad_bytes() {
    for finished in run_both(r"echo out; printf 'e\377rr\n' >&2; exit 7", LONG) {
        assert_eq!(finished.ending, Ending::Exit(7));
        assert_eq!(finished.stdout, "out\n");
        assert!(finished.mentions("e\u{fffd}rr"));
    }
}

#[test]
fn names_the_signal() {
    for finished in run_both("kill -SEGV $$", LONG) {
        assert_eq!(finished.ending.to_string(), "was killed by SIGSEGV");
    }
}

#[test]
fn a_missing_program_is_an_error() {
    for runner in RUNNERS {
        let error = runner(&mut Command::new("/no/such/program"), LONG).unwrap_err();
        assert!(error.message.starts_with("could not run /no/such/program"));
    }
    assert_eq!(capture_stdout(&mut shell("echo a; exit 1"), LONG), None);
}

#[test]
fn a_command_keeps_its_settings_and_can_be_run_again() {
    let mut command = shell("echo $ADDED ${HOME-unset} $(pwd); cat");
    command
        .env("ADDED", "a")
        .env_remove("HOME")
        .current_dir("/");
    for runner in RUNNERS.repeat(2) {
        let finished = runner(&mut command, Duration::MAX).unwrap();
        assert_eq!(finished.stdout, "a unset /\n");
    }
}

#[test]
fn a_long_line_is_cut_and_a_last_line_needs_no_end() {
    for finished in run_both("printf %070000d 0", LONG) {
        let lengths: Vec<usize> = finished.lines.iter().map(String::len).collect();
        assert_eq!(lengths, [65_536, 4_464]);
        assert_eq!(finished.stdout.len(), 70_000);
    }
}

#[test]
fn the_usual_path_waits_for_nothing() {
    // The second script leaves a process behind that obeys SIGTERM.
    for script in ["true", "sleep 600 &"] {
        for runner in RUNNERS {
            let mut fastest = Duration::MAX;
            for _ in 0..10 {
                let started = Instant::now();
                assert!(runner(&mut shell(script), LONG).unwrap().succeeded());
                fastest = fastest.min(started.elapsed());
            }
            assert!(fastest < GRACE / 5, "`{script}` took {fastest:?}");
        }
    }
}

#[test]
fn a_deadline_ends_a_child_that_never_stops_printing() {
    let limit = Duration::from_millis(100);
    for finished in run_both("while :; do echo y; done", limit) {
        assert_eq!(finished.ending, Ending::TimedOut(limit));
    }
}

#[test]
fn a_deadline_ends_a_child_that_has_closed_its_streams() {
    let limit = Duration::from_millis(100);
    for finished in run_both("exec sleep 600 >&- 2>&-", limit) {
        assert_eq!(finished.ending, Ending::TimedOut(limit));
    }
}

#[test]
fn at_a_deadline_sigterm_comes_first_and_its_output_arrives() {
    for finished in run_both("trap 'echo saved; exit 0' TERM; sleep 600 & wait", SHORT) {
        assert_eq!(finished.ending, Ending::TimedOut(SHORT));
        assert_eq!(finished.stdout, "saved\n");
    }
}

#[test]
fn a_group_that_ignores_sigterm_is_killed() {
    for finished in run_both("trap '' TERM; sleep 600 & echo $$ $!; wait", SHORT) {
        assert_eq!(finished.ending, Ending::TimedOut(SHORT));
        for pid in finished.lines[0].split(' ') {
            wait_until("the group has ended", || !is_running(pid));
        }
    }
}

#[test]
fn what_a_child_leaves_behind_gets_sigterm_and_then_sigkill() {
    let script = "trap 'exit 0' USR1
        (trap 'echo cleaned' TERM; kill -USR1 $$; while :; do sleep 0.05; done) &
        echo $!; wait";
    for finished in run_both(script, LONG) {
        assert!(finished.succeeded());
        assert!(finished.mentions("cleaned"), "{:?}", finished.lines);
        let pid = finished.stdout.lines().next().unwrap();
        wait_until("the leftover has ended", || !is_running(pid));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_that_holds_the_pipes_is_not_waited_for() {
    let script = "trap 'printf last; exit 0' USR1
        setsid sh -c 'echo $$; kill -USR1 $0; exec sleep 60' $$ & wait";
    for finished in run_both(script, LONG) {
        let daemon = &finished.lines[0];
        assert!(is_running(daemon));
        signals::signal_group(daemon.parse().unwrap(), Signal::KILL);
        assert!(finished.succeeded());
        assert_eq!(finished.lines[1], "last");
    }
}

#[test]
fn a_slow_watcher_loses_no_line_and_causes_no_timeout() {
    let mut heard = 0;
    let finished = run(&mut shell("seq 5000"), Some(SHORT), &mut |activity| {
        if let Activity::Line(line) = activity {
            heard += 1;
            assert_eq!(line, heard.to_string());
            if heard % 2000 == 1 {
                thread::sleep(Duration::from_millis(1100));
            }
        }
    });
    assert!(finished.unwrap().succeeded());
    assert_eq!(heard, 5000);
}

#[test]
fn a_watcher_hears_the_start_and_silence_and_may_run_a_command() {
    let mut heard = Vec::new();
    let finished = run(&mut shell("sleep 1; echo a"), None, &mut |activity| {
        heard.push(match activity {
            Activity::Started { .. } => "started".to_owned(),
            Activity::Quiet { .. } => "quiet".to_owned(),
            Activity::Line(_) => run_unwatched(&mut shell("printf b"), LONG).unwrap().stdout,
        });
    });
    assert!(finished.unwrap().succeeded());
    heard.dedup();
    assert_eq!(heard[..3], ["started", "quiet", "b"]);
}

#[test]
fn many_threads_run_children_at_once() {
    thread::scope(|scope| {
        for number in 0..16 {
            scope.spawn(move || {
                for finished in run_both(&format!("echo {number}"), LONG) {
                    assert_eq!(finished.lines, [number.to_string()]);
                }
            });
        }
    });
}

#[test]
fn a_cancelled_next_line_loses_nothing() {
    block_on(async {
        let mut child = Child::spawn(&mut shell("printf a; sleep 0.3; echo b")).unwrap();
        let line = loop {
            if let Ok(line) = timeout(Duration::from_millis(5), child.next_line()).await {
                break line;
            }
        };
        assert_eq!(line.as_deref(), Some("ab"));
        assert_eq!(child.next_line().await, None);
        assert_eq!(child.finish().await.lines, ["ab"]);
    })
    .unwrap();
}

#[test]
fn terminate_lets_even_a_stopped_child_run_its_handler() {
    block_on(async {
        let script = "trap 'echo saved; exit 3' TERM; echo ready; while :; do :; done";
        let mut child = Child::spawn(&mut shell(script)).unwrap();
        assert_eq!(child.next_line().await.as_deref(), Some("ready"));
        signals::signal_group(child.pid(), Signal::STOP);
        child.terminate().await;
        assert!(!is_running(&child.pid().to_string()));
        assert_eq!(child.next_line().await.as_deref(), Some("saved"));
        assert_eq!(child.finish().await.ending, Ending::Exit(3));
    })
    .unwrap();
}

#[test]
fn dropping_a_child_kills_its_group() {
    let grandchild = block_on(async {
        let mut child = Child::spawn(&mut shell("sleep 600 & echo $!; wait")).unwrap();
        child.next_line().await.unwrap()
    })
    .unwrap();
    wait_until("the group has ended", || !is_running(&grandchild));
}

#[test]
fn spawning_outside_a_runtime_is_an_error() {
    assert!(Child::spawn(&mut shell("true")).is_err());
}

/// This variable tells a copy of the test program to play torchup, and in which folder.
const VICTIM_FOLDER: &str = "TORCHUP_TEST_VICTIM_FOLDER";

/// The test that plays torchup when it finds `VICTIM_FOLDER`.
const VICTIM_TEST: &str = "process::tests::an_interrupt_ends_the_children_and_none_is_reported";

/// Runs two children until a signal comes. That takes a process of its own.
fn play_victim(folder: &Path) {
    let report = folder.join("report");
    signals::on_interrupt(move |name| fs::write(report, name).unwrap());
    thread::scope(|scope| {
        for (index, runner) in RUNNERS.into_iter().enumerate() {
            scope.spawn(move || {
                let script = format!(
                    "trap ': >term{index}; exit' TERM
                    echo $$ >new{index}; mv new{index} pid{index}
                    while :; do sleep 1 & wait; done"
                );
                runner(shell(&script).current_dir(folder), LONG).unwrap();
                fs::write(folder.join("returned"), "").unwrap();
            });
        }
    });
}

/// Starts a victim with SIGHUP ignored, sends it these signals, and waits until its children end.
fn signal_victim(folder: &Path, to_send: &[Signal]) -> ExitStatus {
    let mut victim = shell("trap '' HUP; exec \"$0\" --exact \"$1\" >/dev/null")
        .arg(std::env::current_exe().unwrap())
        .arg(VICTIM_TEST)
        .env(VICTIM_FOLDER, folder)
        .spawn()
        .unwrap();
    let pid_files = [folder.join("pid0"), folder.join("pid1")];
    wait_until("the children run", || {
        pid_files.iter().all(|file| file.exists())
    });
    for &signal in to_send {
        kill_process(signals::to_pid(victim.id()).unwrap(), signal).unwrap();
    }
    let status = victim.wait().unwrap();
    for file in pid_files {
        let pid = fs::read_to_string(file).unwrap();
        wait_until("the children have ended", || !is_running(pid.trim()));
    }
    status
}

#[test]
fn an_interrupt_ends_the_children_and_none_is_reported() {
    if let Some(folder) = Settings::from_process().path(VICTIM_FOLDER) {
        return play_victim(&folder);
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let status = signal_victim(folder, &[Signal::HUP, Signal::TERM]);
    assert_eq!(status.signal(), Some(libc::SIGTERM));
    assert_eq!(
        fs::read_to_string(folder.join("report")).unwrap(),
        "SIGTERM"
    );
    assert!(folder.join("term0").exists() && folder.join("term1").exists());
    assert!(!folder.join("returned").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn children_die_with_a_killed_parent() {
    let folder = tempfile::tempdir().unwrap();
    let status = signal_victim(folder.path(), &[Signal::KILL]);
    assert_eq!(status.signal(), Some(libc::SIGKILL));
}
