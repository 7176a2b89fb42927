//! A project's lock in another checkout, in CI, in a bundle and in an image.

use std::fs;

use serde_json::json;

use crate::support::{Image, Output, Server, TORCHUP, Wheel, World, copy_tree, tools};

/// Makes a machine without a GPU, a project, and its lock for an H100 with an old driver.
fn locked() -> (World, Server) {
    let mut world = World::for_project();
    world.add(Wheel::lib("1.0"));
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    Wheel::torch("2.13.0+cu126", Some("12.6")).write(&world.path("whl/cu126"));
    let server = world.serve_wheels(None);
    world.set("TORCHUP_TORCH_INDEX", format!("{}/whl", server.url));
    let host = json!({"os": "linux", "arch": std::env::consts::ARCH, "driver": "570.86", "gpus": [{"arch": "sm_90"}]});
    world.write("h100.json", host.to_string());
    world.package("repo", "mine", "'torch', 'lib'", "");
    run(&world, "repo", &["lock", ".", "--host", "../h100.json"]).succeeds();
    (world, server)
}

fn run(world: &World, folder: &str, args: &[&str]) -> Output {
    Output::capture(&mut world.command_in(folder, args))
}

#[test]
fn a_lock_that_is_written_again_without_the_gpu_stays_a_lock_for_it() {
    let (world, _server) = locked();
    let lock = world.read("repo/pylock.toml");
    run(&world, "repo", &["lock", "."])
        .succeeds()
        .says("same machine");
    assert_eq!(world.read("repo/pylock.toml"), lock);

    fs::remove_file(world.path("repo/pylock.toml")).unwrap();
    run(&world, "repo", &["lock", "."]).succeeds();
    assert!(!world.read("repo/pylock.toml").contains("sm_90"));
}

#[test]
fn a_login_node_remembers_the_gpu_that_it_has_built_for() {
    let (world, _server) = locked();
    let sbatch = world.script("bin/sbatch", "exit 1");
    run(&world, "repo", &["up", ".", "--for", "../h100.json"])
        .succeeds()
        .says("A job checks its own");
    world.add(Wheel::new("extra", "1.0"));
    let added = run(&world, "repo", &["add", "extra", "--json"]).succeeds();
    assert_eq!(added.changes(), ["extra - 1.0"]);
    assert_eq!(added.says("sm_90").json()["verdict"], "not-proven");

    // A machine without a scheduler is no login node, so its missing GPU is not excused.
    fs::remove_file(sbatch).unwrap();
    run(&world, "repo", &["up", "--dry-run"]).says("no GPU");
    world.script("bin/sbatch", "exit 1");
    let for_cpu = ["up", ".", "--no-verify", "--torch-build", "cpu"];
    Wheel::torch("2.13.0+cpu", None).write(&world.path("whl/cpu"));
    run(&world, "repo", &for_cpu).succeeds();
    assert!(!world.path("repo/.venv/.torchup/host.json").exists());
}

#[test]
fn verbose_says_that_the_variable_names_a_projects_venv() {
    let (mut world, _server) = locked();
    world.set("TORCHUP_VENV", world.path("elsewhere"));
    run(&world, "repo", &["up", ".", "--dry-run", "-v"])
        .says("elsewhere, because TORCHUP_VENV names it");
}

#[test]
fn a_dry_run_names_the_lines_that_conflict() {
    let (world, _server) = locked();
    world.add(Wheel::lib("2.0"));
    world.write("other/requirements.txt", "-r base.txt\nlib==2.0\n");
    world.write("other/base.txt", "lib==1.0\n");
    run(&world, "other", &["up", ".", "--dry-run"])
        .says("base.txt:1")
        .says("requirements.txt:2");
}

