//! The packages of the catalogue: naming one is enough, and what cannot work is refused.

use serde_json::json;

use crate::support::{Output, ROOT, TORCH, Wheel, World};

const FLASH_ATTN: &str = "2.8.3.post2";

fn ask_for(world: &World, packages: &[&str]) {
    world.profile(&format!("packages = {packages:?}\n{TORCH}"));
}

fn dry_run(world: &World) -> Output {
    world.up_and(&["--dry-run"])
}

#[test]
fn naming_a_package_compiles_it_for_this_gpu_and_forbids_its_own_download() {
    let world = World::with_h100();
    world.gpu("NVIDIA RTX 4090", "8.9", "580.65");
    world.write("sysroot/proc/meminfo", "MemAvailable: 12000000 kB");
    world.add_source("flash-attn", FLASH_ATTN);
    ask_for(&world, &["flash-attn"]);
    dry_run(&world)
        .succeeds()
        .says("to be compiled for torch 2.13.0 on sm_89, about ")
        .says(" hours with 1 job");

    world.up().succeeds();
    for (name, value) in [
        ("TORCH", "2.13.0"),
        ("FLASH_ATTN_CUDA_ARCHS", "80"),
        ("FLASH_ATTENTION_FORCE_BUILD", "TRUE"),
        ("MAX_JOBS", "1"),
    ] {
        assert_eq!(world.built_with("flash_attn", name), value);
    }
    world.up().changes_nothing();
}

#[test]
fn add_and_remove_take_a_catalogued_package_as_any_other() {
    let world = World::with_h100();
    world.add_source("flash-attn", FLASH_ATTN);
    ask_for(&world, &[]);
    world.up().succeeds();
    let added = world.change(&["add", "flash-attn", "--no-verify"]);
    assert_eq!(added.succeeds().changes(), ["flash-attn - 2.8.3.post2"]);
    assert!(!world.read("profile.toml").contains("[[extension]]"));
    world.up().changes_nothing();
    let removed = world.change(&["remove", "flash-attn", "--no-verify"]);
    assert_eq!(removed.succeeds().changes(), ["flash-attn 2.8.3.post2 -"]);
    world.change(&["rollback", "--no-verify"]).succeeds();
    assert_eq!(world.built_with("flash_attn", "ANSWER"), "7");
    assert_eq!(world.builds(), 1);
}

#[test]
fn a_project_gets_the_release_that_it_names() {
    let mut world = World::with_h100();
    world.venv = world.path("repo/.venv");
    world.add_source("flash-attn", "2.7.4");
    world.add_source("flash-attn", FLASH_ATTN);
    world.write("repo/requirements.txt", "torch\nflash_attn<2.8\n");
    let _index = world.serve_wheels(None);
    world.in_repo(&["up", "."]).succeeds();
    assert!(world.site("flash_attn-2.7.4.dist-info").exists());
    assert_eq!(world.built_with("flash_attn", "TORCH"), "2.13.0");
}

#[test]
fn an_extension_of_the_same_name_wins_but_may_not_download() {
    let world = World::with_h100();
    world.add_source("flash-attn", FLASH_ATTN);
    world.source_folder("flash-attn", "9.0");
    world.profile(&format!(
        "packages = ['flash-attn']\n{TORCH}[[extension]]\nname = 'flash-attn'\n\
         source = {{ path = 'flash-attn' }}\n\
         env = {{ FLASH_ATTN_CUDA_ARCHS = '100', FLASH_ATTENTION_FORCE_BUILD = 'FALSE' }}"
    ));
    assert!(
        world
            .up()
            .succeeds()
            .changes()
            .contains(&"flash-attn - 9.0".into())
    );
    assert_eq!(
        world.built_with("flash_attn", "FLASH_ATTN_CUDA_ARCHS"),
        "100"
    );
    assert_eq!(
        world.built_with("flash_attn", "FLASH_ATTENTION_FORCE_BUILD"),
        "TRUE"
    );
}

#[test]
fn a_build_with_fixed_architectures_compiles_only_for_the_gpu() {
    let world = World::with_h100();
    world.script(
        "sysroot/usr/local/cuda-13.0/bin/nvcc",
        "echo 'Cuda compilation tools, release 13.0, V13.0.1'; printf '%s|' \"$@\" > ~/nvcc-arguments",
    );
    world.source_folder("causal-conv1d", "1.7.0");
    world.write(
        "causal-conv1d/first.sh",
        "eval \"$PYTORCH_NVCC\" -c \"'a b.cu'\" -gencode arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80 -O3",
    );
    world.add_source("causal-conv1d", "1.7.0");
    ask_for(&world, &["causal-conv1d"]);
    world.up().succeeds();
    assert_eq!(
        world.read("home/nvcc-arguments"),
        "-c|a b.cu|-O3|-gencode=arch=compute_90,code=sm_90|"
    );
}

#[test]
fn a_gpu_that_the_package_lacks_is_refused_with_a_way_out_that_works() {
    let world = World::with_h100();
    world.gpu("Tesla T4", "7.5", "580.65");
    world.add_source("flash-attn", FLASH_ATTN);
    ask_for(&world, &["flash-attn"]);
    world
        .up()
        .fails(3, "unsupported-gpu")
        .says("flash-attn needs sm_80 to sm_121, not sm_75")
        .says("scaled_dot_product_attention")
        .says("`--skip flash-attn`");
    assert!(!world.venv.exists());
    let skipped = world.up_and(&["--no-verify", "--skip", "flash-attn"]);
    assert_eq!(
        skipped.succeeds().json()["torch"]["version"],
        json!("2.13.0")
    );
    assert_eq!(world.builds(), 0);
}

