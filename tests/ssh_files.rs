//! The files that `--ssh` takes along, and those that it must not send or overwrite.

use std::fs;
use std::process::Stdio;

use crate::support::{Output, Remote, Wheel, World, wait_until};

fn laptop_and_box() -> (World, Remote) {
    let mut laptop = World::new();
    laptop.add_app();
    let remote = Remote::new(&mut laptop, "box");
    (laptop, remote)
}

fn add_project(laptop: &World) {
    laptop.write("project/requirements.txt", "app==1.0\n");
    laptop.write("project/train.py", "print('first')\n");
    laptop.write("project/.gitignore", "data/\n*.log\n");
    laptop.write("project/data/big.bin", "data");
}

fn run_in_project(laptop: &World, args: &[&str]) -> Output {
    let args = [&["--ssh", "box", "run"], args].concat();
    Output::capture(&mut laptop.command_in("project", &args))
}

fn files_in_copy(remote: &Remote) -> String {
    let folder = remote.copy_of("project");
    let script = format!(
        "cd {folder:?}; find . -name .venv -prune -o ! -type d -print | LC_ALL=C sort | xargs"
    );
    remote.world.bash(&script).succeeds().stdout.trim().into()
}

#[test]
fn a_project_goes_without_what_git_ignores_and_later_edits_follow() {
    let (laptop, remote) = laptop_and_box();
    add_project(&laptop);
    laptop.script("project/tool.sh", "echo tool");
    laptop
        .bash(
            "cd project; git init -q; touch kept.log other.log; git add -f kept.log
            ln -s train.py link.py; mkdir env; touch env/pyvenv.cfg",
        )
        .succeeds();
    laptop.ssh_up(&["project"]).succeeds();
    assert_eq!(
        files_in_copy(&remote),
        "./.gitignore ./kept.log ./link.py ./requirements.txt ./tool.sh ./train.py"
    );
    assert_eq!(
        run_in_project(&laptop, &["./tool.sh"]).succeeds().stdout,
        "tool\n"
    );

    laptop.write("project/train.py", "import app; print('second')\n");
    fs::remove_file(laptop.path("project/tool.sh")).unwrap();
    run_in_project(&laptop, &["python", "link.py"])
        .succeeds()
        .says("second")
        .says("Sent 1 file");
    assert!(!remote.copy_of("project/tool.sh").exists());
    remote
        .world
        .bash("grep -rq 'echo tool' home/torchup-work/.torchup/deleted")
        .succeeds();

    run_in_project(&laptop, &["--send", "data", "true"]).succeeds();
    let output = run_in_project(&laptop, &["cat", "data/big.bin"]).succeeds();
    assert_eq!(
        (output.stdout.as_str(), output.stderr.as_str()),
        ("data", "")
    );
    laptop.write("project/data/big.bin", "more data");
    run_in_project(&laptop, &["true"])
        .succeeds()
        .says("keeps the version that was sent before")
        .says("big.bin");
}

#[test]
fn outside_a_project_run_says_that_a_sent_file_is_out_of_date() {
    let (laptop, _remote) = laptop_and_box();
    laptop.ssh_up(&["--profile", "profile.toml"]).succeeds();
    laptop.write("project/train.py", "print('first')");
    run_in_project(&laptop, &["--send", "train.py", "true"]).succeeds();
    assert!(
        !run_in_project(&laptop, &["true"])
            .succeeds()
            .stderr
            .contains("warning")
    );
    laptop.write("project/train.py", "print('second')");
    run_in_project(&laptop, &["true"]).says("keeps the version that was sent before");
}

#[test]
fn a_path_can_change_between_a_file_a_folder_and_a_link() {
    let (laptop, remote) = laptop_and_box();
    add_project(&laptop);
    laptop
        .bash(
            "cd project; mkdir v1 pkg cfg gone; touch conf v1/a pkg/__init__.py cfg/b gone/__init__.py
            ln -s v1 current; ln -s $PWD/train.py absolute.py; ln -s ../home outside",
        )
        .succeeds();
    laptop
        .ssh_up(&["project"])
        .succeeds()
        .says("links lead to files that are not sent")
        .says("run --venv");
    assert_eq!(
        fs::read_link(remote.copy_of("project/absolute.py")).unwrap(),
        remote.copy_of("project/train.py")
    );
    let import = "import sys; sys.dont_write_bytecode = False; import gone, pkg";
    run_in_project(&laptop, &["python", "-c", import]).succeeds();

    laptop
        .bash(
            "cd project; rm -r conf current pkg gone absolute.py outside
            mkdir conf current; touch conf/c current/d pkg; mv cfg cfg2; ln -s cfg2 cfg",
        )
        .succeeds();
    run_in_project(&laptop, &["python", "-c", "import gone"])
        .exits(1)
        .says("No module named 'gone'");
    assert_eq!(
        files_in_copy(&remote),
        "./.gitignore ./cfg ./cfg2/b ./conf/c ./current/d ./pkg ./requirements.txt ./train.py ./v1/a"
    );

    // A file that was edited there does not make way for a folder.
    remote.world.write(remote.copy_of("project/pkg"), "mine");
    laptop
        .bash("cd project; rm pkg; mkdir pkg; touch pkg/e pkg/f")
        .succeeds();
    run_in_project(&laptop, &["true"])
        .exits(3)
        .says("1 file changed both");
    assert_eq!(remote.world.read(remote.copy_of("project/pkg")), "mine");
}

