//! `add`, `remove` and `upgrade`, and `up --exact` and `--check`.

use std::fs;

use crate::support::{Output, TORCH, Wheel, World, snapshot};

const COMMENTED: &str = "# My profile.\npackages = [\n    \"app==1.0\",  # the program\n]\n";

/// Makes a venv with `app`, and a wheelhouse with later versions and more packages.
fn world_with_choices() -> World {
    let world = World::new();
    world.add_app();
    world.profile(COMMENTED);
    world.up().succeeds();
    world.add(Wheel::app("2.0"));
    world.add(Wheel::lib("2.0"));
    world.add(Wheel::new("extra", "1.0").requires("helper"));
    world.add(Wheel::new("helper", "1.0"));
    world
}

#[test]
fn add_and_remove_edit_the_profile_and_keep_its_comments() {
    let world = world_with_choices();
    let added = world
        .change(&["add", "extra"])
        .succeeds()
        .says("+ extra 1.0");
    assert_eq!(added.changes(), ["extra - 1.0", "helper - 1.0"]);
    assert_eq!(added.ids("checks", "pass"), ["libraries"]);
    assert_eq!(
        world.read("profile.toml"),
        COMMENTED.replace("\n]", "\n    \"extra\",\n]")
    );
    assert!(world.app_works());
    world.up().changes_nothing();

    let removed = world.change(&["remove", "extra"]).succeeds();
    assert_eq!(removed.changes(), ["extra 1.0 -", "helper 1.0 -"]);
    assert_eq!(world.read("profile.toml"), COMMENTED);
    assert!(!world.site("helper").exists());
}

#[test]
fn a_profile_keeps_its_line_endings_its_mark_and_its_link() {
    let world = world_with_choices();
    let text = format!("\u{feff}{}", COMMENTED.replace('\n', "\r\n"));
    fs::remove_file(world.path("profile.toml")).unwrap();
    std::os::unix::fs::symlink(world.write("real.toml", &text), world.path("profile.toml"))
        .unwrap();
    world.change(&["add", "extra"]).succeeds();
    assert_eq!(
        world.read("real.toml"),
        text.replace("\n]", "\n    \"extra\",\r\n]")
    );
    world.change(&["rollback"]).succeeds();
    assert_eq!(world.read("real.toml"), text);
    assert!(world.path("profile.toml").is_symlink());
}

#[test]
fn a_dry_run_or_a_package_that_cannot_be_had_changes_nothing() {
    let world = world_with_choices();
    let before = snapshot(&world.venv);
    let dry_run = world.change(&["add", "extra", "--dry-run"]).succeeds();
    assert_eq!(dry_run.changes(), ["extra - 1.0", "helper - 1.0"]);
    assert_eq!(
        world
            .change(&["upgrade", "app", "--dry-run"])
            .succeeds()
            .changes(),
        ["app 1.0 2.0"]
    );
    world
        .change(&["add", "absent"])
        .fails(3, "package-not-found");
    world
        .change(&["remove", "absent"])
        .fails(2, "bad-arguments");
    world
        .change(&["add", "not a requirement"])
        .fails(2, "bad-arguments");
    assert_eq!(snapshot(&world.venv), before);
    assert_eq!(world.read("profile.toml"), COMMENTED);
}

#[test]
fn upgrade_moves_a_pin_only_if_its_package_is_named() {
    let world = world_with_choices();
    let output = world.change(&["upgrade"]).succeeds().says("lib 1.0 -> 2.0");
    assert_eq!(output.changes(), ["lib 1.0 2.0"]);
    assert_eq!(world.read("profile.toml"), COMMENTED);
    assert_eq!(
        world.change(&["upgrade", "app"]).succeeds().changes(),
        ["app 1.0 2.0"]
    );
    assert_eq!(world.read("profile.toml"), COMMENTED.replace("1.0", "2.0"));
    world
        .change(&["upgrade"])
        .changes_nothing()
        .says("no newer version");
}

#[test]
fn a_package_that_another_needs_stays() {
    let world = world_with_choices();
    let output = world
        .change(&["remove", "lib"])
        .succeeds()
        .says("needed by app");
    assert_eq!(output.changes(), [""; 0]);
    assert!(world.app_works());
}

