//! A change of Python keeps the user's packages, versions, editable installs and scripts.

use std::os::unix::fs::symlink;

use crate::nothing_lost::EDITABLE_PROJECT;
use crate::support::{Wheel, World, list, tools};

fn write_profile(world: &World, python: &tools::Python, packages: &str) {
    world.profile(&format!(
        "python = \"3.{}\"\npackages = [{packages}]",
        python.minor
    ));
}

fn world_with_two_pythons() -> World {
    let world = World::new();
    world.add_app();
    symlink(&tools::other_python().path, world.path("bin/python")).unwrap();
    write_profile(&world, tools::python(), "\"app\"");
    world
}

#[track_caller]
fn assert_runs_under(world: &World, python: &tools::Python) {
    let minor = world.python("import sys; print(sys.version_info.minor)");
    assert_eq!(minor, Some(python.minor.to_string()));
    assert_eq!(list(&world.venv.join("lib")).len(), 1);
}

#[test]
fn a_package_of_the_users_keeps_a_dependency_that_the_profile_drops() {
    let world = world_with_two_pythons();
    world.up().succeeds();
    world.add(Wheel::new("mine", "1.0").requires("lib"));
    world.pip(&["install", "mine"]);
    world.add(Wheel::lib("2.0"));
    write_profile(&world, tools::other_python(), "");
    world.up().succeeds();
    assert_runs_under(&world, tools::other_python());
    assert_eq!(world.freeze(), "lib==1.0\nmine==1.0\n");
}

#[test]
fn an_editable_install_of_a_package_that_the_profile_needs_stays_editable() {
    let world = world_with_two_pythons();
    world.add(Wheel::new("project", "1.0"));
    write_profile(&world, tools::python(), "\"project\"");
    world.up().succeeds();
    world.write("project/src/project/__init__.py", "VERSION = 'mine'");
    world.write("project/pyproject.toml", EDITABLE_PROJECT);
    world.pip(&["install", "-e", "project"]);
    write_profile(&world, tools::other_python(), "\"project\"");
    world.up().succeeds();
    assert_runs_under(&world, tools::other_python());
    assert_eq!(
        world
            .python("import project; print(project.VERSION)")
            .unwrap(),
        "mine"
    );
}

#[test]
fn scripts_that_name_the_old_python_still_start() {
    let world = world_with_two_pythons();
    world
        .run(&tools::python().path, &["-m", "venv", "venv"])
        .succeeds();
    world.up().succeeds();
    let old_python = world
        .venv
        .join(format!("bin/python3.{}", tools::python().minor));
    let script = world.write(
        "venv/bin/mine",
        format!("#!{}\nprint('mine')\n", old_python.display()),
    );
    world
        .run("chmod", &["+x", script.to_str().unwrap()])
        .succeeds();
    write_profile(&world, tools::other_python(), "\"app\"");
    world.up().succeeds();
    assert_eq!(world.stdout_of("bin/mine", &[]).unwrap(), "mine");
    let version = world.stdout_of("bin/pip", &["--version"]).unwrap();
    assert!(
        version.contains(&format!("python 3.{}", tools::other_python().minor)),
        "{version}"
    );
    let changed = world.up().succeeds().ids("steps", "changed");
    assert!(!changed.contains(&"venv".into()), "{changed:?}");
}

#[test]
fn a_change_of_python_is_rolled_back_without_any_wheel() {
    let world = world_with_two_pythons();
    world.up().succeeds();
    world.write(world.site("notes.txt"), "my notes");
    write_profile(&world, tools::other_python(), "\"app\"");
    world.up().succeeds();
    for folder in ["wheels", "home/.cache"] {
        std::fs::remove_dir_all(world.path(folder)).unwrap();
    }
    let output = world.torchup(&["rollback", "--offline", "--venv", "venv"]);
    output.succeeds().says("the next `up` will follow it");
    assert_runs_under(&world, tools::python());
    assert!(world.app_works());
    assert_eq!(world.read(world.site("notes.txt")), "my notes");
}