#[test]
fn without_a_gpu_a_compiled_package_is_refused_and_a_pure_one_gets_a_warning() {
    let world = World::new();
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    world.add(Wheel::new("liger-kernel", "0.8.7"));
    ask_for(&world, &["flash-attn"]);
    world.up().fails(3, "no-gpu");
    ask_for(&world, &["liger-kernel"]);
    world.up().succeeds().says("its kernels may not run here");
}

#[test]
fn a_torch_that_cannot_compile_the_package_is_refused_or_not_chosen() {
    let world = World::with_h100();
    world.add(Wheel::torch("2.14.0", Some("13.0")));
    world.add_source("flash-attn", FLASH_ATTN);
    world.profile("packages = ['flash-attn']\n[torch]\nversion = '2.14.0'");
    world
        .up()
        .fails(3, "extension-torch-mismatch")
        .says("needs torch <2.14, not 2.14.0: it compiles as C++17");
    world.profile("packages = ['flash-attn']\n[torch]\nversion = '>=2.12'");
    world.up().succeeds();
    assert_eq!(world.built_with("flash_attn", "TORCH"), "2.13.0");
}

#[test]
fn packages_that_cannot_share_a_venv_are_refused() {
    let world = World::with_h100();
    ask_for(&world, &["flash-attn", "flash-attn-4"]);
    dry_run(&world)
        .fails(3, "no-solution")
        .says("flash-attn and flash-attn-4 cannot share a venv");
}

#[test]
fn a_package_that_brings_cuda_13_is_refused_on_driver_570() {
    let mut world = World::new();
    world.gpu("NVIDIA GH200 480GB", "9.0", "570.124");
    world.add(Wheel::torch("2.10.0", Some("12.8")));
    world.add(Wheel::new("nvidia-cudnn-cu13", "9.1"));
    world.add(Wheel::new("harmless", "1.0"));
    world.add(Wheel::new("server", "1.0").requires("nvidia-cudnn-cu13"));
    let _index = world.serve_wheels(None);
    world.profile("packages = ['harmless', 'server']\n[torch]\nversion = '2.10.0'");
    world
        .up_online()
        .fails(3, "driver-too-old")
        .says("server` (profile.toml:1) would bring nvidia-cudnn-cu13 9.1, and CUDA 13 needs driver 580, not 570");
    assert!(!world.site("torch").exists());

    world.gpu("NVIDIA GH200 480GB", "9.0", "580.65");
    world.up_online().succeeds();
}

#[test]
fn vllm_is_refused_where_the_driver_cannot_run_its_cuda() {
    let world = World::new();
    world.gpu("NVIDIA H100", "9.0", "570.124");
    world.profile("packages = ['vllm']\n[torch]\nversion = '2.14.0'");
    Output::capture(&mut world.up_command(&["--dry-run"]))
        .fails(3, "driver-too-old")
        .says("vllm for torch 2.14.0 is built for CUDA 13");
}

#[test]
fn xformers_does_not_come_with_the_empty_mslk() {
    let world = World::with_h100();
    world.add(Wheel::new("mslk", "0.0.0"));
    world.add(Wheel::new("xformers", "0.0.35").requires("torch"));
    world.add(Wheel::new("xformers", "0.0.36").requires("mslk"));
    ask_for(&world, &["xformers"]);
    world.up().succeeds();
    assert!(world.freeze().contains("xformers==0.0.35") && !world.freeze().contains("mslk"));
}

#[test]
fn flash_attn_3_comes_only_from_the_torch_index() {
    let mut world = World::with_h100();
    world.add(Wheel::new("flash-attn-3", "0.0.0"));
    Wheel::new("flash-attn-3", "3.0.0").write(&world.path("whl/cu130"));
    let index = world.serve_wheels(None);
    world.set("TORCHUP_TORCH_INDEX", format!("{}/whl", index.url));
    ask_for(&world, &["flash-attn-3"]);
    world.up_online().succeeds();
    assert_eq!(world.freeze(), "flash-attn-3==3.0.0\ntorch==2.13.0\n");
}

#[test]
fn a_check_is_listed_only_where_its_package_is_installed() {
    let world = World::with_h100();
    world.add(Wheel::new("liger-kernel", "0.8.7"));
    for packages in [&[][..], &["liger-kernel"]] {
        ask_for(&world, packages);
        // The stand-in for torch fails every check that runs.
        let failed = world.up_and(&[]).exits(1).json()["checks"].to_string();
        assert_eq!(failed.contains("\"liger_kernel\""), !packages.is_empty());
        assert!(!failed.contains("\"deepspeed\""));
    }
}

#[test]
fn the_manual_says_of_each_package_where_it_was_tested() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/packages.md")).unwrap();
    for entry in torchup_profile::catalogue::entries() {
        let start = format!("| `{}` |", entry.name);
        let row = page.lines().find(|line| line.starts_with(&start));
        let place = entry.tested_on.as_deref().unwrap_or("**untested**");
        assert!(
            row.expect(&start).ends_with(&format!("| {place} |")),
            "{start}"
        );
    }
}

#[test]
fn a_table_that_only_changes_the_build_keeps_torch_and_the_refusals() {
    let world = World::with_h100();
    world.add_source("flash-attn", FLASH_ATTN);
    let table = "[[extension]]\nname = 'flash-attn'\nenv = { MAX_JOBS = '3' }";
    world.profile(&format!("packages = ['torch==2.14.0']\n{table}"));
    dry_run(&world).fails(3, "extension-torch-mismatch");
    world.profile(table);
    world.gpu("Tesla T4", "7.5", "580.65");
    dry_run(&world).fails(3, "unsupported-gpu");
    world.gpu("NVIDIA H100", "9.0", "580.65");
    world.up().succeeds();
    assert_eq!(world.built_with("flash_attn", "MAX_JOBS"), "3");
}