#[test]
fn a_lock_is_checked_and_installed_in_another_checkout_without_the_gpu() {
    let (world, _server) = locked();
    let lock = world.read("repo/pylock.toml");
    assert!(!lock.contains(world.root.to_str().unwrap()), "{lock}");
    fs::rename(world.path("repo"), world.path("clone")).unwrap();

    world.add(Wheel::lib("2.0"));
    run(&world, "clone", &["lock", ".", "--check"])
        .succeeds()
        .says("up to date");
    let up = run(
        &world,
        "clone",
        &[
            "up",
            ".",
            "--lock",
            "pylock.toml",
            "--for",
            "../h100.json",
            "--json",
        ],
    )
    .succeeds();
    assert_eq!(up.json()["verdict"], "not-proven");
    assert_eq!(
        up.changes(),
        ["lib - 1.0", "mine - 1.0", "torch - 2.13.0+cu126"]
    );
    run(
        &world,
        "clone/src",
        &[
            "run",
            "--",
            "python",
            "-Ic",
            "import mine; print(mine.__file__)",
        ],
    )
    .says("clone/src");

    world.package("clone", "mine", "'torch', 'lib>=2'", "");
    run(&world, "clone", &["lock", ".", "--check"])
        .exits(1)
        .says("lib must move from 1.0 to 2.0");
    world.package("clone", "mine", "'torch'", "");
    run(&world, "clone", &["lock", ".", "--check"]).exits(1);
    assert_eq!(world.read("clone/pylock.toml"), lock);
    run(
        &world,
        "clone",
        &["lock", ".", "--check", "-o", "none.toml"],
    )
    .exits(1);
}

#[test]
fn installing_for_another_processor_is_refused() {
    let world = World::new();
    world.write("mac.json", r#"{"os": "macos", "arch": "riscv64"}"#);
    world
        .torchup(&["up", "--json", "--for", "mac.json"])
        .fails(3, "wrong-platform");
}

#[test]
fn a_bundle_holds_the_project_itself() {
    let (world, server) = locked();
    run(
        &world,
        "repo",
        &["bundle", ".", "--host", "../h100.json", "-o", "../bundle"],
    )
    .succeeds();
    drop(server);
    fs::remove_dir_all(world.path("repo")).unwrap();
    world.gpu("NVIDIA H100", "9.0", "570.86");
    world
        .torchup(&["up", "--bundle", "bundle", "--venv", "venv", "--no-verify"])
        .succeeds();
    world
        .torchup(&[
            "run",
            "--venv",
            "venv",
            "--",
            "python",
            "-c",
            "import mine, lib, torch",
        ])
        .succeeds();
}

#[test]
#[ignore = "needs Docker"]
fn docker_builds_the_generated_dockerfile() {
    let (mut world, _server) = locked();
    let docker = tools::find_program("docker").unwrap();
    world.set(
        "PATH",
        format!(
            "{}:{}",
            world.env["PATH"],
            docker.with_file_name("").display()
        ),
    );
    let image = Image::lay_out(&world, "docker", tools::python(), &[]);
    // The base needs what Python's own image has. Nothing is compiled, so two stand-ins will do.
    let headers = format!(
        "usr/local/include/python3.{0} usr/include/python3.{0}",
        tools::python().minor
    );
    let script = format!(
        "cp -L /bin/rm bin/; ln -s sh bin/c++; cp -L '{}' usr/local/bin/uv; for d in {headers}; do mkdir -p $d; touch $d/Python.h; done",
        tools::uv().display()
    );
    Output::capture(
        world
            .command("sh", &["-ec", &script])
            .current_dir(&image.folder),
    )
    .succeeds();
    let image = image.import(&world);

    let dockerfile = run(
        &world,
        "repo",
        &["generate", "dockerfile", "--base", &image.name],
    )
    .succeeds();
    world.write("repo/Dockerfile", dockerfile.stdout);
    copy_tree(TORCHUP.as_ref(), &world.path("repo/torchup"));
    let built = image.name.replace(":latest", ":built");
    world
        .run(
            "docker",
            &["build", "--network=host", "--tag", &built, "repo"],
        )
        .succeeds();
    let code = "import mine, torch; print(mine.__file__, torch.VERSION)";
    let output = world.run(
        "docker",
        &[
            "run",
            "--rm",
            "--network=none",
            &built,
            "torchup",
            "run",
            "--",
            "python",
            "-c",
            code,
        ],
    );
    world.run("docker", &["rmi", "--force", &built]).succeeds();
    assert_eq!(output.succeeds().stdout, "/app/src/mine.py 2.13.0+cu126\n");
}
