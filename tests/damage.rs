//! Each kind of damage: the venv provably breaks, a dry run sees it and writes nothing, and `up` mends it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use crate::support::{Output, Server, TORCH, Wheel, World, copy_tree, snapshot, tools};

/// Says whether all that a user could rely on is in order: the script, and each package's metadata.
fn is_healthy(world: &World) -> bool {
    let metadata = "from importlib.metadata import *; \
        print(sorted((d.name, d.version, any(f.name in ('cli.py', 'core.py') for f in d.files), bool(d.read_text('INSTALLER'))) for d in distributions()))";
    world.app_works()
        && world.python(metadata).as_deref()
            == Some("[('app', '1.0', True, True), ('lib', '1.0', True, True)]")
}

/// Damages a healthy venv, and asserts that `up` says `words` and mends it.
#[track_caller]
fn mends(words: &str, damage: impl FnOnce(&mut World)) -> (World, Output) {
    let mut world = World::with_app();
    assert!(is_healthy(&world));
    world.up().changes_nothing();
    // Newer releases appear, and must not be picked up.
    world.add(Wheel::lib("2.0"));
    world.add(Wheel::app("2.0"));
    damage(&mut world);
    assert!(!is_healthy(&world), "the damage broke nothing");

    let before = snapshot(&world.root);
    assert!(
        !world
            .up_and(&["--dry-run"])
            .succeeds()
            .says(words)
            .ids("steps", "planned")
            .is_empty()
    );
    assert_eq!(snapshot(&world.root), before);

    let output = world.up().succeeds().says(words);
    assert!(is_healthy(&world), "{}", output.stderr);
    assert_eq!(world.freeze(), "app==1.0\nlib==1.0\n");
    world.up_and(&["--no-verify", "--deep"]).changes_nothing();
    (world, output)
}

fn edited(world: &World, file: &str, from: &str, to: &str) -> String {
    fs::read_to_string(world.site(file))
        .unwrap()
        .replace(from, to)
}

#[test]
fn a_library_deleted_and_only_it_is_replaced() {
    let mut before = Default::default();
    let (world, _) = mends("lib/libanswer.so is missing", |world| {
        fs::remove_file(world.site("lib/libanswer.so")).unwrap();
        before = (
            snapshot(&world.site("app-1.0.dist-info")),
            world.site("lib/core.py").metadata().unwrap().ino(),
        );
    });
    assert_eq!(
        (
            snapshot(&world.site("app-1.0.dist-info")),
            world.site("lib/core.py").metadata().unwrap().ino()
        ),
        before
    );
}

#[test]
fn a_library_cut_short() {
    mends("has 100 bytes", |world| {
        world.replace(
            world.site("lib/libanswer.so"),
            &tools::shared_library()[..100],
        )
    });
}

#[test]
fn a_source_edited_is_saved() {
    let (world, output) = mends("lib/core.py has", |world| {
        world.replace(world.site("lib/core.py"), "my work")
    });
    assert_eq!(
        output.saved(&world.venv, &world.site("lib/core.py")),
        "my work"
    );
}

#[test]
fn a_source_edited_at_the_same_size_and_time() {
    mends("lib/core.py was changed", |world| {
        let file = world.site("lib/core.py");
        let text = edited(world, "lib/core.py", "+ 0", "+ 1");
        let time = file.metadata().unwrap().modified().unwrap();
        world.write(&file, text);
        fs::File::options()
            .write(true)
            .open(file)
            .unwrap()
            .set_modified(time)
            .unwrap();
        // Python then compiles the edit, and would go on trusting that bytecode.
        fs::remove_dir_all(world.site("lib/__pycache__")).unwrap();
    });
}

#[test]
fn a_package_folder_gone() {
    mends("lib/__init__.py is missing", |world| {
        fs::remove_dir_all(world.site("lib")).unwrap()
    });
}

#[test]
fn a_corrupt_pyc() {
    let corruptions: [fn(&mut Vec<u8>); 2] =
        [|bytes| bytes.truncate(60), |bytes| bytes[40..].fill(0)];
    for corrupt in corruptions {
        mends("is corrupt", |world| {
            let file = world.site(&format!(
                "lib/__pycache__/core.cpython-3{}.pyc",
                tools::python().minor
            ));
            let mut bytes = fs::read(&file).unwrap();
            corrupt(&mut bytes);
            world.write(file, bytes);
        });
    }
}

#[test]
fn a_console_script_gone_or_not_executable() {
    mends("bin/app is missing", |world| {
        fs::remove_file(world.venv.join("bin/app")).unwrap()
    });
    mends("is not executable", |world| {
        fs::set_permissions(world.venv.join("bin/app"), PermissionsExt::from_mode(0o644)).unwrap()
    });
}

