//! A requirement that uv has left unmet is accepted only while the setting behind that holds.

use std::fs;

use crate::support::{Wheel, World};

/// Builds the venv under a setting that leaves `lib` out, which `set` makes and `unset` takes back.
fn lapses_with_its_setting(set: impl FnOnce(&mut World), unset: impl FnOnce(&mut World)) {
    let mut world = World::new();
    world.add_app();
    set(&mut world);
    let warning = "warning: lib is missing, which app needs";
    world.up().succeeds().says(warning);
    world.up().changes_nothing().says(warning);
    world.examine().succeeds();

    unset(&mut world);
    assert_eq!(
        world.examine().exits(1).kinds("findings"),
        ["unmet-requirement"]
    );
    assert_eq!(
        world.up().succeeds().json()["warnings"],
        serde_json::json!([])
    );
    assert!(world.app_works());
    world.up().changes_nothing();
}

#[test]
fn a_projects_setting_holds_only_in_that_project() {
    lapses_with_its_setting(
        |world| {
            world.write("pyproject.toml", "[tool.uv.pip]\nno-deps = true\n");
        },
        |world| fs::remove_file(world.path("pyproject.toml")).unwrap(),
    );
}

#[test]
fn the_users_setting_holds_until_it_is_edited() {
    let file = "home/.config/uv/uv.toml";
    lapses_with_its_setting(
        |world| {
            world.write(file, "[pip]\nno-deps = true\n");
        },
        |world| {
            world.write(file, "[pip]\nno-deps = false\n");
        },
    );
}

#[test]
fn a_variables_file_holds_until_it_is_edited() {
    lapses_with_its_setting(
        |world| {
            let file = world.write("overrides.txt", "lib; python_version < '3'");
            world.set("UV_OVERRIDE", file);
        },
        |world| {
            world.write("overrides.txt", "lib");
        },
    );
}

#[test]
fn an_unrelated_setting_changes_nothing() {
    let mut world = World::new();
    world.add(Wheel::new("strict", "1.0").requires("lib<1"));
    world.add(Wheel::lib("1.0"));
    world.profile("packages = [\"strict\"]");
    world.set("UV_OVERRIDE", world.write("overrides.txt", "lib==1.0"));
    world
        .up()
        .succeeds()
        .says("lib is 1.0, but strict needs lib<1");
    world.write("uv.toml", "concurrent-downloads = 2\n");
    world.up().changes_nothing();
}
