//! Detection, on machines made of files and a stand-in nvidia-smi.

use serde_json::{Value, json};

use crate::support::World;

fn on_bus(world: &World, address: &str, vendor: &str, class: &str) {
    world.write(
        format!("sysroot/sys/bus/pci/devices/{address}/vendor"),
        vendor,
    );
    world.write(
        format!("sysroot/sys/bus/pci/devices/{address}/class"),
        class,
    );
}

fn detect(world: &World) -> Value {
    world.torchup(&["detect", "--json"]).succeeds().json()
}

#[test]
fn a_gh200_is_not_an_h200() {
    let world = World::new();
    world.write("sysroot/proc/sys/kernel/arch", "aarch64\n");
    world.gpu("NVIDIA GH200 144G HBM3e", "9.0", "590.10.01");
    let host = detect(&world);
    assert_eq!(
        (&host["track"], &host["arch"], &host["driver"]),
        (&json!("gh200"), &json!("aarch64"), &json!("590.10.01"))
    );
    assert_eq!(
        host["gpus"],
        json!([{"vendor": "nvidia", "name": "NVIDIA GH200 144G HBM3e", "arch": "sm_90", "memory_mib": 81920}])
    );
    world.gpu("NVIDIA H200 NVL", "9.0", "590.10.01");
    assert_eq!(detect(&world)["track"], "nvidia");
}

#[test]
fn the_cpu_is_chosen_only_without_gpu_hardware() {
    let world = World::new();
    on_bus(&world, "0000:02:00.0", "0x102b", "0x030000");
    on_bus(&world, "0000:03:00.0", "0x10de", "0x060400");
    world.script("bin/nvidia-smi", "echo 'NVIDIA-SMI has failed'; exit 9");
    assert_eq!(detect(&world)["track"], "cpu");
    let plan = world.torchup(&["up", "--dry-run"]).succeeds();
    assert_eq!(
        plan.stdout.lines().next().unwrap(),
        "Track cpu (detected): this machine has no GPU, so torch will run on the CPU"
    );
}

#[test]
fn a_broken_driver_stops_up_and_never_means_the_cpu() {
    let world = World::new();
    on_bus(&world, "0000:41:00.0", "0x10de", "0x030200");
    world
        .torchup(&["up", "--json"])
        .fails(3, "driver-not-loaded")
        .says("0000:41:00.0");
    world.script(
        "bin/nvidia-smi",
        "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18",
    );
    let host = detect(&world);
    assert_eq!(
        (&host["track"], &host["findings"][0]["kind"]),
        (&Value::Null, &json!("driver-library-mismatch"))
    );
    world
        .torchup(&["up", "--json"])
        .fails(3, "driver-library-mismatch")
        .says("sudo reboot");
    world.profile(crate::support::TORCH);
    world.up().fails(3, "driver-library-mismatch");
    world
        .torchup(&["up", "--dry-run", "--track", "cpu"])
        .succeeds()
        .says("as asked");
}

#[test]
fn a_hanging_driver_is_a_finding() {
    let world = World::new();
    world.script("bin/nvidia-smi", "sleep 600");
    assert_eq!(detect(&world)["findings"][0]["kind"], "driver-hung");
}

#[test]
fn an_apus_memory_is_its_gtt_and_a_cards_is_its_vram() {
    for (version, vram, gtt, arch, gib) in [
        (110501, 8, 100, "gfx1151", 100),
        (110501, 96, 15, "gfx1151", 96),
        (100304, 4, 32, "gfx1034", 4),
        (90010, 64, 250, "gfx90a", 64),
    ] {
        let world = World::new();
        world.amd_gpu(1, version, 64, vram, gtt);
        let host = detect(&world);
        assert_eq!(
            (
                &host["track"],
                &host["gpus"][0]["arch"],
                &host["gpus"][0]["memory_mib"]
            ),
            (&json!("rocm"), &json!(arch), &json!(gib << 10))
        );
    }
}

fn hip_visible_devices(world: &World) -> String {
    let echo = "echo $HIP_VISIBLE_DEVICES";
    world
        .torchup(&["run", "--venv", "venv", "sh", "-c", echo])
        .stdout
}

