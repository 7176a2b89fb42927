//! What is the user's survives every repair.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::support::{Stamp, Wheel, World, snapshot, tools};

/// uv builds this with nothing to download.
pub(crate) const EDITABLE_PROJECT: &str = "[project]\nname = \"project\"\nversion = \"0.1\"\n[build-system]\nrequires = [\"uv_build\"]\nbuild-backend = \"uv_build\"";
const USERS_THINGS: &str =
    "import mine, project, loose, native; print(mine.VERSION, project.HOME, native.VERSION)";

/// Installs a package whose wheel is then deleted, one with a wheel for each Python, an editable one, and loose files.
fn add_users_things(world: &World) {
    let wheel = Wheel::new("mine", "1.0").write(&world.path("downloads"));
    for python in tools::pythons() {
        for version in ["1.0", "2.0"] {
            let mut native = Wheel::new("native", version);
            native.tag = format!("cp3{}-none-any", python.minor);
            world.add(native);
        }
    }
    world.write("project/src/project/__init__.py", "HOME = 'checkout'");
    world.write("project/pyproject.toml", EDITABLE_PROJECT);
    world.pip(&[
        "install",
        wheel.to_str().unwrap(),
        "native==1.0",
        "-e",
        "project",
    ]);
    fs::remove_file(wheel).unwrap();
    world.write(world.site("loose.py"), "");
    world.write(world.site("lib/notes.txt"), "mine");
    world.write("venv/checkpoints/step-9.pt", "weights");
}

#[track_caller]
fn assert_users_things(world: &World) {
    assert_eq!(
        world.python(USERS_THINGS).as_deref(),
        Some("1.0 checkout 1.0")
    );
    assert_eq!(
        world
            .python("import lib; print(open(lib.__path__[0] + '/notes.txt').read())")
            .as_deref(),
        Some("mine")
    );
    assert!(world.app_works() && world.venv.join("checkpoints/step-9.pt").exists());
    assert_eq!(world.freeze(), world.pip(&["freeze"]).stdout);
    world.up().changes_nothing();
}

#[test]
fn the_users_things_survive_a_repair() {
    let world = World::with_app();
    add_users_things(&world);
    for file in [
        world.site("lib/core.py"),
        world.site("native/__init__.py"),
        world.site("project.pth"),
        world.venv.join("pyvenv.cfg"),
    ] {
        fs::remove_file(file).unwrap();
    }
    world.up().succeeds();
    assert_users_things(&world);
}

#[test]
fn the_users_things_survive_a_change_of_python() {
    let world = World::with_app();
    add_users_things(&world);
    world.up().succeeds();
    world.add(Wheel::lib("2.0"));
    world.replace(world.site("lib/core.py"), "my work");
    let other = tools::other_python();
    symlink(&other.path, world.path("bin/python")).unwrap();
    world.profile(&format!(
        "python = \"3.{}\"\npackages = [\"app==1.0\"]",
        other.minor
    ));
    let output = world
        .up()
        .succeeds()
        .says("carried over mine, native, project");
    assert_eq!(
        world
            .python("import sys; print(sys.version_info.minor)")
            .unwrap(),
        other.minor.to_string()
    );
    assert_eq!(
        output.saved(&world.venv, &world.site("lib/core.py")),
        "my work"
    );
    assert!(!world.site("").exists());
    assert_users_things(&world);
}

/// Holds all that a failed run must leave as it was.
#[derive(PartialEq)]
struct VenvState {
    lib: BTreeMap<PathBuf, Stamp>,
    bin: BTreeMap<PathBuf, Stamp>,
    freeze: String,
}

fn venv_state(world: &World) -> VenvState {
    VenvState {
        lib: snapshot(&world.venv.join("lib")),
        bin: snapshot(&world.venv.join("bin")),
        freeze: world.freeze(),
    }
}

#[test]
fn a_repair_that_cannot_get_its_packages_changes_nothing() {
    let world = World::with_app();
    world.write(
        world.site("lib/core.py"),
        format!(
            "{}# spoiled\n",
            fs::read_to_string(world.site("lib/core.py")).unwrap()
        ),
    );
    fs::remove_file(world.path("wheels/lib-1.0-py3-none-any.whl")).unwrap();
    world.add(Wheel::lib("2.0"));
    let before = venv_state(&world);
    world
        .up()
        .fails(3, "package-not-found")
        .says("clean copy of lib 1.0");
    assert!(venv_state(&world) == before && world.app_works());

    symlink(&tools::other_python().path, world.path("bin/python")).unwrap();
    world.profile(&format!(
        "python = \"3.{}\"\npackages = [\"app==1.0\", \"unobtainable\"]",
        tools::other_python().minor
    ));
    world.up().fails(3, "package-not-found");
    assert!(venv_state(&world) == before && world.app_works());
}

