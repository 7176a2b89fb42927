//! Getting uv and Python.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Server, Wheel, World, closed_port, tar_gz, tools};

/// Makes a machine with no uv and no pip on PATH, and with a wheel of uv.
/// The wheel's program hands over to the real uv, which keeps the wheel small.
fn without_uv() -> World {
    let world = World::new();
    world.add_app();
    fs::remove_file(world.path("bin/uv")).unwrap();
    let program = format!("#!/bin/sh\nexec '{}' \"$@\"\n", tools::uv().display());
    world.add(Wheel::new("uv", "0.12.0").file("uv-0.12.0.data/scripts/uv", program));
    let mut foreign = Wheel::new("uv", "0.12.9");
    foreign.tag = "py3-none-manylinux_2_17_s390x".into();
    world.add(foreign);
    world
}

#[test]
fn uv_comes_from_the_wheelhouse_when_the_one_on_path_is_too_old() {
    let world = without_uv();
    world.script("bin/uv", "echo uv 0.4.30");
    world.up().succeeds().says("from the wheelhouse");
    fs::remove_dir_all(&world.venv).unwrap();
    world.up().succeeds().says("home/.cache/torchup/uv/");
}

#[test]
fn uv_comes_from_the_users_index() {
    let mut world = without_uv();
    let server = Server::new(&world.root, Some("user:secret"));
    world.set("UV_DEFAULT_INDEX", format!("{}/wheels/", server.url));
    world.write(
        "home/.netrc",
        "machine 127.0.0.1 login user password secret",
    );
    world.up_online().succeeds().says("from the package index");
    assert!(world.app_works());
}

#[test]
fn with_no_index_configured_pip_downloads_uv_and_installs_nothing() {
    let mut world = without_uv();
    world.env.remove("UV_DEFAULT_INDEX");
    world.set("PIP_NO_INDEX", "1");
    world.set("PIP_FIND_LINKS", world.path("wheels"));
    world.set("HTTPS_PROXY", closed_port());
    world.profile("packages = []");
    world.up_online().succeeds().says("from the package index");
    assert!(!world.path("home/.local").exists());
}

#[test]
fn a_release_archive_with_another_checksum_is_refused() {
    let mut world = without_uv();
    let server = Server::new(&world.root, None);
    world.set("UV_INSTALLER_GITHUB_BASE_URL", &server.url);
    world.up_online().fails(3, "index-unreachable");
    let archive = server.requests().pop().unwrap();
    assert!(archive.starts_with("/astral-sh/uv/releases/download/"));
    world.script("forged/uv", "echo uv 0.12.5");
    tar_gz(&world.path("forged"), "uv", &world.path(&archive[1..]));
    world.up_online().fails(3, "checksum-mismatch");
    assert!(!world.path("home/.cache/torchup/uv").exists());
}

fn venv_minor(world: &World) -> u64 {
    world
        .python("import sys; print(sys.version_info.minor)")
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn python_is_found_under_pyenv_and_conda() {
    let other = tools::other_python();
    for folder in ["home/.pyenv/versions/x/bin", "home/miniforge3/envs/ml/bin"] {
        let world = World::new();
        world.script("home/.pyenv/shims/python3", "exit 127");
        fs::create_dir_all(world.path(folder)).unwrap();
        symlink(&other.path, world.path(folder).join("python3")).unwrap();
        world.profile(&format!("python = \"3.{}\"", other.minor));
        world.up().succeeds();
        assert_eq!(venv_minor(&world), other.minor);
    }
}

#[test]
fn a_range_takes_the_preferred_version_else_any() {
    let first = tools::python().minor;
    let other = tools::other_python();
    let world = World::new();
    world.profile(&format!(
        "python = \">=3.10\"\npython_prefer = \"3.{}\"",
        other.minor
    ));
    world.up().succeeds();
    assert_eq!(venv_minor(&world), first);
    symlink(&other.path, world.path("bin/python")).unwrap();
    world.up().changes_nothing();
    fs::remove_dir_all(&world.venv).unwrap();
    world.up().succeeds();
    assert_eq!(venv_minor(&world), other.minor);
}

#[test]
fn a_python_without_headers_is_passed_over() {
    let world = World::new();
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    world.profile(crate::support::TORCH);
    let real = tools::python().path.display();
    world.script(
        "bin/python3",
        &format!("'{real}' \"$@\" | sed 's|\"include\": \"|&/absent|'"),
    );
    world.up().fails(3, "python-headers-missing").says("-dev`");
    symlink(&tools::other_python().path, world.path("bin/python")).unwrap();
    world.up().succeeds();
    assert_eq!(venv_minor(&world), tools::other_python().minor);
}

/// uv downloads from loopback an archive whose program hands over to a real Python.
#[cfg(target_os = "linux")]
#[test]
fn without_a_python_uv_provides_one() {
    let mut world = World::new();
    let python = tools::python();
    fs::remove_file(world.path("bin/python3")).unwrap();
    world.profile(&format!("python = \"3.{}\"", python.minor));
    world
        .up_online()
        .exits(3)
        .says("could not download Python")
        .says("UV_PYTHON_INSTALL_MIRROR");

    let name = format!("python3.{}", python.minor);
    world.script(
        &format!("standalone/bin/{name}"),
        &format!("exec '{}' \"$@\"", python.path.display()),
    );
    symlink(&name, world.path("standalone/bin/python3")).unwrap();
    world.write(
        format!("standalone/lib/{name}/_sysconfigdata__linux_gnu.py"),
        "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}\n",
    );
    tar_gz(
        &world.path("standalone"),
        "python",
        &world.path("python.tar.gz"),
    );
    let server = Server::new(&world.root, None);
    let download = json!({
        "name": "cpython", "arch": {"family": std::env::consts::ARCH, "variant": null}, "os": "linux", "libc": "gnu",
        "major": 3, "minor": python.minor, "patch": 0, "prerelease": "", "variant": null, "sha256": null,
        "url": format!("{}/python.tar.gz", server.url),
    });
    world.env.remove("UV_PYTHON_INSTALL_MIRROR");
    world.set(
        "UV_PYTHON_DOWNLOADS_JSON_URL",
        world.write("downloads.json", json!({"only": download}).to_string()),
    );
    assert!(
        world
            .up_online()
            .succeeds()
            .ids("steps", "changed")
            .contains(&"python".into())
    );
    assert_eq!(venv_minor(&world), python.minor);
    assert!(!world.path("home/.local/bin").exists());
}
