//! `build = "inherit"`: libraries beside another environment's torch, which is never replaced or hidden.

use std::path::PathBuf;

use crate::support::{NGC_TORCH, TORCH, Wheel, World, snapshot, tools};

const INHERIT: &str = "[torch]\nbuild = \"inherit\"\n[verify]\nchecks = [\"libraries\"]\n";

fn base_site(world: &World) -> PathBuf {
    world.path(&format!(
        "site é/lib/python3.{}/site-packages",
        tools::python().minor
    ))
}

/// Makes a machine with a site's venv first on PATH. The wheelhouse has a newer copy of everything in that venv.
pub(crate) fn with_site(packages: &str) -> World {
    let mut world = World::new();
    world
        .run("uv", &["venv", "--python", "python3", "site é"])
        .succeeds();
    let own = [
        Wheel::ngc_torch(NGC_TORCH),
        Wheel::new("torchvision", "0.23.0a0+428a54c9").requires("torch"),
        Wheel::new("pytorch-triton", "3.3.1+gitc8757738"),
        Wheel::new("numpy", "1.26.4"),
        Wheel::lib("1.0"),
    ];
    world.install_into(&base_site(&world), &own);
    world.set(
        "PATH",
        format!(
            "{}:{}",
            world.path("site é/bin").display(),
            world.env["PATH"]
        ),
    );
    world.add(Wheel::torch("2.14.0", Some("13.0")));
    for wheel in [
        Wheel::new("triton", "3.8.0"),
        Wheel::new("torchvision", "0.29.0"),
        Wheel::new("numpy", "2.5.0"),
        Wheel::lib("2.0"),
    ] {
        world.add(wheel);
    }
    world.add(
        Wheel::app("1.0")
            .requires("torch>=2.4")
            .requires("triton")
            .requires("torchvision")
            .requires("numpy"),
    );
    world.profile(&format!("packages = [{packages}]\n{INHERIT}"));
    world
}

#[track_caller]
pub(crate) fn assert_imports_the_sites_torch(world: &World) {
    let file = world.python("import torch; print(torch.__file__)").unwrap();
    assert_eq!(
        PathBuf::from(file),
        base_site(world).join("torch/__init__.py")
    );
}

#[test]
fn only_what_the_site_lacks_is_installed_and_the_site_is_untouched() {
    let world = with_site("\"app\"");
    let before = snapshot(&world.path("site é"));
    let report = world.up_and(&[]).succeeds().json();
    assert_eq!(
        report["torch"],
        serde_json::json!({"version": "2.8.0a0+34c6371d24.nv25.8", "build": "inherit", "device": "cpu"})
    );
    assert_eq!(world.freeze(), "app==1.0\n");
    assert!(world.app_works());
    assert_imports_the_sites_torch(&world);
    assert_eq!(
        world.stdout_of("bin/torchrun", &[]).unwrap(),
        world.venv.to_str().unwrap()
    );
    assert_eq!(
        world.up().changes_nothing().json()["warnings"],
        serde_json::json!([])
    );

    world.profile(&format!("packages = [\"app\", \"lib>=2\"]\n{INHERIT}"));
    world.up().succeeds();
    assert_eq!(world.freeze(), "app==1.0\nlib==2.0\n");
    assert_eq!(snapshot(&world.path("site é")), before);
}

#[test]
fn a_conflict_names_the_package() {
    let world = with_site("\"middle\"");
    world.add(Wheel::new("middle", "1.0").requires("greedy"));
    for need in ["torch==2.14.0", "torchvision==0.29.0", "triton==3.8.0"] {
        world.add(Wheel::new("greedy", "1.0").requires(need));
        let output = world.up().fails(3, "no-solution");
        assert!(
            output.json()["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with(&format!("greedy needs {need}, but")),
            "{}",
            output.stderr
        );
        world.run("uv", &["cache", "clean"]).succeeds();
    }
    world.profile(&format!("packages = [\"torch==2.14.0\"]\n{INHERIT}"));
    world
        .up()
        .fails(3, "no-solution")
        .says("the profile asks for torch==2.14.0");
    world.profile(&format!("packages = [\"numpy>=2\"]\n{INHERIT}"));
    world.up().fails(3, "no-solution").says("numpy<2");
    assert_imports_the_sites_torch(&world);
}

#[test]
fn a_torch_that_hides_the_inherited_one_fails_the_check_and_is_removed() {
    let world = with_site("\"app\"");
    world.up().succeeds();
    world.pip(&["install", "torch", "triton"]);
    world
        .torchup(&["verify", "--venv", "venv"])
        .exits(1)
        .says("torch is imported from");
    world.up_and(&[]).succeeds().says("hides the inherited one");
    assert_eq!(world.freeze(), "app==1.0\n");

    let stray = world.write(world.site("torch.py"), "mine");
    std::fs::remove_file(world.site("zz_torchup_inherit.pth")).unwrap();
    std::fs::remove_file(world.venv.join("bin/torchrun")).unwrap();
    assert!(world.up().succeeds().json()["saved"].is_string() && !stray.exists());
    assert_imports_the_sites_torch(&world);
    assert!(world.stdout_of("bin/torchrun", &[]).is_some());
}

#[test]
fn a_change_in_the_site_is_noticed_and_made_up_for() {
    let world = with_site("\"app\"");
    world.up().succeeds();
    world
        .run(
            "uv",
            &["pip", "uninstall", "--python", "site é/bin/python", "lib"],
        )
        .succeeds();
    world.install_into(&base_site(&world), &[Wheel::ngc_torch("2.9.0a0+145a3a7")]);
    world
        .up()
        .succeeds()
        .says("the inherited torch was 2.8.0a0");
    assert_eq!(world.freeze(), "app==1.0\nlib==2.0\n");
}

#[test]
fn a_venv_goes_from_its_own_torch_to_an_inherited_one_and_back() {
    let world = with_site("");
    world.add(Wheel::torch("2.13.0", Some("13.0")).requires("lib>=2"));
    world.profile(TORCH);
    world.up().succeeds();
    world
        .up_and(&["--no-verify", "--torch-build", "inherit"])
        .succeeds();
    assert_eq!(world.freeze(), "");
    assert_imports_the_sites_torch(&world);
    world.up().succeeds().says("no longer inherited");
    assert_eq!(world.freeze(), "lib==2.0\ntorch==2.13.0\n");
    assert!(
        world.python("import torchvision").is_none() && !world.venv.join("bin/torchrun").exists()
    );
}

#[test]
fn nothing_to_inherit_or_a_cpu_torch_beside_a_gpu_is_refused() {
    let world = World::new();
    world.profile(INHERIT);
    world.up().fails(3, "no-torch-to-inherit");
    assert!(!world.venv.exists());

    world
        .run("uv", &["venv", "--python", "python3", "site é"])
        .succeeds();
    world.install_into(&base_site(&world), &[Wheel::torch("2.13.0+cpu", None)]);
    world.profile("[torch]\nbuild = \"inherit\"\npython = \"site é/bin/python\"");
    world.up().succeeds();
    world.gpu("NVIDIA H100", "9.0", "580.65");
    world.up().fails(3, "cpu-only-torch");
}
