//! What a change displaces is kept, and what it writes keeps the venv's modes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use serde_json::json;

use crate::support::{TORCHUP, Wheel, World, copy_tree, snapshot, tools, wait_until};

/// Puts a link to the user's edited copy in place of the package `lib`.
fn link_to_checkout(world: &World) {
    copy_tree(&world.site("lib"), &world.path("checkout"));
    world.write("checkout/core.py", "my work");
    fs::remove_dir_all(world.site("lib")).unwrap();
    symlink(world.path("checkout"), world.site("lib")).unwrap();
}

#[test]
fn nothing_is_written_or_removed_through_a_link_to_a_checkout() {
    for command in [&["up"][..], &["upgrade", "lib"], &["remove", "app"]] {
        let world = World::with_app();
        world.add(Wheel::lib("2.0"));
        link_to_checkout(&world);
        let before = snapshot(&world.path("checkout"));
        world.change(command).succeeds();
        assert_eq!(snapshot(&world.path("checkout")), before, "{command:?}");
        assert!(!world.site("lib").is_symlink());
    }
}

#[test]
fn a_new_package_displaces_the_users_files_into_the_saved_folder() {
    let world = World::with_app();
    let entry_points = "[console_scripts]\ntool = tool:main\n";
    world.add(Wheel::new("tool", "1.0").file("tool-1.0.dist-info/entry_points.txt", entry_points));
    let script = world.write("venv/bin/tool", "my script");
    let module = world.write(world.site("tool/__init__.py"), "my module");
    let notes = world.write(world.site("tool/notes.txt"), "my notes");
    let output = world.change(&["add", "tool"]).succeeds();
    assert_eq!(output.saved(&world.venv, &script), "my script");
    assert_eq!(output.saved(&world.venv, &module), "my module");
    world.change(&["remove", "tool"]).succeeds();
    assert_eq!(world.read(notes), "my notes");
}

#[test]
fn an_upgrade_saves_edits_and_no_clean_file() {
    let world = World::with_app();
    world.add(Wheel::app("2.0"));
    let script = world.venv.join("bin/app");
    world.replace(script.clone(), "my script");
    let output = world.change(&["upgrade", "app"]).succeeds();
    assert_eq!(output.saved(&world.venv, &script), "my script");
    let saved = world.run("find", &["venv/.torchup/saved", "-type", "f"]);
    assert_eq!(saved.stdout, "venv/.torchup/saved/1/bin/app\n");
}

#[test]
fn mending_a_venv_in_a_projects_root_keeps_the_projects_files() {
    let world = World::new();
    world.add_app();
    world
        .run(
            &tools::python().path,
            &["-m", "venv", "--without-pip", "venv"],
        )
        .succeeds();
    world.write("venv/.gitignore", "data/\n");
    world.up().succeeds();
    let activate = world.read("venv/bin/activate") + "export MINE=1\n";
    world.write("venv/bin/activate", &activate);
    let wrapper = world.venv.join("bin/python3");
    world.replace(wrapper.clone(), "#!/bin/sh\n# my wrapper\n");
    fs::remove_file(world.path("venv/pyvenv.cfg")).unwrap();

    let output = world.up().succeeds();
    assert!(world.app_works());
    assert_eq!(world.read("venv/.gitignore"), "data/\n");
    assert_eq!(world.read("venv/bin/activate"), activate);
    assert!(output.saved(&world.venv, &wrapper).contains("my wrapper"));
}

#[test]
fn a_freeze_file_that_the_user_wrote_is_saved() {
    let world = World::new();
    world.add_app();
    world.write(world.freeze_file(), "# my list\n");
    world.up().succeeds();
    assert_eq!(
        world.read("venv/.torchup/saved/1/venv.freeze.txt"),
        "# my list\n"
    );
}

