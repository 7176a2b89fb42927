//! The venvs of other tools are healthy when they work, and are mended when they do not.

use std::fs;
use std::path::Path;

use crate::nothing_lost::EDITABLE_PROJECT;
use crate::support::{Output, Wheel, World, copy_tree, snapshot, tools};

/// Makes the venv with this command, and installs `app` into it as its user would.
fn made_by(program: impl AsRef<Path>, args: &[&str]) -> World {
    let world = World::new();
    world.add_app();
    world.run(program.as_ref(), args).succeeds();
    world.pip(&["install", "app"]);
    world
}

/// Asserts that `doctor` finds no fault, and that `up` adopts the venv and touches none of its files.
#[track_caller]
fn assert_is_healthy(world: &World) {
    assert!(world.app_works());
    world.examine().succeeds();
    let mut before = snapshot(&world.venv.join("bin"));
    before.extend(snapshot(&world.venv.join("lib")));
    let output = world.up().succeeds();
    assert_eq!(output.ids("steps", "changed"), ["freeze", "receipt"]);
    assert_eq!(output.json()["warnings"], serde_json::json!([]));
    let after = snapshot(&world.venv);
    for (path, stamp) in &before {
        assert_eq!(after.get(path), Some(stamp), "{path:?}");
    }
    world.up().changes_nothing();
}

/// Rewrites the RECORD of `app` as poetry writes a project's, with absolute paths.
fn make_rows_absolute(world: &World) {
    let record = world.site("app-1.0.dist-info/RECORD");
    let mut text = String::new();
    for row in fs::read_to_string(&record).unwrap().lines() {
        let (path, rest) = row.split_once(',').unwrap();
        let absolute = world.site(path).canonicalize().unwrap();
        text += &format!("{},{rest}\r\n", absolute.display());
    }
    world.replace(record, text);
}

#[test]
fn the_venvs_of_python_and_of_uv_are_healthy() {
    let python = &tools::python().path;
    assert_is_healthy(&made_by(python, &["-m", "venv", "--without-pip", "venv"]));
    assert_is_healthy(&made_by(python, &["-m", "venv", "venv"]));
    assert_is_healthy(&made_by("uv", &["venv", "--python", "python3", "venv"]));
    assert_is_healthy(&made_by(
        "uv",
        &["venv", "--relocatable", "--python", "python3", "venv"],
    ));
}

#[test]
fn the_records_of_poetry_and_of_virtualenv_are_understood() {
    let world = made_by("uv", &["venv", "--python", "python3", "venv"]);
    make_rows_absolute(&world);
    // virtualenv lists folders, even ones that it has not made, and may write no last line end.
    let record = world.site("lib-1.0.dist-info/RECORD");
    let rows = fs::read_to_string(&record).unwrap();
    world.replace(record, rows + "lib,,\nlib-1.0.dist-info/__pycache__,,");
    assert_is_healthy(&world);

    fs::remove_file(world.site("app/cli.py")).unwrap();
    world.examine().exits(1).says("app: app/cli.py is missing");
    world.up().succeeds();
    assert!(world.app_works());
}

#[test]
fn a_copy_with_absolute_rows_is_judged_by_its_own_files() {
    let mut world = made_by("uv", &["venv", "--python", "python3", "venv"]);
    make_rows_absolute(&world);
    copy_tree(&world.venv, &world.path("copy"));
    world.venv = world.path("copy");
    fs::remove_file(world.site("app/cli.py")).unwrap();
    world.up().succeeds().says("app/cli.py is missing");
    assert!(world.app_works());
}

#[test]
fn uv_sync_may_override_a_requirement() {
    let mut world = World::new();
    world.add(Wheel::new("strict", "1.0").requires("lib<1"));
    world.add(Wheel::lib("1.0"));
    let project = "[project]\nname = 'work'\nversion = '1'\ndependencies = ['strict']\n";
    let overrides = "[tool.uv]\noverride-dependencies = ['lib==1.0']\n";
    world.write("work/pyproject.toml", format!("{project}{overrides}"));
    let mut sync = world.command("uv", &["sync", "--project", "work", "--python", "python3"]);
    Output::capture(
        sync.args(["--no-index", "--find-links"])
            .arg(world.path("wheels")),
    )
    .succeeds();
    world.venv = world.path("work/.venv");
    world.examine().succeeds();

    world.write("work/pyproject.toml", project);
    assert_eq!(
        world.examine().exits(1).kinds("findings"),
        ["unmet-requirement"]
    );
}

#[test]
fn an_editable_install_or_a_pth_file_that_leads_nowhere_gets_a_warning() {
    let world = World::with_app();
    world.write("project/src/project/__init__.py", "");
    world.write("project/pyproject.toml", EDITABLE_PROJECT);
    world.pip(&["install", "-e", "project"]);
    assert_eq!(
        world.up().succeeds().json()["warnings"],
        serde_json::json!([])
    );

    fs::remove_dir_all(world.path("project")).unwrap();
    world.write(
        world.site("mine.pth"),
        format!("{}\n", world.path("gone").display()),
    );
    for output in [world.up(), world.examine()] {
        output
            .succeeds()
            .says("the editable install of project leads to")
            .says("mine.pth leads to");
    }
    world.write(world.site("hook.pth"), "import no_such_module\n");
    world
        .up()
        .changes_nothing()
        .says("raises an error at every start");
}

#[test]
#[ignore = "needs a free-threaded Python"]
fn a_free_threaded_venv_is_audited_and_keeps_its_python() {
    let world = made_by(
        tools::free_threaded_python(),
        &["-m", "venv", "--without-pip", "venv"],
    );
    world.profile("python = \">=3.11\"\npackages = [\"app==1.0\"]");
    assert_is_healthy(&world);

    let core = world.python("import lib.core; print(lib.core.__file__)");
    fs::remove_file(core.unwrap()).unwrap();
    fs::remove_file(world.venv.join("bin/activate")).unwrap();
    world.examine().exits(1).says("lib/core.py is missing");
    world.up().succeeds();
    assert!(world.app_works());
    assert_eq!(
        world.python("import sys; print(sys.abiflags)").unwrap(),
        "t"
    );
    world.up().changes_nothing();
}
