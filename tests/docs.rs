//! The manual's profiles, links and commands.

use std::path::Path;

use torchup_profile::Origin;

use crate::support::{Output, ROOT, TORCHUP, World, commands_in_page, list, tools};

#[test]
fn every_toml_block_is_a_profile() {
    let world = World::new();
    let pages = list(&Path::new(ROOT).join("docs"))
        .into_iter()
        .chain([Path::new(ROOT).join("README.md")]);
    let mut blocks = 0;
    for page in pages {
        for block in std::fs::read_to_string(&page)
            .unwrap()
            .split("```toml\n")
            .skip(1)
        {
            let text = block.split("```").next().unwrap();
            // The table [tool.torchup] of a project has the keys of a profile.
            let text = text
                .replace("[tool.torchup]", "")
                .replace("tool.torchup.", "");
            let file = world.write("profile.toml", text);
            crate::support::load_profile(
                &Origin::File(file),
                &torchup_base::Settings::from_variables(&[]),
            )
            .unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

/// Returns the anchor that GitHub gives to a heading.
fn anchor_of(heading: &str) -> String {
    heading
        .trim_start_matches(['#', ' '])
        .to_lowercase()
        .replace(' ', "-")
        .replace(['\'', '?', ','], "")
}

fn is_valid_link(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.to_owned()
    } else {
        page.with_file_name(file)
    };
    let Ok(text) = std::fs::read_to_string(target) else {
        return false;
    };
    let mut headings = text.lines().filter(|line| line.starts_with('#'));
    anchor.is_empty() || headings.any(|heading| anchor_of(heading) == anchor)
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let mut pages = list(&Path::new(ROOT).join("docs"));
    pages.push(Path::new(ROOT).join("README.md"));
    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap();
        for rest in text.split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let is_external = link.contains(':');
            if !is_external {
                assert!(is_valid_link(&page, link), "{}: {link}", page.display());
            }
        }
    }
}

/// Runs a page's commands as they stand, in the caller's own environment but with a scratch home and no GPU.
fn run_page(world: &World, page: &str) {
    let blocks = commands_in_page(page);
    let script = format!(
        "PATH={:?}:$HOME/venvs/train/bin:$PATH\n{blocks}",
        Path::new(TORCHUP).parent().unwrap()
    );
    let mut bash = std::process::Command::new("bash");
    bash.args(["-exc", &script.replace("/opt/conda", "$HOME/venvs/train")])
        .current_dir(&world.root);
    bash.env("PATH", tools::path_with(&world.path("bin")))
        .env("TORCHUP_SYSROOT", world.path("sysroot"));
    bash.env("HOME", world.path("home"))
        .env("UV_CACHE_DIR", tools::uv_cache_dir());
    Output::capture(&mut bash).succeeds();
}

/// The commands for containers are tried in containers.rs, which makes an image for them.
#[test]
#[ignore = "needs real torch, and is slow"]
fn full_the_manuals_commands_work() {
    let world = World::new();
    world.script("bin/nvidia-smi", "exit 9");
    // `job` prints a script for the scheduler that it finds.
    world.script("bin/sbatch", "exit 1");
    world.write("train.py", "import torch; torch.ones(1).cuda()");
    world.write(
        "pytorch-train-throughput-v2-fp16.csv",
        ",resnet50\nanother_1xH100,100\nanother_1xGH200,110\n",
    );
    run_page(&world, "offline.md");
    world
        .bash("home/venvs/train/bin/python train.py 2>slurm-1234.out")
        .exits(1);
    world
        .bash("tar -xf train.tar wheels && rm -r train.tar home/venvs")
        .succeeds();
    for page in [
        "up.md",
        "checks.md",
        "doctor.md",
        "benchmarks.md",
        "clusters.md",
    ] {
        run_page(&world, page);
    }
    assert!(
        std::fs::read_to_string(world.path("report.html"))
            .unwrap()
            .contains("another")
    );
    assert!(
        std::fs::read_to_string(world.path("notebook.md"))
            .unwrap()
            .contains("| train | PASS |")
    );
}
