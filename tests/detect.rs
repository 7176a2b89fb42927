//! Detection, on machines made of files and a stand-in nvidia-smi.

use serde_json::{Value, json};

use crate::support::World;

fn on_bus(world: &World, address: &str, vendor: &str, class: &str) {
    world.write(format!("sysroot/sys/bus/pci/devices/{address}/vendor"), vendor);
    world.write(format!("sysroot/sys/bus/pci/devices/{address}/class"), class);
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
    world.torchup(&["up", "--json"]).fails(3, "driver-not-loaded").says("0000:41:00.0");
    world.script("bin/nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18");
    let host = detect(&world);
    assert_eq!((&host["track"], &host["findings"][0]["kind"]), (&Value::Null, &json!("driver-library-mismatch")));
    world.torchup(&["up", "--json"]).fails(3, "driver-library-mismatch").says("sudo reboot");
    world.profile(crate::support::TORCH);
    world.up().fails(3, "driver-library-mismatch");
    world.torchup(&["up", "--dry-run", "--track", "cpu"]).succeeds().says("as asked");
}

#[test]
fn a_hanging_driver_is_a_finding() {
    let world = World::new();
    world.script("bin/nvidia-smi", "sleep 600");
    assert_eq!(detect(&world)["findings"][0]["kind"], "driver-hung");
}

#[test]
fn an_amd_gpu_is_seen_and_not_taken_for_a_cpu() {
    let world = World::new();
    let nodes = "sysroot/sys/class/kfd/kfd/topology/nodes";
    world.write(format!("{nodes}/0/properties"), "simd_count 0\n");
    world.write(format!("{nodes}/1/properties"), "simd_count 416\ngfx_target_version 90010\n");
    assert_eq!(detect(&world)["gpus"][0]["arch"], "gfx90a");
    world.torchup(&["up", "--json"]).fails(3, "unsupported-gpu");
}

#[test]
fn what_detect_writes_is_a_host_file() {
    let world = World::new();
    world.gpu("NVIDIA L4", "8.9", "550.1");
    world.write("host.json", world.torchup(&["detect", "--json"]).stdout);
    let plan =
        World::new().torchup(&["up", "--json", "--host", world.path("host.json").to_str().unwrap()]).succeeds().json();
    assert_eq!((&plan["track"], &plan["torch"]["build"]), (&json!("nvidia"), &json!("cu126")));
    for bad in [
        "{\"os\": \"linux\"}",
        "{\"os\": \"plan9\", \"arch\": \"x\"}",
        "{\"os\": \"linux\", \"arch\": \"x\", \"driver\": \"new\"}",
    ] {
        world.write("host.json", bad);
        world.torchup(&["up", "--json", "--host", "host.json"]).fails(2, "bad-host-file");
    }
}