#[test]
fn torch_keeps_its_build_through_an_add_and_an_upgrade() {
    let mut world = World::new();
    world.gpu("NVIDIA H100", "9.0", "570.124.06");
    for version in ["2.12.0", "2.13.0"] {
        Wheel::torch(&format!("{version}+cu126"), Some("12.6")).write(&world.path("cu126"));
        world.add(Wheel::torch(version, Some("13.0")));
    }
    world.add(Wheel::new("trainer", "1.0").requires("torch"));
    let server = world.serve_wheels(None);
    world.set("TORCHUP_TORCH_INDEX", &server.url);
    let old = TORCH.replace("2.13.0", "2.12.0") + "build = \"cu126\"\n";
    world.profile(&old);
    world.up_online().succeeds();

    let run = |args: &[&str]| {
        let mut command = world.command(crate::support::TORCHUP, args);
        Output::capture(command.args(["--json", "--no-verify", "--venv", "venv"])).succeeds()
    };
    assert_eq!(run(&["add", "trainer"]).changes(), ["trainer - 1.0"]);
    assert_eq!(
        run(&["upgrade", "torch"]).changes(),
        ["torch 2.12.0+cu126 2.13.0+cu126"]
    );
    assert!(world.read("profile.toml").contains("version = \"2.13.0\""));
    run(&["rollback", "1", "--offline"]);
    assert_eq!(world.read("profile.toml"), old);
    assert_eq!(world.freeze(), "torch==2.12.0+cu126\n");
}

#[test]
fn a_venv_remembers_its_changes_to_a_track_and_a_lock_has_them() {
    let world = World::new();
    let profile = crate::support::load_profile(
        &torchup_profile::Origin::Track("cpu".into()),
        &torchup_base::Settings::from_variables(&[]),
    )
    .unwrap();
    for package in &profile.packages {
        let version = package
            .pinned_version()
            .map_or("1.0".into(), ToString::to_string);
        world.add(Wheel::new(package.name.as_ref(), &version));
    }
    world.add(Wheel::torch("2.13.0", None));
    world.add(Wheel::new("extra", "1.0"));
    world
        .change(&["up", "--track", "cpu", "--no-verify"])
        .succeeds();
    world.change(&["add", "extra", "--no-verify"]).succeeds();
    world
        .change(&["remove", "accelerate", "--no-verify"])
        .succeeds();
    world
        .change(&["up", "--track", "cpu", "--no-verify", "--exact"])
        .changes_nothing();

    world.change(&["lock", "-o", "pylock.toml"]).succeeds();
    let lock = world.read("pylock.toml");
    assert!(
        lock.contains("name = \"extra\"") && !lock.contains("name = \"accelerate\""),
        "{lock}"
    );

    world.change(&["rollback", "1", "--no-verify"]).succeeds();
    world.change(&["up", "--no-verify"]).changes_nothing();
    assert!(world.freeze().contains("accelerate") && !world.freeze().contains("extra"));
}

#[test]
fn check_reports_work_and_exact_removes_what_was_not_asked_for() {
    let world = world_with_choices();
    world.up_and(&["--check"]).succeeds();
    world.pip(&["install", "extra"]);
    world.up().succeeds();
    world.up_and(&["--check"]).succeeds();
    world.up_and(&["--check", "--exact"]).exits(1);
    assert!(world.site("extra").exists());

    let edited = world.site("extra/__init__.py");
    world.replace(edited.clone(), "my work");
    let output = world.up_and(&["--exact"]).succeeds();
    assert_eq!(output.changes(), ["extra 1.0 -", "helper 1.0 -"]);
    assert_eq!(output.saved(&world.venv, &edited), "my work");

    fs::remove_file(world.site("lib/core.py")).unwrap();
    world.up_and(&["--check"]).exits(1);
    assert!(!world.app_works());
}

#[test]
fn a_change_that_breaks_a_package_of_the_users_gets_a_warning() {
    let world = world_with_choices();
    world.add(Wheel::new("mine", "1.0").requires("lib<2"));
    world.pip(&["install", "mine"]);
    world
        .change(&["add", "lib==2.0", "--no-verify"])
        .succeeds()
        .says("mine")
        .says("lib<2");
}

#[test]
fn a_locked_venv_is_not_edited() {
    let world = world_with_choices();
    world.change(&["lock", "-o", "pylock.toml"]).succeeds();
    world.change(&["up", "--lock", "pylock.toml"]).succeeds();
    world
        .change(&["add", "extra"])
        .fails(2, "bad-arguments")
        .says("built from a lock");
}
