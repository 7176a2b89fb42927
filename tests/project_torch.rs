//! The torch that a project or a profile gets, where only the packages themselves can tell.

use crate::support::{Server, Wheel, World};

/// Makes an H100 whose driver is too old for the default index's torch, and indexes with three releases.
fn served() -> (World, Server) {
    let mut world = World::for_project();
    world.gpu("NVIDIA H100", "9.0", "570.86");
    for (torch, vision) in [
        ("2.11.0", "0.26.0"),
        ("2.12.0", "0.27.0"),
        ("2.13.0", "0.28.0"),
    ] {
        let special = world.path("whl/cu126");
        world.add(Wheel::torch(torch, Some("13.0")));
        Wheel::torch(&format!("{torch}+cu126"), Some("12.6")).write(&special);
        world.add(Wheel::new("torchvision", vision).requires(&format!("torch=={torch}")));
        Wheel::new("torchvision", &format!("{vision}+cu126"))
            .requires(&format!("torch=={torch}"))
            .write(&special);
    }
    world.add(Wheel::new("server", "0.2.5").requires("torch>=2"));
    world.add(Wheel::new("server", "0.20.0").requires("torch==2.12.0"));
    world.add(Wheel::new("models", "1.0").requires("torchvision"));
    let server = world.serve_wheels(None);
    world.set("TORCHUP_TORCH_INDEX", format!("{}/whl", server.url));
    (world, server)
}

fn has_downloaded(server: &Server, wheel: &str) -> bool {
    server.requests().iter().any(|path| path.contains(wheel))
}

#[test]
fn a_torch_that_a_package_pulls_in_gets_the_right_build() {
    let (world, _server) = served();
    world.write("repo/torchup.toml", "packages = ['models']");
    let output = world.in_repo(&["up", "."]).succeeds();
    assert_eq!(output.json()["torch"]["build"], "cu126");
    assert_eq!(
        output.changes(),
        [
            "models - 1.0",
            "torch - 2.13.0+cu126",
            "torchvision - 0.28.0+cu126"
        ]
    );
    world.in_repo(&["up"]).changes_nothing();

    // The checks cannot pass with this stand-in, so a failure shows that they ran.
    let checked = world
        .torchup(&[
            "verify",
            "--json",
            "--venv",
            "repo/.venv",
            "--only",
            "device",
        ])
        .exits(1);
    assert_eq!(checked.ids("checks", "fail"), ["device"]);
    world.in_repo(&["remove", "models"]).succeeds();
    assert_eq!(world.project_freeze(), "");
}

#[test]
fn a_package_that_is_tied_to_one_torch_limits_an_open_release() {
    let (world, _server) = served();
    world.write("repo/requirements.txt", "torch>=2.4\ntorchvision\n");
    world.in_repo(&["up", "."]).succeeds();
    assert_eq!(
        world.project_freeze(),
        "torch==2.13.0+cu126, torchvision==0.28.0+cu126"
    );
    world
        .in_repo(&["add", "server"])
        .succeeds()
        .says("using torch 2.12.0 in place of 2.13.0, which cannot be had together with `server`");
    assert_eq!(
        world.project_freeze(),
        "server==0.20.0, torch==2.12.0+cu126, torchvision==0.27.0+cu126"
    );
    world.in_repo(&["up"]).changes_nothing();
    world.in_repo(&["rollback"]).succeeds();
    world.in_repo(&["up"]).changes_nothing();
    assert!(world.project_freeze().starts_with("torch==2.13.0"));
}

#[test]
fn a_pinned_torch_that_holds_a_package_far_back_says_so() {
    let (world, _server) = served();
    world.profile("packages = ['server', 'torch==2.13.0']");
    let words = "holds server back to 0.2.5 from 0.20.0";
    world
        .torchup(&["lock", "--profile", "profile.toml"])
        .succeeds()
        .says(words)
        .says("allow torch 2.12.0");
    assert!(world.read("pylock.toml").contains("2.13.0+cu126"));

    world.profile("packages = ['server']\ntorch.version = '>=2.11'");
    world
        .torchup(&["lock", "--profile", "profile.toml"])
        .succeeds();
    assert!(world.read("pylock.toml").contains("server-0.20.0"));
}