#[test]
fn record_missing_or_cut() {
    let record = "lib-1.0.dist-info/RECORD";
    mends("RECORD is missing", |world| {
        fs::remove_file(world.site(record)).unwrap()
    });
    mends("RECORD is cut short", |world| {
        world.replace(world.site(record), &edited(world, record, "", "")[..100])
    });
    mends("RECORD is incomplete", |world| {
        world.replace(
            world.site(record),
            edited(world, record, "", "")
                .split("lib/core.py")
                .next()
                .unwrap(),
        )
    });
}

#[test]
fn dist_info_missing() {
    let (world, output) = mends("lib-1.0.dist-info is missing", |world| {
        fs::remove_dir_all(world.site("lib-1.0.dist-info")).unwrap();
        world.replace(world.site("lib/core.py"), "my work");
    });
    assert_eq!(
        output.saved(&world.venv, &world.site("lib/core.py")),
        "my work"
    );
}

#[test]
fn dist_info_doubled() {
    let (world, _) = mends("one of several dist-info folders", |world| {
        copy_tree(&world.site("lib-1.0.dist-info"), &world.path("kept"));
        world.add(Wheel::lib("3.0").file("lib/new/only_in_three.py", ""));
        world.pip(&["install", "lib==3.0"]);
        copy_tree(&world.path("kept"), &world.site("lib-1.0.dist-info"));
    });
    assert!(!world.site("lib/new").exists());
}

#[test]
fn metadata_garbled() {
    mends("METADATA is missing or garbled", |world| {
        world.replace(world.site("app-1.0.dist-info/METADATA"), [0; 50])
    });
}

#[test]
fn a_half_finished_install() {
    mends("the install was cut off", |world| {
        fs::remove_file(world.site("app-1.0.dist-info/INSTALLER")).unwrap();
        fs::remove_file(world.venv.join("bin/app")).unwrap();
    });
}

#[test]
fn the_receipt_missing_or_garbled_hides_nothing() {
    for receipt in [None, Some("{\"format\": 1, \"compl")] {
        mends("lib is missing, which app needs", |world| {
            fs::remove_dir_all(world.venv.join(".torchup")).unwrap();
            if let Some(text) = receipt {
                world.write("venv/.torchup/receipt.json", text);
            }
            world.pip(&["uninstall", "lib"]);
        });
    }
}

#[test]
fn pyvenv_cfg_gone_and_the_base_python_is_spared() {
    let (world, _) = mends("pyvenv.cfg is missing", |world| {
        world.pip(&["uninstall", "lib"]);
        fs::remove_file(world.venv.join("pyvenv.cfg")).unwrap();
        fs::remove_dir_all(world.venv.join(".torchup")).unwrap();
    });
    world
        .run(&tools::python().path, &["-I", "-c", "import lib.core"])
        .exits(1);
}

#[test]
fn a_dangling_or_wrong_interpreter() {
    for (target, words) in [
        ("/gone/python3".as_ref(), "/gone/python3, is gone"),
        (
            tools::other_python().path.as_path(),
            "its packages were installed for",
        ),
    ] {
        mends(words, |world| {
            fs::remove_file(world.venv.join("bin/python")).unwrap();
            symlink(target, world.venv.join("bin/python")).unwrap();
        });
    }
}

#[test]
fn the_venv_moved_needs_no_packages() {
    mends("moved or copied", |world| {
        fs::rename(&world.venv, world.path("new place")).unwrap();
        world.venv = world.path("new place");
        fs::remove_dir_all(world.path("wheels")).unwrap();
        fs::create_dir(world.path("wheels")).unwrap();
    });
}

#[test]
fn the_venv_copied_and_the_original_is_spared() {
    let (mut world, _) = mends("moved or copied", |world| {
        copy_tree(&world.venv, &world.path("copy"));
        world.venv = world.path("copy");
    });
    let activated = world
        .run("bash", &["-c", ". copy/bin/activate; echo $VIRTUAL_ENV"])
        .stdout;
    assert_eq!(activated.trim(), world.venv.to_str().unwrap());
    world.venv = world.path("venv");
    assert!(is_healthy(&world));
}

#[test]
fn a_pinned_package_up_or_downgraded() {
    for version in ["2.0", "0.9"] {
        mends(
            &format!("app is {version}, but the profile needs app==1.0"),
            |world| {
                world.add(Wheel::app("0.9"));
                world.pip(&["install", &format!("app=={version}")]);
            },
        );
    }
}

