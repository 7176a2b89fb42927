//! `scripts/bootstrap.sh` on a machine without Rust. Rust's server is stood in for, and cargo hands over this build.

use std::path::Path;

use crate::support::{ROOT, Server, TORCHUP, World, closed_port};

fn bootstrap(world: &World) -> crate::support::Output {
    let args = [
        "--json",
        "--profile",
        "profile.toml",
        "--venv",
        "my venv",
        "--offline",
        "--wheelhouse",
        "wheels",
    ];
    world.run(Path::new(ROOT).join("scripts/bootstrap.sh"), &args)
}

#[test]
#[cfg(target_os = "linux")]
fn it_installs_rust_builds_and_passes_its_arguments_on() {
    let mut world = World::new();
    world.add_app();
    world.script("bin/cargo", "echo cargo 1.75.0");
    world.set("CARGO_TARGET_DIR", world.path("target"));
    world.set("RUSTUP_UPDATE_ROOT", closed_port());
    bootstrap(&world).exits(3).says("could not install Rust");

    world.script(
        "cargo",
        &format!("[ $1 = build ] || exec echo cargo 1.100.0\nmkdir -p target/release\ncp '{TORCHUP}' target/release"),
    );
    let installer = format!(
        "dist/{}-unknown-linux-gnu/rustup-init",
        std::env::consts::ARCH
    );
    world.script(
        &installer,
        "echo \"$@\" >>installs; mkdir -p ~/.cargo/bin; cp cargo ~/.cargo/bin",
    );
    let server = Server::new(&world.root, None);
    world.set("RUSTUP_UPDATE_ROOT", &server.url);
    assert_eq!(
        bootstrap(&world).succeeds().says("export PATH=").json()["venv"],
        world.path("my venv").to_str().unwrap()
    );
    bootstrap(&world).changes_nothing();
    let installs = std::fs::read_to_string(world.path("installs")).unwrap();
    assert!(installs.lines().count() == 1 && installs.contains("--no-modify-path"));
    world
        .run(world.path("home/.local/bin/torchup"), &["--version"])
        .succeeds();
}

#[test]
#[cfg(target_os = "linux")]
fn it_takes_a_release_from_a_folder_or_an_address_and_checks_it() {
    let mut world = World::new();
    world.add_app();
    world.write("pack/torchup/share/man/man1/torchup.1", "the manual");
    world.write_release(std::env::consts::ARCH, &world.torchup_stand_in());
    let server = Server::new(&world.root, Some("ada:hunter22"));
    for release in [
        world.path("dist").display().to_string(),
        format!("{}/dist/", server.url.replace("://", "://ada:hunter22@")),
    ] {
        world.set("TORCHUP_RELEASE", release);
        assert!(!bootstrap(&world).succeeds().stderr.contains("hunter22"));
    }
    assert_eq!(
        world.read("home/.local/share/man/man1/torchup.1"),
        "the manual"
    );
    world
        .bash("rm home/.local/bin/torchup; truncate -s +1 dist/*.tar.gz")
        .succeeds();
    bootstrap(&world).exits(3).says("checksum");
    assert!(!world.path("home/.local/bin/torchup").exists());
}

#[test]
#[ignore = "needs the Arm release"]
fn full_the_releases_wheels_keep_their_names_and_this_machines_installs() {
    let release = std::env::var("TORCHUP_TEST_RELEASE").unwrap();
    let wheel = |arch: &str| {
        let version = env!("CARGO_PKG_VERSION");
        format!(
            "{release}/torchup-{version}-py3-none-manylinux_2_17_{arch}.musllinux_1_1_{arch}.whl"
        )
    };
    assert!(Path::new(&wheel("aarch64")).is_file());
    let own = wheel(std::env::consts::ARCH);
    World::new()
        .bash(&format!(
            "uv venv --python python3 tool; uv pip install --python tool/bin/python '{own}'
            tool/bin/torchup tracks; test -s tool/share/man/man1/torchup.1"
        ))
        .succeeds();
}
