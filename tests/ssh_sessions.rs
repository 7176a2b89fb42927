//! A command on one machine over `--ssh`: its arguments, streams and status, a dropped connection, and Ctrl-C.

use std::fs;
use std::process::{Child, Stdio};

use crate::support::{Output, Remote, World, fixture, wait_until};

const PROFILE: [&str; 2] = ["--profile", "profile.toml"];

fn with_venv_on_box() -> (World, Remote) {
    let mut laptop = World::new();
    laptop.add_app();
    let remote = Remote::new(&mut laptop, "box");
    laptop.ssh_up(&PROFILE).succeeds();
    (laptop, remote)
}

#[test]
fn each_command_works_on_that_machine_and_reports_its_own_status() {
    let (laptop, remote) = with_venv_on_box();
    let venv = remote.world.path("home/venvs/train");
    assert!(!laptop.path("home/venvs").exists());
    laptop
        .ssh(&["run", "app"])
        .succeeds()
        .says(venv.to_str().unwrap());
    let result = laptop
        .ssh(&["verify", "--json", "--record", "notes.md"])
        .host_result(0);
    assert_eq!(result["python"], venv.join("bin/python").to_str().unwrap());
    assert!(laptop.read("notes.md").contains("PASS on `box`"));

    remote
        .world
        .bash("rm home/venvs/train/lib/*/site-packages/lib/__init__.py")
        .succeeds();
    laptop.ssh(&["doctor"]).exits(1).says("lib/__init__.py");
    let result = laptop.ssh_up(&["--json"]).host_result(0);
    assert_eq!(result["damage"].as_array().unwrap().len(), 1);
    let result = laptop
        .ssh(&["up", "--track", "none", "--json"])
        .host_result(2);
    assert_eq!(result["error"]["kind"], "unknown-track");
}