#[test]
fn a_package_of_the_users_that_cannot_be_mended_is_only_a_warning() {
    let world = World::with_app();
    add_users_things(&world);
    world.replace(world.site("mine/__init__.py"), "VERSION = 'patched'");
    world
        .up()
        .succeeds()
        .says("warning: your own package mine 1.0 is damaged");
    assert_eq!(
        world.python("import mine; print(mine.VERSION)").unwrap(),
        "patched"
    );
}

#[test]
fn what_the_user_upgrades_or_removes_stays_so() {
    let world = World::with_app();
    add_users_things(&world);
    world.up().succeeds();
    world.add(Wheel::lib("2.0"));
    world.pip(&["install", "lib==2.0"]);
    world.pip(&["uninstall", "native"]);
    assert_eq!(
        world.up().succeeds().ids("steps", "changed"),
        ["freeze", "receipt"]
    );
    assert!(world.freeze().contains("lib==2.0") && !world.freeze().contains("native"));
}

#[test]
fn a_change_of_profile_applies_just_the_difference() {
    let world = World::with_app();
    for wheel in [
        Wheel::new("old", "1.0").requires("base"),
        Wheel::new("base", "1.0"),
        Wheel::new("new", "1.0"),
        Wheel::lib("2.0"),
    ] {
        world.add(wheel);
    }
    world.add(Wheel::new("mine", "1.0").requires("base"));
    let before = snapshot(&world.site("lib-1.0.dist-info"));
    world.profile("packages = [\"app==1.0\", \"old\"]");
    world.up().succeeds();
    world.pip(&["install", "mine"]);
    world.profile("packages = [\"app==1.0\", \"new\"]");
    world
        .up()
        .succeeds()
        .says("installed new==1.0; removed old");
    assert_eq!(
        world.freeze(),
        "app==1.0\nbase==1.0\nlib==1.0\nmine==1.0\nnew==1.0\n"
    );
    assert_eq!(snapshot(&world.site("lib-1.0.dist-info")), before);
}

#[test]
fn a_dropped_package_is_removed_although_its_metadata_is_beyond_repair() {
    let world = World::with_app();
    fs::remove_file(world.site("app-1.0.dist-info/METADATA")).unwrap();
    fs::remove_file(world.path("wheels/app-1.0-py3-none-any.whl")).unwrap();
    world.profile("packages = [\"lib\"]");
    world.up().succeeds().says("removed app");
    assert_eq!(world.python("import app"), None);
}

#[test]
fn a_venv_made_by_a_script_is_adopted_without_reinstalling() {
    let world = World::new();
    crate::extensions::prepare(&world);
    world
        .run("uv", &["venv", "--no-project", "venv"])
        .succeeds();
    world.pip(&["install", "torch"]);
    world.pip(&["install", "--no-build-isolation", "--no-deps", "./tiny"]);
    world.write("venv.freeze.txt", world.pip(&["freeze"]).stdout);
    let packages = || ["torch", "tiny"].map(|name| snapshot(&world.site(name)));
    let before = packages();
    assert_eq!(world.up().succeeds().ids("steps", "changed"), ["receipt"]);
    world.up().changes_nothing();
    assert_eq!(packages(), before);

    world.gpu("NVIDIA H100", "9.0", "580.65");
    assert!(
        world
            .up()
            .succeeds()
            .ids("steps", "changed")
            .contains(&"extension:tiny".into())
    );
}

#[test]
fn a_venv_made_by_the_standard_library_is_adopted() {
    let world = World::new();
    world.add_app();
    world
        .run(
            "python3",
            &["-m", "venv", "--without-pip", "--copies", "venv"],
        )
        .succeeds();
    world.pip(&["install", "app"]);
    assert_eq!(
        world.up().succeeds().ids("steps", "changed"),
        ["freeze", "receipt"]
    );
    world.up().changes_nothing();
}