#[test]
fn a_dependency_removed() {
    mends("lib is missing, which app needs", |world| {
        world.pip(&["uninstall", "lib"]);
    });
}

/// Returns the versions of the installed torch and of its CUDA.
fn installed_build(world: &World) -> String {
    world
        .python("from torch.version import *; import torch; print(torch.VERSION, cuda)")
        .unwrap()
}

#[test]
fn torch_replaced_by_another_version_or_the_cpu_build() {
    let world = World::new();
    world.gpu("NVIDIA H100", "9.0", "580.65");
    world.profile(TORCH);
    for (version, cuda) in [
        ("2.13.0", Some("13.0")),
        ("2.13.0+cpu", None),
        ("2.12.0", Some("13.0")),
    ] {
        world.add(Wheel::torch(version, cuda));
    }
    let unlabelled = Wheel::torch("2.13.0", None).write(&world.path("elsewhere"));
    world.up().succeeds();
    for (intruder, words) in [
        ("torch==2.12.0", "not 2.13.0"),
        ("torch==2.13.0+cpu", "the cpu build"),
        (unlabelled.to_str().unwrap(), "the cpu build"),
    ] {
        world.pip(&["install", "--reinstall", intruder]);
        assert_ne!(installed_build(&world), "2.13.0 13.0");
        world.up().succeeds().says(words);
        assert_eq!(installed_build(&world), "2.13.0 13.0");
    }
}

#[test]
fn nccl_for_another_cuda_installed_over_torchs_and_removed_again() {
    let world = World::new();
    world.add(Wheel::torch("2.13.0", Some("13.0")).requires("nvidia-nccl-cu13"));
    for major in [12, 13] {
        world.add(
            Wheel::new(&format!("nvidia-nccl-cu{major}"), "2.0")
                .file("nvidia/nccl.py", format!("print({major})")),
        );
    }
    world.profile(TORCH);
    world.up().succeeds();
    for (verb, words) in [
        ("install", "was overwritten by nvidia-nccl-cu12"),
        ("uninstall", "nvidia/nccl.py is missing"),
    ] {
        world.pip(&[verb, "nvidia-nccl-cu12"]);
        let _ = fs::remove_dir_all(world.site("nvidia/__pycache__"));
        assert_ne!(world.python("import nvidia.nccl").as_deref(), Some("13"));
        world.up().succeeds().says(words);
        assert_eq!(world.python("import nvidia.nccl").as_deref(), Some("13"));
        world.up().changes_nothing();
    }
}

#[test]
fn damage_through_the_hard_link_is_cleared_from_uvs_cache() {
    let mut world = World::new();
    world.add_app();
    let server = Server::new(&world.root, None);
    world.set("UV_DEFAULT_INDEX", format!("{}/wheels", server.url));
    world.set("UV_LINK_MODE", "hardlink");
    world.up_online().succeeds();
    for next_venv in ["venv", "sibling"] {
        world.write(world.site("lib/core.py"), "spoiled");
        world
            .run(
                "uv",
                &[
                    "pip",
                    "install",
                    "--python",
                    "venv/bin/python",
                    "--reinstall",
                    "lib",
                ],
            )
            .succeeds();
        assert!(!world.app_works(), "uv alone mended it");
        world.venv = world.path(next_venv);
        world.up_online().succeeds().says("lib/core.py has 7 bytes");
        assert!(world.app_works());
    }
    assert_eq!(
        world
            .run("grep", &["-rlx", "spoiled", "home/.cache/uv"])
            .stdout,
        ""
    );
}

/// Returns a world whose `lib` is too large to be hashed when it is new, and the path of that wheel.
fn with_a_large_file() -> (World, std::path::PathBuf) {
    let mut world = World::new();
    world.add_app();
    let wheel = world.add(Wheel::lib("9.0").file("lib/large.bin", vec![7; 16 << 20]));
    world.set("UV_LINK_MODE", "hardlink");
    (world, wheel)
}

fn flip_the_middle_byte(file: &std::path::Path) {
    let mut bytes = std::fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(file, bytes).unwrap();
}

#[test]
fn a_large_file_is_hashed_unless_it_was_just_unpacked() {
    for mode in ["hardlink", "copy"] {
        let (mut world, _) = with_a_large_file();
        let _server = world.serve_wheels(None);
        world.up_online().succeeds();
        flip_the_middle_byte(&world.site("lib/large.bin"));
        std::fs::remove_dir_all(&world.venv).unwrap();
        world.set("UV_LINK_MODE", mode);
        world
            .up_online()
            .succeeds()
            .says("lib/large.bin was changed");
        assert!(
            std::fs::read(world.site("lib/large.bin"))
                .unwrap()
                .iter()
                .all(|&byte| byte == 7)
        );
    }
}

