//! `doctor`, on venvs that torchup did not make.

use crate::support::{Output, Server, Wheel, World, snapshot};

/// Makes a machine with an H100 on driver 580, and a venv whose torch crashes when it is imported.
fn world_with(cuda: Option<&str>, others: &[Wheel]) -> (World, Server) {
    let mut world = World::new();
    world.gpu("NVIDIA H100", "9.0", "580.65");
    world.add_app();
    let server = world.foreign_venv(&["app", "lib"]);
    world.install_into(
        &world.site(""),
        &[Wheel::torch("2.13.0", cuda).file("torch/__init__.py", "import os; os.abort()")],
    );
    for wheel in others {
        world.add(wheel.clone());
        world.install_into(&world.site(""), std::slice::from_ref(wheel));
    }
    (world, server)
}

fn doctor(world: &World) -> Output {
    world.torchup(&["doctor", "--json", "--venv", "venv"])
}

#[track_caller]
fn finds(world: &World, kind: &str) -> Output {
    let output = doctor(world).exits(1);
    assert_eq!(output.kinds("findings"), [kind], "{}", output.stderr);
    output
}

#[track_caller]
fn is_cured(world: &World, kind: &str, word: &str) {
    world
        .bash(&format!(
            "{}\ntorchup doctor --venv venv",
            finds(world, kind).fix_with(word)
        ))
        .succeeds();
}

#[test]
fn a_healthy_environment_has_no_fault_and_nothing_of_it_is_run_or_written() {
    let (world, _index) = world_with(Some("13.0"), &[]);
    world.write(
        world.site("mine.pth"),
        format!("import os; os.mkdir({:?})", world.path("ran")),
    );
    world.write(
        world.site("sitecustomize.py"),
        format!("import os; os.mkdir({:?})", world.path("ran")),
    );
    let before = snapshot(&world.root);
    assert_eq!(doctor(&world).succeeds().kinds("warnings"), [""; 0]);
    world
        .torchup(&["doctor", "--deep", "--python", "venv/bin/python"])
        .succeeds()
        .says("2.13.0, the cu130 build");
    assert_eq!(snapshot(&world.root), before);
    world
        .torchup(&["doctor", "--json", "--venv", "nowhere"])
        .fails(2, "no-venv");
}

#[test]
fn the_build_is_held_against_the_driver_and_the_gpu() {
    for (cuda, capability, driver, kind, words) in [
        (
            None,
            "9.0",
            "580.65",
            "cpu-only-torch",
            "torch==2.13.0+cu130",
        ),
        (
            Some("13.0"),
            "9.0",
            "570.1",
            "driver-too-old",
            "torch==2.13.0+cu126",
        ),
        (
            Some("13.0"),
            "6.1",
            "580.65",
            "no-kernel-image",
            "torch==2.13.0+cu126",
        ),
        (
            Some("12.1"),
            "12.0",
            "570.1",
            "no-kernel-image",
            "update the NVIDIA driver to 580",
        ),
        (
            Some("12.1"),
            "8.6",
            "470.1",
            "driver-too-old",
            "needs driver 525",
        ),
    ] {
        let (world, _index) = world_with(cuda, &[]);
        world.gpu("NVIDIA X", capability, driver);
        finds(&world, kind).says(words);
    }
}

#[test]
fn the_lowest_layer_comes_first() {
    let (mut world, _index) = world_with(Some("13.0"), &[]);
    world.set("CUDA_VISIBLE_DEVICES", "1");
    is_cured(&world, "gpu-not-visible", "unset");
    world.script(
        "bin/nvidia-smi",
        "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18",
    );
    std::fs::remove_file(world.site("lib/core.py")).unwrap();
    assert_eq!(
        doctor(&world).exits(1).kinds("findings"),
        ["driver-library-mismatch", "damaged-files"]
    );
    std::fs::remove_file(world.venv.join("pyvenv.cfg")).unwrap();
    assert_eq!(
        doctor(&world).exits(1).kinds("findings"),
        ["driver-library-mismatch", "broken-venv"]
    );
}

#[test]
fn damage_and_unmet_requirements_are_cured_by_their_fixes() {
    let (world, _index) = world_with(Some("13.0"), &[]);
    world.replace(world.site("lib/libanswer.so"), "cut");
    is_cured(&world, "truncated-library", "lib==1.0");
    std::thread::sleep(std::time::Duration::from_millis(30));
    world.replace(world.site("lib/__init__.py"), "VERSION = '6.6'\n");
    is_cured(&world, "damaged-files", "lib==1.0");
    world.pip(&["uninstall", "lib"]);
    is_cured(&world, "unmet-requirement", "install");

    world.replace(world.site("lib/__init__.py"), "VERSION = '6.6'\n");
    world
        .run(
            "touch",
            &[
                "-d",
                "2020-01-01",
                world.site("lib/__init__.py").to_str().unwrap(),
            ],
        )
        .succeeds();
    doctor(&world).succeeds();
    world
        .torchup(&["doctor", "--venv", "venv", "--deep"])
        .exits(1)
        .says("lib/__init__.py was changed");
}