#[test]
fn an_integrated_gpu_beside_a_card_is_not_counted_and_is_hidden_from_commands() {
    let mut world = World::with_app();
    world.amd_gpu(2, 110003, 24, 2, 30);
    world.amd_gpu(10, 120001, 128, 16, 30);
    let host = detect(&world);
    assert_eq!(
        (
            host["gpus"].as_array().unwrap().len(),
            &host["gpus"][0]["arch"]
        ),
        (1, &json!("gfx1201"))
    );
    assert_eq!(hip_visible_devices(&world), "1\n");
    world.set("ROCR_VISIBLE_DEVICES", "1");
    assert_eq!(hip_visible_devices(&world), "\n");
}

#[test]
fn an_amd_card_without_its_driver_is_a_finding_and_a_management_chip_is_not() {
    let world = World::new();
    on_bus(&world, "0000:01:00.0", "0x1002", "0x030000");
    world.write("sysroot/sys/bus/pci/devices/0000:01:00.0/device", "0x515e");
    assert_eq!(detect(&world)["track"], "cpu");
    on_bus(&world, "0000:03:00.0", "0x1002", "0x038000");
    world
        .torchup(&["up", "--json"])
        .fails(3, "driver-not-loaded")
        .says("modprobe amdgpu");
    world.write(
        "sysroot/sys/class/kfd/kfd/topology/nodes/0/properties",
        "simd_count 0\n",
    );
    world
        .torchup(&["up", "--json"])
        .fails(3, "driver-not-loaded")
        .says("0000:03:00.0");
}

#[test]
fn only_unified_memory_is_read_from_the_systems() {
    let world = World::new();
    world.write("sysroot/proc/meminfo", "MemTotal:  2097152 kB\n");
    world.script(
        "bin/nvidia-smi",
        "echo '580.1, [N/A], 12.1, [N/A], Enabled, NVIDIA GB10'",
    );
    let host = detect(&world);
    assert_eq!(
        (&host["track"], &host["gpus"][0]["memory_mib"]),
        (&json!("spark"), &json!(2048))
    );
    world.script(
        "bin/nvidia-smi",
        "echo '580.1, [N/A], 9.0, [N/A], Disabled, NVIDIA H100'",
    );
    assert_eq!(detect(&world)["gpus"][0]["memory_mib"], Value::Null);
}

#[test]
fn wsl2_uses_the_windows_driver_and_warns_of_a_linux_one() {
    let world = World::new();
    world.write(
        "sysroot/proc/sys/kernel/osrelease",
        "6.6.1-microsoft-standard-WSL2",
    );
    world.script(
        "sysroot/usr/lib/wsl/lib/nvidia-smi",
        "echo '591.1, 12282, 8.9, 900, Enabled, NVIDIA GeForce RTX 4070'",
    );
    world.script("bin/nvidia-smi", "echo 'NVIDIA-SMI has failed'; exit 9");
    world.write("sysroot/usr/lib/x86_64-linux-gnu/libcuda.so.1", "");
    let host = detect(&world);
    assert_eq!(
        (
            &host["wsl"],
            &host["gpus"][0]["display_mib"],
            &host["warnings"]
        ),
        (&json!(true), &json!(900), &Value::Null)
    );
    world.write("sysroot/usr/lib/x86_64-linux-gnu/libcuda.so.550.54.15", "");
    world
        .torchup(&["up", "--dry-run"])
        .succeeds()
        .says("900 MiB in use with a display")
        .says("warning: a Linux NVIDIA driver");
}

#[test]
fn what_detect_writes_is_a_host_file() {
    let world = World::new();
    world.gpu("NVIDIA L4", "8.9", "550.1");
    world.write("host.json", world.torchup(&["detect", "--json"]).stdout);
    let plan = World::new()
        .torchup(&[
            "up",
            "--json",
            "--host",
            world.path("host.json").to_str().unwrap(),
        ])
        .succeeds()
        .json();
    assert_eq!(
        (&plan["track"], &plan["torch"]["build"]),
        (&json!("nvidia"), &json!("cu126"))
    );
    for bad in [
        "{\"os\": \"linux\"}",
        "{\"os\": \"plan9\", \"arch\": \"x\"}",
        "{\"os\": \"linux\", \"arch\": \"x\", \"driver\": \"new\"}",
    ] {
        world.write("host.json", bad);
        world
            .torchup(&["up", "--json", "--host", "host.json"])
            .fails(2, "bad-host-file");
    }
}
