//! The commands of the getting-started page and of the guides.

use std::path::Path;

use crate::support::{Output, ROOT, Remote, TORCHUP, World, commands_in_page, tools};

/// The guides' machines cannot be had here, so this shows that stand-ins for them get what each guide promises.
#[test]
fn each_guides_machine_gets_the_track_that_it_names() {
    let nvidia = |arch: &str, name: &str, sm: &str| {
        format!(
            r#""os": "linux", "arch": "{arch}", "driver": "580.65", "gpus": [{{"name": "{name}", "arch": "{sm}"}}]"#
        )
    };
    let amd = r#""os": "linux", "arch": "x86_64", "gpus": [{"vendor": "amd", "arch": "gfx1151"}]"#;
    let mac = r#""os": "macos", "arch": "arm64", "gpus": [{"vendor": "apple"}]"#;
    for (page, host) in [
        (
            "guide-gh200.md",
            nvidia("aarch64", "NVIDIA GH200 480GB", "sm_90"),
        ),
        ("guide-spark.md", nvidia("aarch64", "NVIDIA GB10", "sm_121")),
        ("guide-amd.md", amd.into()),
        ("guide-mac.md", mac.into()),
    ] {
        let world = World::new();
        world.write("host.json", format!("{{{host}}}"));
        let plan = world
            .torchup(&["up", "--json", "--host", "host.json"])
            .succeeds()
            .json();
        let text = world.read(Path::new(ROOT).join("docs").join(page));
        let promise = format!("the `{}` [track]", plan["track"].as_str().unwrap());
        assert!(text.contains(&promise), "{page}: {promise}");
    }
}

/// Gives a scratch machine the caller's own network and caches, for installing real torch.
fn go_online(world: &mut World) {
    let mut own = std::collections::BTreeMap::from_iter(std::env::vars());
    for name in ["HOME", "TORCHUP_SYSROOT", "TORCHUP_SSH"] {
        own.extend(world.env.remove_entry(name));
    }
    own.retain(|name, _| !name.starts_with("XDG_") && name != "TORCHUP_INSTALL_DIR");
    world.env = own;
    world.set("PATH", tools::path_with(&world.path("bin")));
    world.set("UV_CACHE_DIR", tools::uv_cache_dir());
    world.script("bin/nvidia-smi", "exit 9");
}

/// Makes a machine without a GPU that has torchup, a training script, and a project.
fn machine() -> World {
    let mut world = World::new();
    go_online(&mut world);
    std::os::unix::fs::symlink(TORCHUP, world.path("bin/torchup")).unwrap();
    for folder in [".", "my-project"] {
        world.write(
            format!("{folder}/train.py"),
            "import torch; print('trained', torch.ones(1).sum())",
        );
    }
    world.write("my-project/requirements.txt", "torch==2.13.0\nnumpy\n");
    world
}

fn follow(world: &World, page: &str) -> Output {
    let script = commands_in_page(page).replace("ubuntu@box", "box");
    world.run("bash", &["-exc", &script]).succeeds()
}

fn add_box(laptop: &mut World) -> Remote {
    let mut remote = Remote::bare(laptop, "box");
    go_online(&mut remote.world);
    remote.use_shell("sh");
    remote
}

#[test]
#[ignore = "needs real torch, and is slow"]
fn full_getting_started_and_the_guides_for_one_machine_work_on_the_cpu() {
    let world = machine();
    // scripts/test.sh itself runs the real script.
    world.script("scripts/bootstrap.sh", "exec torchup up --no-verify");
    let output = follow(&world, "getting-started.md")
        .says("torch/nn/functional.py is missing")
        .says("This environment trains.");
    assert_eq!(
        output.stdout.matches("trained on cpu: loss 0.0000").count(),
        2
    );
    assert!(world.read("home/venvs/train.freeze.txt").contains("einops"));
    for page in ["guide-spark.md", "guide-amd.md", "guide-mac.md"] {
        follow(&world, page).says("trained on cpu");
    }
}

#[test]
#[ignore = "needs real torch, and is slow"]
fn full_the_guide_to_a_cloned_project_works() {
    let world = machine();
    let script = r#"mv my-project my-project.git; cd my-project.git
        git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm Start
        git config --global url."$OLDPWD/".insteadOf https://example.org/"#;
    world.bash(script).succeeds();
    follow(&world, "guide-project.md").says("trained");
    assert!(world.read("my-project/requirements.txt").contains("einops"));
}

#[test]
#[ignore = "needs real torch, and is slow"]
fn full_the_guide_to_a_rented_machine_works_on_the_cpu() {
    let mut laptop = machine();
    let remote = add_box(&mut laptop);
    laptop.set("NAME_TASKS", "resnet50");
    follow(&laptop, "guide-gh200.md")
        .says("trained")
        .says("resnet50 (images/s)");
    assert!(
        remote.copy_of("my-project/.venv").exists() && !laptop.path("my-project/.venv").exists()
    );
}

/// clusters.rs runs a job under a real Slurm.
#[test]
#[ignore = "needs real torch, and is slow"]
fn full_the_guide_to_a_cluster_works() {
    let world = machine();
    let node = World::new();
    node.gpu("NVIDIA H100", "9.0", "580.65");
    world.script(
        "bin/srun",
        &format!("shift 2; PATH={:?}:$PATH exec \"$@\"", node.path("bin")),
    );
    world.script("bin/sbatch", "bash -n \"$1\" && echo Submitted");
    follow(&world, "guide-cluster.md")
        .says("H100")
        .says("Submitted");
    assert!(world.read("job.sh").contains("--distributed --gpu"));
}

/// project_locks.rs has Docker build such a Dockerfile.
#[test]
#[ignore = "needs real torch, and is slow"]
fn full_the_guide_to_docker_works() {
    let mut laptop = machine();
    let remote = add_box(&mut laptop);
    remote.world.gpu("NVIDIA H100", "9.0", "580.65");
    laptop.script(
        "bin/docker",
        "test -s Dockerfile -a -x torchup -a -s pylock.toml",
    );
    follow(&laptop, "guide-docker.md");
    assert!(laptop.read("my-project/Dockerfile").contains("sm_90"));
}