#[test]
fn damage_that_took_a_hash_to_find_gets_a_fix_that_hashes() {
    let world = World::with_app();
    world.replace(world.site("lib/__init__.py"), "VERSION = '6.6'\n");
    world
        .torchup(&["doctor", "--venv", "venv", "--deep"])
        .exits(1)
        .says("/venv --deep`");
}

#[test]
fn a_venv_of_torchups_is_held_against_its_profile() {
    let world = World::with_app();
    doctor(&world).succeeds();
    world.pip(&["uninstall", "app"]);
    finds(&world, "unmet-requirement").says("torchup up --venv");
}

fn nccl(name: &str) -> Wheel {
    Wheel::new(name, "2.28.0")
        .without_package()
        .file("nvidia/nccl/lib/libnccl.so.2", name)
}

#[test]
fn cuda_libraries_that_are_mixed_or_shadowed() {
    let (mut world, _index) = world_with(
        Some("13.0"),
        &[nccl("nvidia-nccl-cu13"), nccl("nvidia-nccl-cu12")],
    );
    is_cured(&world, "nccl-library-mismatch", "uninstall");

    world.set(
        "LD_LIBRARY_PATH",
        format!("/kept:{}", world.path("cuda").display()),
    );
    world.write("cuda/libnccl.so.2.19.3", "old");
    world
        .bash("ln -s libnccl.so.2.19.3 cuda/libnccl.so.2")
        .succeeds();
    is_cured(&world, "cuda-library-shadowed", "=/kept");
    world.bash("cd cuda; mv libnccl.so.2.19.3 libnccl.so.2.30.1; ln -sf libnccl.so.2.30.1 libnccl.so.2").succeeds();
    assert_eq!(
        doctor(&world).succeeds().kinds("warnings"),
        ["cuda-library-shadowed"]
    );
}

#[cfg(target_os = "linux")]
fn compile_library(world: &World, name: &str, source: &str, flags: &str) -> Vec<u8> {
    world.write("source.cpp", source);
    let compile = format!("c++ -shared -fPIC source.cpp -Wl,-soname={name} {flags} -o {name}");
    world.bash(&compile).succeeds();
    std::fs::read(world.path(name)).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn an_extension_is_held_against_torchs_symbols() {
    let (world, _index) = world_with(Some("13.0"), &[]);
    world.write(
        world.site("torch/lib/libc10.so"),
        compile_library(
            &world,
            "libc10.so",
            "namespace c10 { void check(long) {} }",
            "",
        ),
    );
    for (argument, status) in [("long", 0), ("int", 1)] {
        let source =
            format!("namespace c10 {{ void check({argument}); }} void run() {{ c10::check(1); }}");
        let extension =
            compile_library(&world, "fused.so", &source, "-L. -Wl,--no-as-needed -lc10");
        world.install_into(
            &world.site(""),
            &[Wheel::new("fused", "1.0").file("fused/_C.so", extension)],
        );
        doctor(&world).exits(status);
    }
    finds(&world, "extension-abi-mismatch").says("fused 1.0 was built for another torch");
}

#[test]
fn torchvision_the_compiler_and_nvcc() {
    let (mut world, _index) = world_with(
        Some("13.0"),
        &[
            Wheel::new("triton", "3.7"),
            Wheel::new("torchvision", "0.26.0").requires("torch==2.11.0"),
        ],
    );
    world.add(Wheel::new("torchvision", "0.28.0").requires("torch==2.13.0"));
    is_cured(&world, "torchvision-mismatch", "0.28.0");

    let old = world.toolkit("12.4");
    world.toolkit("13.0");
    assert_eq!(
        doctor(&world).succeeds().kinds("warnings"),
        ["nvcc-torch-mismatch"]
    );
    world.set("CUDA_HOME", old);
    is_cured(&world, "nvcc-torch-mismatch", "export");
    world.env.remove("CUDA_HOME");
    world.set("CC", "no-such-cc");
    is_cured(&world, "triton-no-compiler", "export");
}

#[test]
fn the_bug_report_names_nobody() {
    let (mut world, _index) = world_with(None, &[]);
    world.set("USER", "ada");
    world.set("HF_TOKEN", "hf_0123456789");
    world.set("CUDA_VISIBLE_DEVICES", "GPU-8f6c3a10-1b2c-4d5e");
    world.set(
        "PYTHONPATH",
        format!(
            "{}/lib:/scratch/ada/x:/home/grace/```:hf_0123456789:https://me:pw@a.example",
            world.env["HOME"]
        ),
    );
    let report = world
        .torchup(&["doctor", "--venv", "venv", "--markdown"])
        .exits(1)
        .says("fault: cpu-only-torch")
        .stdout;
    assert!(
        report.contains(
            "PYTHONPATH=~/lib:/scratch/USER/x:/home/USER/''':****:https://****@a.example"
        ),
        "{report}"
    );
    assert!(
        !report.contains("8f6c3a10") && report.matches("```").count() == 2,
        "{report}"
    );
}
