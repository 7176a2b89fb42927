//! `history` and `rollback`, and what a failed check says has changed.

use std::fs;

use serde_json::json;

use crate::support::{Output, Wheel, World, list};

/// Its check fails with `breaker` in the venv, as peft does with some releases of torchao.
const PROFILE: &str = "packages = [\"app==1.0\"]\n\n[[verify.command]]\nid = \"smoke\"\n\
    run = [\"python\", \"-c\", \"import importlib.util as u; assert not u.find_spec('breaker')\"]\n";

fn passing_world() -> World {
    let world = World::new();
    world.add_app();
    world.profile(PROFILE);
    world.up_and(&[]).succeeds();
    for name in ["breaker", "extra", "more"] {
        world.add(Wheel::new(name, "1.0"));
    }
    world.add(Wheel::app("2.0"));
    world.add(Wheel::lib("2.0"));
    world
}

/// Returns each generation's number, with `*` for the current one and `+` for one that has passed.
fn history(world: &World) -> String {
    let json = world
        .torchup(&["history", "--json", "--venv", "venv"])
        .succeeds()
        .json();
    let mut words = Vec::new();
    for generation in json["generations"].as_array().unwrap() {
        let current = if generation["current"] == true {
            "*"
        } else {
            ""
        };
        let passed = if generation["verified"] == true {
            "+"
        } else {
            ""
        };
        words.push(format!("{}{current}{passed}", generation["number"]));
    }
    words.join(" ")
}

/// Rolls back with no wheel, no cache and no uv.
fn rollback_from_nothing(world: &World, args: &[&str]) -> Output {
    for folder in ["wheels", "home/.cache"] {
        let _ = fs::remove_dir_all(world.path(folder));
    }
    let _ = fs::remove_file(world.path("bin/uv"));
    world.torchup(&[&["rollback", "--json", "--offline", "--venv", "venv"], args].concat())
}

#[test]
fn a_failed_check_names_the_changes_and_rollback_returns_to_the_last_pass() {
    let world = passing_world();
    world
        .change(&["upgrade", "app", "lib", "--no-verify"])
        .succeeds();
    let failed = world.change(&["add", "breaker"]).exits(1);
    let failed = failed
        .says("+ breaker 1.0")
        .says("app 1.0 -> 2.0")
        .says("torchup rollback");
    assert_eq!(failed.json()["since_last_pass"]["generation"], 1);
    assert_eq!(history(&world), "1+ 2 3*");

    let output = rollback_from_nothing(&world, &[]).succeeds();
    assert_eq!(
        output.changes(),
        ["app 2.0 1.0", "breaker 1.0 -", "lib 2.0 1.0"]
    );
    assert_eq!(output.ids("checks", "pass"), ["libraries", "smoke"]);
    assert!(world.app_works());
    assert_eq!(world.read("profile.toml"), PROFILE);
    assert_eq!(history(&world), "1*+ 2 3");

    rollback_from_nothing(&world, &["2"]).succeeds();
    assert_eq!(world.freeze(), "app==2.0\nlib==2.0\n");
    assert_eq!(
        world.read("profile.toml"),
        PROFILE.replace("app==1.0", "app==2.0")
    );
}

#[test]
fn changes_that_the_user_made_with_uv_are_named_and_rolled_back() {
    let world = passing_world();
    world.pip(&["install", "breaker", "lib==2.0"]);
    let failed = world
        .torchup(&["verify", "--json", "--venv", "venv"])
        .exits(1);
    assert_eq!(
        failed.says("+ breaker 1.0").json()["since_last_pass"]["changes"],
        json!([{"name": "breaker", "from": null, "to": "1.0"}, {"name": "lib", "from": "1.0", "to": "2.0"}])
    );
    rollback_from_nothing(&world, &[]).succeeds();
    assert!(world.app_works());

    // What the rollback has removed is a generation too, so it can be had again.
    rollback_from_nothing(&world, &["2", "--no-verify"]).succeeds();
    assert_eq!(world.freeze(), "app==1.0\nbreaker==1.0\nlib==2.0\n");
}

#[test]
fn without_a_pass_rollback_goes_back_one_generation_at_a_time() {
    let world = World::with_app();
    for name in ["extra", "more"] {
        world.add(Wheel::new(name, "1.0"));
        world.change(&["add", name, "--no-verify"]).succeeds();
    }
    let rollback = ["rollback", "--no-verify"];
    assert_eq!(
        world
            .change(&["rollback", "--dry-run"])
            .succeeds()
            .changes(),
        ["more 1.0 -"]
    );
    assert_eq!(world.change(&rollback).succeeds().changes(), ["more 1.0 -"]);
    assert_eq!(
        world.change(&rollback).succeeds().changes(),
        ["extra 1.0 -"]
    );
    world.change(&rollback).fails(2, "no-generation");
    world
        .change(&["rollback", "9"])
        .fails(2, "no-generation")
        .says("it has 1, 2, 3");
}

