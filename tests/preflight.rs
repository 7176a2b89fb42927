//! Refusals, all before any download.

use std::os::unix::process::CommandExt;

use crate::support::{Output, Server, TORCHUP, World, snapshot};

fn kinds(output: &Output) -> Vec<String> {
    let json = output.json();
    json["error"]["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|problem| problem["kind"].as_str().unwrap().into())
        .collect()
}

#[test]
fn gh200_without_a_gpu_downloads_nothing() {
    let mut world = World::new();
    let server = Server::new(&world.root, None);
    std::fs::remove_file(world.path("bin/uv")).unwrap();
    for name in [
        "UV_DEFAULT_INDEX",
        "UV_INSTALLER_GITHUB_BASE_URL",
        "UV_PYTHON_INSTALL_MIRROR",
    ] {
        world.set(name, &server.url);
    }
    let before = snapshot(&world.root);
    let output = world
        .torchup(&["up", "--json", "--track", "gh200"])
        .fails(3, "no-gpu");
    assert_eq!(output.ids("steps", "failed"), ["preflight"]);
    world
        .torchup(&["up", "--json", "--track", "gh200", "--dry-run"])
        .fails(3, "no-gpu");
    assert_eq!(
        (server.requests(), snapshot(&world.root)),
        (Vec::new(), before)
    );
}

#[test]
fn all_that_is_missing_is_reported_at_once() {
    let mut world = World::new();
    std::fs::remove_file(world.path("bin/uv")).unwrap();
    world.set("PATH", world.path("bin"));
    world.write("file", "");
    world.venv = world.path("file/venv");
    world.profile("extends = \"gh200\"\npython = \"3.19\"\n[torch]\nversion = \"2.15.0\"");
    let output = world.up().exits(3).says("sudo apt install g++");
    assert_eq!(
        kinds(&output),
        [
            "no-gpu",
            "no-uv",
            "no-python",
            "extension-torch-mismatch",
            "no-compiler",
            "no-write-access"
        ]
    );
}

#[test]
fn a_folder_without_write_access_is_refused() {
    let mut world = World::new();
    world.profile("packages = []");
    world.venv = "/usr/torchup-test/venv".into();
    let mut command = world.up_command(&["--dry-run"]);
    // SAFETY: geteuid has no preconditions.
    if unsafe { libc::geteuid() } == 0 {
        const NOBODY: u32 = 65534;
        crate::support::copy_tree(TORCHUP.as_ref(), &world.path("torchup"));
        std::fs::set_permissions(
            &world.root,
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        let args: Vec<_> = command.get_args().map(ToOwned::to_owned).collect();
        command = world.command(world.path("torchup"), &[]);
        command.args(args).uid(NOBODY);
    }
    Output::capture(&mut command)
        .fails(3, "no-write-access")
        .says("/usr is not writable");
}

#[test]
fn a_folder_that_is_not_a_venv_is_left_untouched() {
    let world = World::new();
    world.add_app();
    world.write("venv/thesis.tex", "years of work");
    // A conda installation has these files too, so they do not make the folder a venv.
    world.write("venv/bin/activate", "conda activate");
    world.write("venv/lib/python3.12/site-packages/x.py", "");
    let before = snapshot(&world.root);
    world.up().fails(2, "not-a-venv");
    assert_eq!(snapshot(&world.root), before);
    world
        .torchup(&[
            "up",
            "--json",
            "--profile",
            "profile.toml",
            "--venv",
            "venv/thesis.tex",
        ])
        .fails(2, "not-a-venv");
}

#[test]
fn an_empty_folder_will_do() {
    let world = World::new();
    world.add_app();
    std::fs::create_dir(&world.venv).unwrap();
    world.up().succeeds();
    assert!(world.app_works());
}
