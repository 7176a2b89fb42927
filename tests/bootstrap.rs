//! `scripts/bootstrap.sh` on a machine without Rust. Rust's server is stood in for, and cargo hands over this build.

use std::path::Path;

use crate::support::{ROOT, Server, TORCHUP, World, closed_port};

fn bootstrap(world: &World) -> crate::support::Output {
    let args = ["--json", "--profile", "profile.toml", "--venv", "my venv", "--offline", "--wheelhouse", "wheels"];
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
    let installer = format!("dist/{}-unknown-linux-gnu/rustup-init", std::env::consts::ARCH);
    world.script(&installer, "echo \"$@\" >>installs; mkdir -p ~/.cargo/bin; cp cargo ~/.cargo/bin");
    let server = Server::new(&world.root, None);
    world.set("RUSTUP_UPDATE_ROOT", &server.url);
    assert_eq!(
        bootstrap(&world).succeeds().says("export PATH=").json()["venv"],
        world.path("my venv").to_str().unwrap()
    );
    bootstrap(&world).changes_nothing();
    let installs = std::fs::read_to_string(world.path("installs")).unwrap();
    assert!(installs.lines().count() == 1 && installs.contains("--no-modify-path"));
    world.run(world.path("home/.local/bin/torchup"), &["--version"]).succeeds();
}