#[test]
fn uv_refuses_a_large_file_that_was_damaged_on_its_way() {
    let (mut world, wheel) = with_a_large_file();
    flip_the_middle_byte(&wheel);
    world.up().exits(3).says("CRC");
    let _server = world.serve_wheels(None);
    world.up_online().exits(3);
    assert!(!world.site("lib/large.bin").exists());
}

#[test]
fn a_stray_pth_that_shadows_a_package_is_moved_aside() {
    let (world, output) = mends("dev.pth shadows `lib`", |world| {
        world.write("checkout/lib.py", "");
        world.write(
            world.site("dev.pth"),
            format!(
                "import sys; sys.path.insert(0, '{}')",
                world.path("checkout").display()
            ),
        );
    });
    assert!(
        output
            .saved(&world.venv, &world.site("dev.pth"))
            .contains("checkout")
    );
}

#[test]
fn a_stray_module_is_moved_only_where_it_wins() {
    let world = World::with_app();
    world.add(Wheel::new("single", "1.0").file("one.py", "OK = 1"));
    world.profile("packages = [\"app==1.0\", \"single\"]");
    world.up().succeeds();
    let harmless = ["lib.py", "mine.py", "extra.pth", "hook.pth"].map(|name| {
        world.write(
            world.site(name),
            if name == "extra.pth" {
                "/opt/x"
            } else {
                "import os"
            },
        )
    });
    world.write(world.site("one/__init__.py"), "");
    assert_eq!(world.python("from one import OK"), None);
    world
        .up()
        .succeeds()
        .says("one shadows `one` of single")
        .says("warning: lib.py")
        .says("warning: extra.pth")
        .says("warning: hook.pth");
    assert!(
        world.python("from one import OK").is_some() && harmless.iter().all(|file| file.exists())
    );
}

#[test]
fn a_failed_check_brings_one_deep_audit() {
    let world = World::with_app();
    // Two packages may share a file, so the quick audit lets this pass.
    world.add(Wheel::new("clash", "1.0").file("app/__init__.py", "raise ImportError('clash')"));
    world.pip(&["install", "clash"]);
    world.up().succeeds();
    assert!(!world.app_works());
    let output = world
        .up_and(&[])
        .succeeds()
        .says("hashing every file")
        .says("was overwritten by clash");
    assert_eq!(output.ids("checks", "pass"), ["libraries"]);
    assert!(world.app_works());
}

#[test]
fn a_healthy_venv_gives_no_finding() {
    let mut world = World::new();
    let mut misrecorded = Wheel::new("sloppy", "1.0");
    misrecorded.misrecorded = Some("sloppy/__init__.py");
    world.add(misrecorded);
    let odd = Wheel::new("odd", "1.0")
        .file("odd/_vendor/x-1.dist-info/RECORD", "gone.py,,\n")
        .file("odd/a,b \"c\".txt", "");
    world.add(
        odd.file("odd-1.0.data/data/share/odd.txt", "")
            .file("odd-1.0.data/headers/odd.h", "")
            .file("both.py", "1"),
    );
    world.add(Wheel::new("twin", "1.0").file("both.py", "22"));
    world.profile("packages = [\"odd\", \"twin\", \"sloppy\"]");
    world
        .up_and(&[])
        .succeeds()
        .says("does not match its own RECORD");
    world.venv = world.path("sibling");
    world.up().succeeds();
    world.venv = world.path("venv");
    assert_eq!(
        world.up().changes_nothing().json()["warnings"],
        serde_json::json!([])
    );
    world.up_and(&["--deep"]).changes_nothing();
}

#[test]
fn real_bytecode_of_every_python_is_sound() {
    for python in tools::pythons() {
        let world = World::new();
        symlink(&python.path, world.path("bin/python")).unwrap();
        let constants = "X = (1j, 2.5, 10**40, -10**40, b'b', 'é', ..., None)\ndef f(a):\n    return a in {1, 2} or a[1:2] or (lambda: a)\n";
        let library = python
            .path
            .ancestors()
            .nth(2)
            .unwrap()
            .join(format!("lib/python3.{}/typing.py", python.minor));
        world.add(
            Wheel::new("rich", "1.0")
                .file("rich/constants.py", constants)
                .file("rich/large.py", fs::read(library).unwrap()),
        );
        world.profile(&format!(
            "python = \"3.{}\"\npackages = [\"rich\"]",
            python.minor
        ));
        world.up().succeeds();
        world
            .stdout_of("bin/python", &["-m", "compileall", "-q", "venv/lib"])
            .unwrap();
        world.up().changes_nothing();
    }
}
