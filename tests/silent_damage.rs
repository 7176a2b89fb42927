//! Damage that leaves every file matching its RECORD: `doctor` reports it, and `up` mends it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use crate::support::{Output, Wheel, World, tools};

const SCRIPT: &str = "#!/bin/sh\necho ran\n";

/// Asserts that both commands say `words`, and that nothing is left to do or to find afterwards.
#[track_caller]
fn is_found_and_mended(world: &World, words: &str) -> Output {
    world.examine().exits(1).says(words);
    let output = world.up().succeeds().says(words);
    world.examine().succeeds();
    world.up().changes_nothing();
    output
}

fn mode_of(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_lost_run_bit_comes_back_without_a_wheel_or_uv() {
    let world = World::new();
    world.add(
        Wheel::new("tool", "1.0")
            .program("tool/bin/assembler", SCRIPT)
            .program("tool/helpers/start.sh", SCRIPT)
            .file("tool/bin/sample", SCRIPT)
            .file("tool/main.py", "#!/usr/bin/env python\n"),
    );
    world.profile("packages = [\"tool\"]");
    world.up().succeeds();
    fs::remove_file(world.path("bin/uv")).unwrap();
    for name in ["tool/bin/assembler", "tool/helpers/start.sh"] {
        set_mode(&world.site(name), 0o640);
        let output = is_found_and_mended(&world, &format!("{name} is not executable"));
        assert_eq!(output.json()["plan"][0]["action"], "make-executable");
        assert_eq!(mode_of(&world.site(name)), 0o750);
    }
    for name in ["tool/bin/sample", "tool/main.py"] {
        assert_eq!(mode_of(&world.site(name)) & 0o111, 0);
    }
}

#[test]
fn a_compiled_program_needs_its_run_bit_in_anyones_venv() {
    let mut world = World::new();
    let machine_code = fs::read(tools::find_program("true").unwrap()).unwrap();
    world.add(
        Wheel::new("tool", "1.0")
            .program("tool/bin/true", machine_code)
            .file("tool/bin/libanswer.so", tools::shared_library())
            .file("tool/bin/sample.sh", SCRIPT),
    );
    let _index = world.foreign_venv(&["tool"]);
    world.examine().succeeds();
    set_mode(&world.site("tool/bin/true"), 0o644);
    let fix = world.examine().exits(1).fix_with("chmod");
    world.bash(&fix).succeeds();
    world.examine().succeeds();
}

#[test]
fn a_leftover_that_hides_a_module_inside_a_package_is_moved_aside() {
    let world = World::with_app();
    let suffix = world.python("import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))");
    let library = format!("lib/core{}", suffix.unwrap());
    let harmless = [
        "lib/core.cpython-27-other.so",
        "lib/core.py.orig",
        "lib/notes.py",
    ];
    for name in harmless {
        world.write(world.site(name), "");
    }
    // An empty folder hides nothing, until it becomes a package.
    fs::create_dir(world.site("lib/core")).unwrap();
    world.up().changes_nothing();

    for name in ["lib/core/__init__.py", &library, "lib/__init__.abi3.so"] {
        let file = world.write(world.site(name), "left over");
        assert!(!world.app_works());
        let output = is_found_and_mended(&world, "shadows `lib.");
        assert_eq!(output.saved(&world.venv, &file), "left over");
        assert!(world.app_works());
    }
    assert!(harmless.iter().all(|name| world.site(name).exists()));
}

#[test]
fn an_activation_script_is_replaced_if_it_is_cut_and_kept_if_it_was_added_to() {
    let world = World::with_app();
    for name in ["activate", "activate.fish", "activate_this.py"] {
        let script = world.venv.join("bin").join(name);
        let whole = fs::read(&script).unwrap();
        world.write(&script, &whole[..whole.len() * 2 / 3]);
        is_found_and_mended(&world, &format!("bin/{name} is cut short or garbled"));
        assert_eq!(fs::read(&script).unwrap(), whole);
    }
    let activate = world.venv.join("bin/activate");
    let edited = fs::read_to_string(&activate).unwrap() + "export TEAM=\"Ada's\"";
    world.write(&activate, edited);
    world.examine().succeeds();
    world.up().changes_nothing();
}

#[test]
fn a_link_to_another_python_is_replaced() {
    let world = World::with_app();
    for name in [
        "bin/python3".to_owned(),
        format!("bin/python3.{}", tools::python().minor),
    ] {
        fs::remove_file(world.venv.join(&name)).unwrap();
        symlink(&tools::other_python().path, world.venv.join(&name)).unwrap();
        is_found_and_mended(&world, &format!("{name} leads to another Python"));
        assert!(world.stdout_of(&name, &["-c", "import app"]).is_some());
    }
}

#[test]
fn a_script_whose_python_is_gone_is_pointed_at_the_venvs() {
    let world = World::with_app();
    let root = world.root.display();
    let venv = world.venv.display();
    let beside = r#""$(dirname -- "$(realpath -- "$0")")"/'python3.7'"#;
    let for_the_system = "#!/usr/bin/python1.5\n";
    let other = world.write("venv/bin/other", for_the_system);
    for shebang in [
        format!("#!{venv}/bin/python3.7 -E"),
        format!("#!/bin/sh\n'''exec' '{root}/old venv/bin/python' \"$0\" \"$@\"\n' '''"),
        format!("#!/bin/sh\n'''exec' {beside} \"$0\" \"$@\"\n' '''"),
    ] {
        let script = world.write(
            "venv/bin/mine",
            format!("{shebang}\nimport app; print(app.VERSION)\n"),
        );
        set_mode(&script, 0o755);
        is_found_and_mended(&world, "bin/mine names a Python that is not there");
        assert_eq!(world.stdout_of("bin/mine", &[]).unwrap(), "1.0");
    }
    assert_eq!(fs::read_to_string(other).unwrap(), for_the_system);
}