#[test]
fn packages_that_go_with_no_allowed_torch_are_refused_before_the_venv_is_made() {
    let (world, _server) = served();
    world.write("repo/requirements.txt", "torch>=2.13\nserver>=0.20");
    world
        .in_repo(&["up", "."])
        .fails(3, "no-solution")
        .says("`server>=0.20` (requirements.txt:2)")
        .says("allow torch 2.12.0");
    assert!(!world.venv.join("bin").exists());

    world.write("repo/requirements.txt", "torch==2.13.0\nserver==0.20.0");
    world
        .in_repo(&["up", "."])
        .fails(3, "no-solution")
        .says("`torch==2.13.0` (requirements.txt:1), `server==0.20.0` (requirements.txt:2)");
}

#[test]
fn another_builds_label_index_and_libraries_are_replaced() {
    let (world, server) = served();
    let index = format!("{}/whl/cu130", server.url);
    let dependencies =
        "'torch==2.12.0+cu130', 'torchvision==0.27.0+cu130', 'nvidia-nccl-cu13==2.29.7'";
    world.package(
        "repo",
        "mine",
        dependencies,
        &format!("[[tool.uv.index]]\nurl = '{index}'"),
    );
    world
        .in_repo(&["up", "."])
        .succeeds()
        .says("names the cu130 build")
        .says("nvidia-nccl-cu13");
    assert_eq!(
        world.project_freeze(),
        "-e repo, torch==2.12.0+cu126, torchvision==0.27.0+cu126"
    );
    assert!(!has_downloaded(&server, "cu130"));
    world.in_repo(&["up"]).changes_nothing();
    let doctor = world.torchup(&["doctor", "--json", "--venv", "repo/.venv"]);
    assert!(
        !doctor
            .kinds("findings")
            .contains(&"unmet-requirement".into())
    );
}

#[test]
fn the_chosen_build_holds_under_an_override_and_in_a_workspace() {
    let (world, server) = served();
    let sources = format!(
        "[tool.uv]\nworkspace.members = ['part', 'core']\nsources = {{ part = {{ workspace = true }}, core = {{ workspace = true }}, torch = {{ index = 'a' }} }}\n\
         index = [{{ name = 'a', url = '{}/whl/cu130', explicit = true }}]",
        server.url
    );
    world.package("repo/part", "part", "'core'", "");
    world.package("repo/core", "core", "'torch<2.13'", "");
    world.package("repo", "mine", "'part', 'torch!=2.12.1'", &sources);
    world.in_repo(&["up", "."]).succeeds();
    assert!(world.project_freeze().ends_with("torch==2.12.0+cu126"));

    world.package(
        "repo",
        "mine",
        "'server==0.20.0', 'torch'",
        "[tool.uv]\noverride-dependencies = ['torch>=2.13']",
    );
    world.in_repo(&["up"]).succeeds();
    assert_eq!(
        world.project_freeze(),
        "-e repo, server==0.20.0, torch==2.13.0+cu126"
    );
    world.in_repo(&["up"]).changes_nothing();
}

#[test]
fn a_written_build_that_cannot_be_had_gives_way_to_the_default_indexs() {
    let (mut world, _server) = served();
    world.gpu("NVIDIA H100", "9.0", "580.65");
    world.set("TORCHUP_TORCH_INDEX", crate::support::closed_port());
    world.write("repo/requirements.txt", "torch==2.13.0+cu126");
    world
        .in_repo(&["up", "."])
        .succeeds()
        .says("its index does not supply it");
    assert_eq!(world.project_freeze(), "torch==2.13.0");
    world.in_repo(&["up"]).changes_nothing();
}

#[test]
fn extending_auto_takes_the_detected_track() {
    let world = World::new();
    world.gpu("NVIDIA GH200 480GB", "9.0", "580.65");
    world.profile("extends = 'auto'\npackages = ['torch<2.13']\nwithout = ['grouped_gemm']");
    let plan = world
        .torchup(&["up", "--json", "--dry-run", "--profile", "profile.toml"])
        .succeeds()
        .json();
    assert_eq!(
        (&plan["track"], &plan["torch"]["version"]),
        (&"gh200".into(), &"2.12.1".into())
    );
}