#[test]
fn arguments_and_streams_arrive_unchanged_through_every_shell() {
    let (laptop, remote) = with_venv_on_box();
    let words = [
        "",
        "a b",
        "$(touch x)",
        "`id`",
        "'\"",
        "!!",
        "a\nb",
        "\\",
        "*",
        "~",
        "--json",
        "é",
    ];
    remote
        .world
        .write("home/.zshenv", "printf 'Welcome, with no line break'");
    for shell in ["sh", "tcsh", "fish", "zsh"] {
        remote.use_shell(shell);
        let output = laptop.ssh(&[&["run", "--", "printf", "[%s]"], &words[..]].concat());
        assert_eq!(
            output.succeeds().stdout,
            format!("[{}]", words.join("][")),
            "{shell}"
        );
    }

    laptop
        .bash(
            "head -c 5000000 /dev/urandom >in
            torchup --ssh box run -- sh -c 'cat; echo oops >&2; exit 7' <in >out 2>err || [ $? = 7 ]
            cmp in out; [ \"$(cat err)\" = oops ]
            [ \"$(torchup --ssh box run yes </dev/zero | head -n1)\" = y ]
            torchup --ssh box run echo lost 2>err >/dev/full || grep 'No space left' err",
        )
        .succeeds()
        .says("could not write the output");
    let output = laptop.ssh(&["--json", "run", "echo", "not JSON"]);
    assert!(output.stderr.contains("not JSON"));
    assert_eq!(output.json()["hosts"][0]["exit"], 0);
}

/// Gives the profile a check that notes each start on the other machine, and then waits for `go`.
fn add_waiting_check(laptop: &World, remote: &Remote) {
    let root = remote.world.root.display();
    laptop.profile(&format!(
        "packages = ['app']\n[[verify.command]]\nid = 'waits'\n\
         run = ['sh', '-c', 'cd {root}; echo $$ >>starts; until [ -e go ] || [ ! -e starts ]; do sleep 0.05; done']"
    ));
}

fn start_up(laptop: &World, log: &str) -> Child {
    let mut command = laptop.ssh_command(&["up", "--offline", "--wheelhouse", "wheels"]);
    if laptop.env.contains_key("MODE") {
        command.arg("--send-env=MODE");
    }
    let log = fs::File::create(laptop.path(log)).unwrap();
    command
        .args(PROFILE)
        .arg("--json")
        .stdout(Stdio::piped())
        .stderr(log);
    command.spawn().unwrap()
}

fn starts(remote: &Remote) -> Vec<String> {
    let text = fs::read_to_string(remote.world.path("starts")).unwrap_or_default();
    text.lines().map(String::from).collect()
}

fn is_running(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z"))
}

/// Starts `up`, and kills its ssh once the check is waiting.
fn drop_connection_during_up() -> (World, Remote) {
    let mut laptop = World::new();
    laptop.add_app();
    let remote = Remote::new(&mut laptop, "box");
    add_waiting_check(&laptop, &remote);
    let first = start_up(&laptop, "first.log");
    wait_until("the check starts", || starts(&remote).len() == 1);
    laptop
        .bash(&format!("pkill -KILL -P {} ssh", first.id()))
        .succeeds();
    let output = Output::from(first.wait_with_output().unwrap());
    assert_eq!(output.host_result(3)["error"]["kind"], "connection-lost");
    (laptop, remote)
}

#[test]
fn up_outlives_its_connection_and_the_same_command_attaches_to_it() {
    let (laptop, remote) = drop_connection_during_up();
    let second = start_up(&laptop, "second.log");
    wait_until("it shows the earlier steps", || {
        laptop.read("second.log").contains("receipt")
    });
    remote.world.write("go", "");
    Output::from(second.wait_with_output().unwrap()).host_result(0);
    assert!(laptop.read("second.log").contains("Attaching"));
    assert_eq!(starts(&remote).len(), 1);

    // The old verdict is not shown again.
    laptop.ssh_up(&PROFILE).succeeds();
    assert_eq!(starts(&remote).len(), 2);
}

#[test]
fn a_run_with_older_files_does_not_answer_for_the_new_ones() {
    let (laptop, remote) = drop_connection_during_up();
    laptop.profile("packages = ['missing']");
    let second = start_up(&laptop, "second.log");
    wait_until("it waits", || {
        laptop.read("second.log").contains("earlier files")
    });
    remote.world.write("go", "");
    Output::from(second.wait_with_output().unwrap()).host_result(3);
}

#[test]
fn a_run_with_other_variables_does_not_answer_for_the_new_ones() {
    let (mut laptop, remote) = drop_connection_during_up();
    laptop.set("MODE", "other");
    let second = start_up(&laptop, "second.log");
    wait_until("it waits", || {
        laptop.read("second.log").contains("files or variables")
    });
    remote.world.write("go", "");
    Output::from(second.wait_with_output().unwrap()).host_result(0);
    assert_eq!(starts(&remote).len(), 2);
}

#[test]
fn ctrl_c_ends_the_remote_up_even_after_attaching() {
    let (laptop, remote) = drop_connection_during_up();
    let check = starts(&remote).remove(0);
    let second = start_up(&laptop, "second.log");
    wait_until("it attaches", || {
        laptop.read("second.log").contains("Attaching")
    });
    assert!(is_running(&check));
    laptop
        .bash(&format!("kill -INT {}", second.id()))
        .succeeds();
    let output = Output::from(second.wait_with_output().unwrap());
    assert_eq!(output.status, None);
    assert_eq!(
        output.json()["hosts"][0]["result"]["error"]["kind"],
        "interrupted"
    );
    wait_until("the check ends", || !is_running(&check));
}

#[test]
fn the_users_own_command_ends_with_the_connection() {
    let (laptop, remote) = with_venv_on_box();
    let script = format!(
        "echo $$ >{}/starts; exec sleep 100",
        remote.world.root.display()
    );
    let mut command = laptop.ssh_command(&["run", "sh", "-c", &script]);
    let mut torchup = command.stdin(Stdio::null()).spawn().unwrap();
    wait_until("it starts", || starts(&remote).len() == 1);
    torchup.kill().unwrap();
    torchup.wait().unwrap();
    wait_until("it ends", || !is_running(&starts(&remote)[0]));
}

#[test]
fn on_a_terminal_ssh_may_prompt_and_ctrl_c_reaches_the_command() {
    let (laptop, remote) = with_venv_on_box();
    remote.world.write("known_hosts", "");
    laptop.write(
        "job.py",
        "import os, time\nprint('columns', os.get_terminal_size(1).columns, input('name? '))\n\
         for _ in range(2):\n    try:\n        print('training'); time.sleep(100)\n    \
         except KeyboardInterrupt:\n        time.sleep(2.1); print('saved')\nexit(5)",
    );
    let driver = fs::read_to_string(fixture("terminal.py")).unwrap();
    laptop.write(
        "user.py",
        driver
            + r#"
terminal = Terminal()
terminal.type("torchup --ssh box run --send job.py python job.py\n")
terminal.expect("continue connecting")
terminal.type("yes\n")
terminal.expect("name? ")
terminal.type("Ada\n")
terminal.expect("columns 80 Ada")
for _ in range(2):
    terminal.expect("training")
    terminal.type("\x03")
    terminal.expect("saved")
terminal.expect(PROMPT)
assert terminal.status() == 5
"#,
    );
    laptop.bash("python3 user.py").succeeds();
}

#[test]
fn a_pipe_gets_no_prompt_and_host_keys_are_still_checked() {
    let mut laptop = World::new();
    let remote = Remote::new(&mut laptop, "box");
    let known = remote.world.read("known_hosts");
    remote.world.write("known_hosts", "");
    laptop.ssh(&["detect"]).exits(3).says("run `ssh box` once");
    assert_eq!(remote.world.read("known_hosts"), "");

    let (address, _) = known.split_once(' ').unwrap();
    remote.world.write(
        "known_hosts",
        format!("{address} {}", remote.world.read("user-key.pub")),
    );
    laptop.ssh(&["detect"]).exits(3).says("remove its old key");

    remote.world.write("known_hosts", &known);
    remote.world.write("user-key.pub", "");
    laptop.ssh(&["detect"]).exits(3).says("ssh-add");
}

#[test]
fn bad_arguments_are_refused_before_ssh_starts() {
    let mut laptop = World::new();
    laptop.set("TORCHUP_SSH", laptop.script("recorder", "touch started"));
    for args in [
        &["--ssh=-V", "up"][..],
        &["--ssh", "-V", "up"],
        &["--ssh", "a,-V", "up"],
        &["--ssh", "a,,b", "up"],
        &["--ssh", "a,a", "up"],
        &["--ssh", "a", "up", "--profile", "missing.toml"],
        &["--ssh", "a", "up", "--send-env", "UNSET"],
        &["--ssh", "a", "bench", "-o", "recorder"],
        &["--ssh", "a", "history"],
        &["--send", "recorder", "up"],
    ] {
        laptop
            .torchup(&[&["--json"], args].concat())
            .fails(2, "bad-arguments");
    }
    assert!(!laptop.path("started").exists());
    laptop.set("TORCHUP_SSH", "no-such-ssh");
    laptop.ssh(&["detect", "--json"]).fails(3, "no-ssh");
}