#[test]
fn rollback_keeps_the_users_later_edits_of_the_profile() {
    let world = passing_world();
    world.change(&["add", "extra"]).succeeds();
    world.profile(&format!("# My note.\n{}", world.read("profile.toml")));
    world.change(&["rollback"]).succeeds();
    assert_eq!(world.read("profile.toml"), format!("# My note.\n{PROFILE}"));
}

#[test]
fn a_stored_package_that_an_edit_has_reached_is_not_used() {
    let world = passing_world();
    // This writes through the hard links, and so into the stored copy.
    world.write(world.site("lib/__init__.py"), "VERSION = 'bad'\n");
    world.pip(&["install", "lib==2.0"]);
    world.change(&["rollback"]).succeeds();
    assert!(world.app_works());
}

#[test]
fn old_generations_are_pruned_but_not_the_last_pass_or_a_saved_edit() {
    let world = passing_world();
    let edited = world.site("app/cli.py");
    world.replace(edited.clone(), "my work");
    let repair = world.up().succeeds();
    assert_eq!(history(&world), "1*+");
    for number in 2..10 {
        world.add(Wheel::new("extra", &format!("{number}.0")));
        world
            .change(&["add", &format!("extra=={number}.0"), "--no-verify"])
            .succeeds();
    }
    assert_eq!(history(&world), "1+ 5 6 7 8 9*");
    assert_eq!(list(&world.venv.join(".torchup/packages")).len(), 7);
    let kept = &world.torchup(&["cache", "--json"]).json()["generations"][0];
    assert_eq!(kept["count"], 6);
    assert!(kept["bytes"].as_u64().unwrap() > 0);

    world.torchup(&["cache", "clear", "generations"]).succeeds();
    assert_eq!(history(&world), "9*");
    assert_eq!(repair.saved(&world.venv, &edited), "my work");
}

#[test]
fn a_change_whose_extension_no_longer_builds_is_undone() {
    let world = World::new();
    world.add_app();
    crate::extensions::prepare(&world);
    let profile = format!(
        "packages = [\"app==1.0\"]\n{}",
        crate::extensions::profile("path = \"tiny\"")
    );
    world.profile(&profile);
    world.up().succeeds();
    world.add(Wheel::app("2.0"));
    world.write("tiny/answer.cpp", "this is not C++");
    world
        .change(&["upgrade", "app", "--no-verify"])
        .fails(3, "build-failed")
        .says("undone");
    assert!(world.app_works());
    assert_eq!(world.read("profile.toml"), profile);
}

#[test]
fn a_history_from_a_later_release_is_not_overwritten() {
    let world = passing_world();
    let file = world.write("venv/.torchup/history.json", "{\"format\": 2}");
    world.change(&["add", "extra"]).fails(3, "newer-receipt");
    assert_eq!(world.read(file), "{\"format\": 2}");
    assert_eq!(world.read("profile.toml"), PROFILE);
}

#[test]
fn rollback_brings_back_what_exact_has_removed() {
    let world = passing_world();
    world.pip(&["install", "extra"]);
    world.write(world.site("old-1.0.egg-info"), "Name: old\nVersion: 1.0\n");
    world
        .change(&["up", "--exact"])
        .succeeds()
        .says("old-1.0.egg-info");
    assert_eq!(
        world.change(&["rollback"]).succeeds().changes(),
        ["extra - 1.0"]
    );
}

#[test]
fn rollback_names_the_users_changes_that_it_passes_over() {
    let world = passing_world();
    world.pip(&["install", "extra"]);
    world.change(&["add", "more"]).succeeds();
    world
        .change(&["rollback"])
        .succeeds()
        .says("torchup rollback 2");
}

#[test]
fn a_rollback_that_lacks_a_package_says_why_and_changes_nothing() {
    let world = passing_world();
    world.pip(&["install", "extra", "more"]);
    world.replace(world.site("extra/__init__.py"), "my work");
    world.change(&["up", "--exact"]).succeeds();
    for folder in ["wheels", "home/.cache"] {
        fs::remove_dir_all(world.path(folder)).unwrap();
    }
    fs::create_dir(world.path("wheels")).unwrap();
    world
        .change(&["rollback"])
        .exits(3)
        .says("no intact stored copy of extra 1.0");
    assert_eq!(world.freeze(), "app==1.0\nlib==1.0\n");
}

#[test]
fn the_generation_before_outlasts_many_tries() {
    let world = World::with_app();
    world.add(Wheel::new("extra", "1.0"));
    for _ in 0..7 {
        world.change(&["add", "extra", "--no-verify"]).succeeds();
        world.change(&["rollback", "--no-verify"]).succeeds();
    }
    assert_eq!(world.freeze(), "app==1.0\nlib==1.0\n");
}