#[test]
fn the_old_copy_of_a_file_that_now_holds_a_credential_is_not_run() {
    let (laptop, _remote) = laptop_and_box();
    add_project(&laptop);
    laptop.ssh_up(&["project"]).succeeds();
    let token = format!("hf_{}", "aB3".repeat(11));
    laptop.write("project/train.py", format!("print('second') # {token}"));
    let output = run_in_project(&laptop, &["python", "train.py"]).exits(3);
    assert_eq!(output.says("has an earlier version").stdout, "");
    run_in_project(&laptop, &["--send", "train.py", "true"]).succeeds();
    run_in_project(&laptop, &["python", "train.py"])
        .succeeds()
        .says("second");
}

#[test]
fn another_commands_upload_holds_up_only_those_that_send_files_and_they_say_so() {
    let (laptop, remote) = laptop_and_box();
    add_project(&laptop);
    let lock = remote.world.write("home/torchup-work/.torchup/lock", "");
    let lock = fs::File::open(lock).unwrap();
    lock.lock().unwrap();
    laptop.ssh(&["detect"]).succeeds();

    let start_waiting = || {
        let log = fs::File::create(laptop.path("log")).unwrap();
        let mut command = laptop.ssh_command(&["detect", "--send", "project"]);
        let child = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        wait_until("it waits", || laptop.read("log").contains("Waiting for it"));
        child
    };
    let mut first = start_waiting();
    laptop.bash(&format!("kill -INT {}", first.id())).succeeds();
    assert_eq!(first.wait().unwrap().code(), None);
    let mut second = start_waiting();
    lock.unlock().unwrap();
    assert!(second.wait().unwrap().success());
    assert!(remote.copy_of("project/train.py").exists());
}

#[test]
fn a_file_that_was_changed_over_there_is_never_overwritten() {
    let (laptop, remote) = laptop_and_box();
    add_project(&laptop);
    laptop.ssh_up(&["project"]).succeeds();
    let copy = remote.copy_of("project/train.py");
    remote.world.write(&copy, "print('there')\n");
    for _ in ["as it is", "merely touched"] {
        let output = run_in_project(&laptop, &["python", "train.py"]).succeeds();
        assert_eq!(output.says("kept as changed").stdout, "there\n");
        laptop.bash("touch project/train.py").succeeds();
    }

    laptop.write("project/train.py", "print('here')\n");
    laptop.write("project/notes.txt", "mine");
    remote
        .world
        .write(remote.copy_of("project/notes.txt"), "written there");
    let output = run_in_project(&laptop, &["--json", "true"]).says("2 files changed both");
    assert_eq!(output.host_result(3)["error"]["kind"], "file-conflict");
    assert_eq!(remote.world.read(&copy), "print('there')\n");

    // Deleting either version settles it.
    fs::remove_file(&copy).unwrap();
    fs::remove_file(laptop.path("project/notes.txt")).unwrap();
    run_in_project(&laptop, &["python", "train.py"])
        .succeeds()
        .says("here");
    assert_eq!(
        remote.world.read(remote.copy_of("project/notes.txt")),
        "written there"
    );

    remote.world.write(&copy, "print('there')\n");
    fs::remove_file(laptop.path("project/train.py")).unwrap();
    run_in_project(&laptop, &["python", "train.py"])
        .succeeds()
        .says("there");
}

