//! The main job, and the commands around it.

use std::fs;

use crate::support::{Output, TORCH, TORCHUP, Wheel, World, snapshot};

/// Takes out of the output what differs between runs and machines: paths, times, and the details of three steps.
fn masked(world: &World, text: &str) -> String {
    let text = text.replace(world.root.to_str().unwrap(), "[ROOT]");
    text.lines().map(masked_line).collect()
}

fn masked_line(line: &str) -> String {
    let mut words: Vec<&str> = line.split_whitespace().collect();
    if let [status, id @ ("preflight" | "uv" | "python"), ..] = words[..] {
        return format!("  {status} {id} [..]\n");
    }
    words.retain(|word| !is_time(word));
    let indent = if line.starts_with(' ') { "  " } else { "" };
    format!("{indent}{}\n", words.join(" "))
}

fn is_time(word: &str) -> bool {
    word.strip_suffix('s')
        .is_some_and(|number| number.parse::<f64>().is_ok())
}

#[test]
fn a_plan_and_a_run_read_as_they_should() {
    let world = World::new();
    world.add_app();
    let args = [
        "up",
        "--profile",
        "profile.toml",
        "--offline",
        "--wheelhouse",
        "wheels",
    ];
    let before = snapshot(&world.root);
    let plan = world
        .torchup(&[&args[..], &["--dry-run"]].concat())
        .succeeds();
    assert_eq!(snapshot(&world.root), before);
    insta::assert_snapshot!(masked(&world, &plan.stdout), @"
    Profile profile.toml: a plain venv, without torch
      ok preflight [..]
      ok uv [..]
      ok python [..]
      to do venv there is no venv at [ROOT]/home/venvs/train
      skip files nothing is installed yet
      to do packages not installed yet: app==1.0
      to do freeze [ROOT]/home/venvs/train.freeze.txt is not written yet
      to do receipt it is not written yet

    Dry run: 4 steps to do. Nothing was changed.
    ");
    insta::assert_snapshot!(masked(&world, &world.torchup(&args).succeeds().stdout), @"
    Profile profile.toml: a plain venv, without torch
      ok preflight [..]
      ok uv [..]
      ok python [..]
      done venv created [ROOT]/home/venvs/train
      skip files nothing is installed yet
      done packages installed app==1.0, lib==1.0
      done freeze 2 packages in [ROOT]/home/venvs/train.freeze.txt
      done receipt recorded [ROOT]/profile.toml
      PASS libraries app 1.0

    1 check passed. Training was not checked.
    Activate it with: source [ROOT]/home/venvs/train/bin/activate
    ");
}

#[test]
fn a_second_run_changes_nothing_and_starts_neither_uv_nor_python() {
    let world = World::with_app();
    assert!(world.app_works());
    world.script("bin/uv", "touch \"$HOME/uv-ran\"");
    let before = (snapshot(&world.venv), world.freeze());
    world.up_online().changes_nothing();
    assert_eq!((snapshot(&world.venv), world.freeze()), before);
    assert!(!world.path("home/uv-ran").exists());
}

#[test]
fn a_time_that_the_file_system_moved_is_no_reinstall() {
    let world = World::with_app();
    let installer = fs::File::options()
        .write(true)
        .open(world.site("lib-1.0.dist-info/INSTALLER"))
        .unwrap();
    let flushed =
        installer.metadata().unwrap().modified().unwrap() + std::time::Duration::from_millis(1);
    installer.set_modified(flushed).unwrap();
    world.up().changes_nothing();
    world.pip(&["install", "--reinstall", "lib==1.0"]);
    assert_eq!(world.up().succeeds().ids("steps", "changed"), ["receipt"]);
}

#[test]
fn the_freeze_file_is_what_uv_would_write() {
    let world = World::with_app();
    let direct = Wheel::new("Direct_One", "2.0").write(&world.path("else where"));
    world.pip(&["install", direct.to_str().unwrap()]);
    world.up().succeeds();
    assert_eq!(world.freeze(), world.pip(&["freeze"]).stdout);
    assert!(world.freeze().starts_with("app==1.0\ndirect-one @ file://"));
}

fn up_without_profile(world: &World) -> Output {
    let mut command = world.command(TORCHUP, &["up", "--json", "--no-verify", "--venv", "venv"]);
    Output::capture(command.args(["--offline", "--wheelhouse", "wheels"]))
}

#[test]
fn the_venv_remembers_its_profile_even_when_the_file_is_gone() {
    let world = World::with_app();
    world.add(Wheel::new("extra", "1.0"));
    world.profile("packages = [\"app==1.0\", \"extra\"]");
    up_without_profile(&world)
        .succeeds()
        .says("installed extra==1.0");
    fs::remove_file(world.path("profile.toml")).unwrap();
    world.pip(&["uninstall", "extra"]);
    up_without_profile(&world)
        .succeeds()
        .says("is gone")
        .says("installed extra==1.0");
    up_without_profile(&world).changes_nothing();
}

#[test]
fn paths_with_spaces_and_other_scripts_work() {
    let mut world = World::new();
    world.venv = world.path("мои среды/it's $a venv, 训练");
    world.set("XDG_CACHE_HOME", world.path("кэш, with spaces"));
    world.add_app();
    fs::rename(world.path("wheels"), world.path("wheel house, é")).unwrap();
    let mut up = world.up_command(&["--offline", "--wheelhouse", "wheel house, é"]);
    Output::capture(&mut up).succeeds();
    fs::remove_file(world.site("lib/core.py")).unwrap();
    world.pip(&["uninstall", "app"]);
    let advice = Output::capture(&mut up).succeeds();
    assert!(world.app_works());
    Output::capture(&mut up).changes_nothing();
    assert_eq!(advice.ids("checks", "pass"), ["libraries"]);
}

#[test]
fn extras_and_markers_are_followed() {
    let world = World::new();
    world.add(
        Wheel::new("base", "1.0")
            .requires("plus; extra == 'more'")
            .requires("absent; sys_platform == 'win32'"),
    );
    world.add(Wheel::new("plus", "1.0"));
    world.profile("packages = [\"base\", \"nowhere; python_version < '3'\"]");
    world.up_and(&[]).succeeds();
    assert_eq!(world.freeze(), "base==1.0\n");
    world.profile("packages = [\"base[more]\"]");
    world.up().succeeds();
    assert_eq!(world.freeze(), "base==1.0\nplus==1.0\n");
}

#[test]
fn a_url_requirement_is_installed_once_and_again_when_it_changes() {
    let world = World::new();
    for version in ["1.0", "2.0"] {
        let wheel = Wheel::new("direct", version).write(&world.path("elsewhere"));
        world.profile(&format!(
            "packages = [\"direct @ file://{}\"]",
            wheel.display()
        ));
        world.up().succeeds();
        world.up().changes_nothing();
        assert_eq!(
            world
                .python("import direct; print(direct.VERSION)")
                .unwrap(),
            version
        );
    }
}

#[test]
fn the_users_uv_settings_hold_but_cannot_delete_files() {
    let mut world = World::new();
    world.add(Wheel::new("strict", "1.0").requires("lib<1"));
    world.add(Wheel::lib("1.0"));
    world.profile("packages = [\"strict\"]");
    world.set("UV_OVERRIDE", world.write("overrides.txt", "lib==1.0"));
    world.set("UV_VENV_CLEAR", "1");
    world.set("UV_SYSTEM_PYTHON", "1");
    world.up().succeeds();
    world.up().changes_nothing();
    let notes = world.write("venv/notes.txt", "mine");
    fs::remove_file(world.venv.join("pyvenv.cfg")).unwrap();
    world.up().succeeds();
    assert!(notes.exists());
}

#[test]
fn a_library_that_does_not_import_or_is_shadowed_fails() {
    let mut world = World::with_app();
    world.write(
        "app.py",
        "raise SystemExit('the current folder was on the path')",
    );
    world.up_and(&[]).succeeds();
    world.set(
        "PYTHONPATH",
        world.write("shadow/app.py", "").parent().unwrap(),
    );
    world
        .up_and(&[])
        .exits(1)
        .says("app is imported from")
        .says("PYTHONPATH");

    let world = World::new();
    world.add(Wheel::new("bad", "1.0").file("bad/__init__.py", "raise OSError('no such device')"));
    world.profile("packages = [\"bad\"]");
    let output = world
        .up_and(&[])
        .exits(1)
        .says("bad does not import: OSError: no such device")
        .says("Every file is intact");
    assert!(
        fs::read_to_string(output.json()["log"].as_str().unwrap())
            .unwrap()
            .contains("Traceback")
    );
}

#[test]
fn a_torch_that_cannot_train_never_passes() {
    let world = World::new();
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    world.profile(TORCH);
    let output = world.up_and(&[]).exits(1);
    assert!(
        output
            .stderr
            .lines()
            .next()
            .unwrap()
            .contains("no GPU, so torch will run on the CPU")
    );
    assert_eq!(output.ids("checks", "fail"), ["device"]);
    world
        .torchup(&["verify", "--json", "--venv", "venv", "--only", "train"])
        .exits(1);
}

#[test]
fn run_and_shell_are_inside_the_venv() {
    let mut world = World::with_app();
    let code =
        "import os, sys; print(sys.prefix == os.environ['VIRTUAL_ENV'], sys.argv[1:]); sys.exit(7)";
    let output = world
        .torchup(&[
            "run", "--venv", "venv", "--", "python", "-c", code, "--json", "a b", "$HOME",
        ])
        .exits(7);
    assert_eq!(output.stdout, "True ['--json', 'a b', '$HOME']\n");
    world
        .torchup(&["run", "--json", "--venv", "venv", "--", "no-such-program"])
        .fails(3, "command-not-found");
    world
        .torchup(&["run", "--json", "--", "true"])
        .fails(3, "no-venv");

    world.set("SHELL", "/bin/bash");
    let input = fs::File::open(world.write("input", "app")).unwrap();
    let output = crate::support::Output::capture(
        world
            .command(crate::support::TORCHUP, &["shell", "--venv", "venv"])
            .stdin(input),
    );
    output.succeeds().says("app 1.0 lib 1.0 42");

    fs::remove_file(world.venv.join("pyvenv.cfg")).unwrap();
    world
        .torchup(&["run", "--json", "--venv", "venv", "--", "python"])
        .fails(3, "broken-venv");
}

#[test]
fn bad_arguments_exit_2_with_json() {
    let world = World::with_app();
    for args in [
        &["up", "--frobnicate"][..],
        &["up", "--torch-build", "cu999"],
        &["verify", "--only", "speed"],
        &["up", "--wheelhouse", "nowhere"],
    ] {
        world
            .torchup(&[args, &["--json"]].concat())
            .fails(2, "bad-arguments");
    }
    world
        .up_and(&["--skip", "nothing"])
        .fails(2, "bad-arguments");
    world
        .torchup(&["up", "--json", "--track", "gh20"])
        .fails(2, "unknown-track")
        .says("did you mean `gh200`?");
}

#[test]
fn a_closed_pipe_does_not_stop_the_work() {
    let world = World::new();
    world.add_app();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = world.up_command(&["--offline", "--wheelhouse", "wheels"]);
    assert!(
        command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status()
            .unwrap()
            .success()
    );
    assert!(world.app_works());
}

#[test]
fn the_cache_is_shown_and_cleared_and_the_venv_does_not_need_it() {
    let world = World::with_app();
    world
        .torchup(&["cache"])
        .succeeds()
        .says("logs")
        .says("stamps");
    world
        .torchup(&["cache", "clear", "--json", "../uv"])
        .fails(2, "bad-arguments");
    assert!(
        world
            .torchup(&["cache", "clear", "logs", "--json"])
            .succeeds()
            .json()["freed_bytes"]
            .as_u64()
            > Some(0)
    );
    assert!(
        !world.path("home/.cache/torchup/logs").exists()
            && world.path("home/.cache/torchup/stamps").exists()
    );
    world.torchup(&["cache", "clear"]).succeeds();
    world.torchup(&["cache"]).says("0 KiB in");
    world.up().changes_nothing();
}

#[test]
fn the_completions_and_the_man_page_know_the_commands() {
    let world = World::new();
    let complete = ". <(torchup generate bash); COMP_WORDS=(torchup doc) COMP_CWORD=1; _torchup torchup doc torchup; echo $COMPREPLY";
    assert_eq!(world.bash(complete).succeeds().stdout, "doctor\n");
    world
        .torchup(&["generate", "man"])
        .succeeds()
        .says(".SH \"TORCHUP BENCH\"")
        .says("wheelhouse");
}