#[test]
fn a_strict_umask_does_not_close_a_shared_venv() {
    let world = World::new();
    world.add_app();
    world.add(Wheel::new("extra", "1.0"));
    let flags = "--venv venv --profile profile.toml --offline --wheelhouse wheels --no-verify";
    world
        .bash(&format!("umask 022; torchup up {flags}"))
        .succeeds();
    let private = world.site("app/cli.py");
    world.replace(private.clone(), "");
    fs::set_permissions(&private, Permissions::from_mode(0o640)).unwrap();
    fs::remove_dir_all(world.site("lib")).unwrap();
    fs::remove_file(world.path("venv/pyvenv.cfg")).unwrap();
    fs::remove_dir_all(world.path("home/.cache")).unwrap();

    world
        .bash(&format!(
            "umask 077; torchup up {flags}; torchup add extra {flags}"
        ))
        .succeeds();
    let closed = world.bash("find venv venv.freeze.txt ! -perm -044 ! -path '*/.torchup/*/*'");
    assert_eq!(world.path(closed.stdout.trim()), private);
    assert_eq!(
        private.metadata().unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn the_files_of_a_version_whose_record_is_lost_do_not_hide_the_next() {
    let world = World::new();
    world.add(Wheel::new("pkg", "1.0").file("pkg/part/__init__.py", "V = 1"));
    world.add(Wheel::new("pkg", "2.0").file("pkg/part.py", "V = 2"));
    world.profile("packages = [\"pkg==1.0\"]");
    world.up().succeeds();
    fs::remove_file(world.site("pkg-1.0.dist-info/RECORD")).unwrap();
    world.profile("packages = [\"pkg==2.0\"]");
    world.up().succeeds();
    assert_eq!(
        world.python("import pkg.part; print(pkg.part.V)").unwrap(),
        "2"
    );
}

#[test]
fn a_package_of_zeros_is_mended_although_the_cache_has_the_zeros_too() {
    let world = World::with_app();
    for folder in ["lib", "lib-1.0.dist-info"] {
        for file in crate::support::list(&world.site(folder)) {
            let size = file.metadata().unwrap().len() as usize;
            world.write(file, vec![0; size]);
        }
    }
    world.up().succeeds();
    assert!(world.app_works());
}

#[test]
fn damage_in_the_cache_is_found_in_a_second_venv_of_a_large_package() {
    let mut world = World::new();
    world.add_app();
    world.add(Wheel::lib("1.0").file("lib/large.bin", vec![1; 17 << 20]));
    world.up().succeeds();
    let core = world.site("lib/core.py");
    world.write(&core, world.read(&core).replace("+ 0", "+ 1"));
    world.venv = world.path("second");
    world.up().succeeds().says("lib/core.py was changed");
    assert!(world.app_works());
}

#[test]
fn a_repair_in_a_relocatable_venv_leaves_it_relocatable() {
    let mut world = World::new();
    world.add_app();
    world
        .run(
            "uv",
            &["venv", "--relocatable", "--python", "python3", "venv"],
        )
        .succeeds();
    world.up().succeeds();
    fs::remove_file(world.venv.join("bin/app")).unwrap();
    world.up().succeeds();
    fs::rename(&world.venv, world.path("moved")).unwrap();
    world.venv = world.path("moved");
    assert!(world.app_works());
}

#[test]
fn a_lock_replaces_another_file_of_the_same_version() {
    let world = World::with_app();
    world.change(&["lock", "-o", "pylock.toml"]).succeeds();
    let other = Wheel::lib("1.0").file("lib/core.py", "def answer(): return 7");
    world.pip(&[
        "install",
        "--reinstall",
        other.write(&world.path("other")).to_str().unwrap(),
    ]);
    assert!(!world.app_works());
    world.change(&["up", "--lock", "pylock.toml"]).succeeds();
    assert!(world.app_works());
}

#[test]
#[cfg(target_os = "linux")]
fn a_change_warns_of_a_process_that_uses_the_venv() {
    let world = World::with_app();
    world.add(Wheel::lib("2.0"));
    let code = "open('started', 'w'); input()";
    let mut job = world.command(
        TORCHUP,
        &["run", "--venv", "venv", "--", "python", "-c", code],
    );
    let mut job = job
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the job starts", || world.path("started").exists());
    assert_eq!(
        world.up().changes_nothing().json()["warnings"],
        serde_json::json!([])
    );
    world
        .change(&["upgrade", "lib"])
        .succeeds()
        .says("in use by process");
    job.wait().unwrap();
}

#[test]
#[ignore = "needs user namespaces"]
fn site_packages_may_lie_on_another_disk() {
    let mut world = World::new();
    world.add_app();
    world.add(Wheel::app("2.0"));
    world
        .run("uv", &["venv", "--python", "python3", "venv"])
        .succeeds();
    world.set("TORCHUP", TORCHUP);
    world.set("SITE", world.site(""));
    let script = "mount -t tmpfs none $SITE
        change() { $TORCHUP \"$@\" --venv venv --offline --wheelhouse wheels; }
        change up --profile profile.toml
        echo 'my work' >$SITE/lib/core.py
        change upgrade app
        venv/bin/app
        change rollback
        venv/bin/app
        grep -r 'my work' venv/.torchup/saved";
    let output = world
        .run("unshare", &["-rm", "sh", "-ec", script])
        .succeeds();
    output.says("app 2.0 lib 1.0 42").says("app 1.0 lib 1.0 42");
}

/// Leaves the record of a change that was killed before it could take `lib` out.
fn leave_a_killed_change(world: &World) {
    let lib = world.site("lib");
    let from = lib.strip_prefix(&world.venv).unwrap().as_os_str();
    let to = std::ffi::OsStr::new(".torchup/retired");
    let journal = json!({"format": 1, "moves": [{"kind": "retire", "from": from, "to": to}]});
    world.write("venv/.torchup/journal.json", journal.to_string());
}

#[test]
fn old_files_that_were_moved_into_a_package_after_a_kill_are_saved() {
    let world = World::with_app();
    world.write("notes.txt", "my notes");
    world.write("data/table.csv", "my table");
    let pause = || std::thread::sleep(std::time::Duration::from_millis(50));
    pause();
    leave_a_killed_change(&world);
    pause();
    fs::rename(world.path("notes.txt"), world.site("lib/notes.txt")).unwrap();
    fs::rename(world.path("data"), world.site("lib/data")).unwrap();

    world.up().succeeds();
    let lib = world.site("lib");
    let saved = world
        .venv
        .join(".torchup/saved/1")
        .join(lib.strip_prefix(&world.venv).unwrap());
    assert_eq!(world.read(saved.join("notes.txt")), "my notes");
    assert_eq!(world.read(saved.join("data/table.csv")), "my table");
    assert!(!saved.join("core.py").exists());
}

#[test]
fn check_fails_while_a_change_is_unfinished() {
    let world = World::with_app();
    let pending = json!({
        "format": 1, "command": "add extra", "origin": {"file": world.path("profile.toml")},
        "found_at_start": ["app", "lib"], "remove": [], "edits": [], "unsaved_edits": [],
    });
    world.write("venv/.torchup/pending.json", pending.to_string());
    world.change(&["up", "--check"]).exits(1);
    world.up().succeeds();
    world.change(&["up", "--check"]).succeeds();
}