#[test]
fn no_credential_travels_unless_it_is_named() {
    let (mut laptop, remote) = laptop_and_box();
    add_project(&laptop);
    let token = format!("hf_{}", "aB3".repeat(11));
    laptop.set("HF_TOKEN", &token);
    laptop.write("project/.env", "A=hunter22");
    laptop.write("project/.env.example", "A=");
    laptop.write("project/.aws/sso/cache/login.json", "{}");
    laptop.write("project/.ssh/password.sample", "hunter22");
    laptop.write("project/login.py", format!("login('{token}')"));
    laptop
        .bash("ssh-keygen -q -t ed25519 -N '' -f project/deploy; rm project/deploy.pub")
        .succeeds();
    laptop
        .ssh_up(&["project"])
        .succeeds()
        .says("login.py")
        .says("--send");
    assert_eq!(
        files_in_copy(&remote),
        "./.env.example ./.gitignore ./requirements.txt ./train.py"
    );
    run_in_project(&laptop, &["printenv", "HF_TOKEN"]).exits(1);
    // Naming a folder does not name the credentials in it, unless it is a folder for them.
    laptop.write(
        "project/.git/config",
        format!("url = https://ada:{token}@localhost/repo"),
    );
    run_in_project(&laptop, &["--send", ".", "--send", ".aws", "true"]).succeeds();
    assert_eq!(
        files_in_copy(&remote),
        "./.aws/sso/cache/login.json ./.env.example ./.gitignore ./data/big.bin ./requirements.txt ./train.py"
    );

    for (text, file, args) in [
        (
            "[env]\nMY_PASSWORD = 'tr0ub4dor'",
            "profile.toml",
            &["--profile", "profile.toml"][..],
        ),
        (
            "secrets = ['PIN']\n[env]\nPIN = 'abc'",
            "profile.toml",
            &["--profile", "profile.toml"],
        ),
        (
            "-i https://ada:secret@localhost/simple",
            "other/requirements.txt",
            &["other"],
        ),
    ] {
        laptop.write(file, text);
        laptop
            .ssh_up(args)
            .exits(2)
            .says(&format!("{file} holds a credential"));
        assert!(!remote.copy_of(file).exists());
    }

    let output = run_in_project(&laptop, &["--send-env", "HF_TOKEN", "printenv", "HF_TOKEN"]);
    assert_eq!(output.succeeds().stdout.trim(), token);
    laptop
        .ssh_up(&["project", "--send-env", "HF_TOKEN"])
        .succeeds();
    remote.world.run("grep", &["-r", &token, "home"]).exits(1);
    run_in_project(&laptop, &["--send", ".env", "cat", ".env"])
        .succeeds()
        .says("hunter22");
    laptop
        .ssh_up(&["--profile", "profile.toml", "--send", "profile.toml"])
        .succeeds();
}

#[test]
fn the_home_folder_is_never_taken_for_a_project() {
    let (laptop, remote) = laptop_and_box();
    laptop.write("home/requirements.txt", "app\n");
    laptop.write("home/diary.txt", "private");
    laptop.ssh_up(&["home/requirements.txt"]).succeeds();
    assert!(remote.copy_of("home/.venv/bin/app").exists());
    assert!(!remote.copy_of("home/diary.txt").exists());
}

#[test]
fn a_profile_takes_along_the_files_that_it_names_by_any_path() {
    let (laptop, remote) = laptop_and_box();
    let wheel = Wheel::lib("2.0").write(&laptop.path("home"));
    laptop.write(
        "common/base.toml",
        format!("packages = ['lib @ file://{}']", wheel.display()),
    );
    laptop.write("team/check.py", "import lib");
    laptop.write("team/unrelated.txt", "");
    let profile = laptop.write(
        "team/train.toml",
        "extends = '../common/base.toml'\n[[verify.command]]\nid = 'mine'\nrun = ['python', 'check.py']",
    );
    let result = laptop
        .ssh_up(&["--json", "--profile", profile.to_str().unwrap()])
        .host_result(0);
    assert!(
        result["checks"]
            .as_array()
            .unwrap()
            .iter()
            .any(|check| check["id"] == "mine")
    );
    assert!(!remote.copy_of("team/unrelated.txt").exists());
    // Both machines share a disk here, so only this shows that the copy was used.
    let freeze = remote.world.read("home/venvs/train.freeze.txt");
    assert!(
        freeze.contains(remote.copy_of("home/lib-2.0").to_str().unwrap()),
        "{freeze}"
    );
}

#[test]
fn a_lock_and_a_bundle_go_with_their_wheels() {
    let (laptop, remote) = laptop_and_box();
    let from_wheelhouse = "--profile profile.toml --offline --wheelhouse wheels";
    laptop
        .bash(&format!(
            "torchup lock {from_wheelhouse}; torchup bundle {from_wheelhouse} -o all.tar"
        ))
        .succeeds();
    laptop
        .ssh(&[
            "up",
            "--offline",
            "--lock",
            "pylock.toml",
            "--venv",
            "locked",
        ])
        .succeeds();
    assert!(remote.copy_of("locked/bin/app").exists());
    assert!(
        remote
            .world
            .read(remote.copy_of("pylock.toml"))
            .contains("torchup-work")
    );
    assert_eq!(fs::read_dir(remote.copy_of("wheels")).unwrap().count(), 2);

    laptop
        .ssh(&["up", "--bundle", "all.tar", "--venv", "bundled"])
        .succeeds();
    assert!(remote.copy_of("bundled/bin/app").exists());
}
