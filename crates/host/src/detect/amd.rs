//! AMD GPUs, from the kernel's compute topology.

use super::{Sysroot, pci};
use crate::{Finding, Gpu, Host, Vendor};

/// A desktop processor's display adapter has 2 compute units (4 SIMDs); nothing trains on that.
const MAX_DISPLAY_ONLY_SIMDS: u64 = 8;
/// An APU's VRAM is a small carve-out; what it can really use is GTT.
const MAX_CARVE_OUT_BYTES: u64 = 4 << 30;

pub(super) fn add_to(host: &mut Host, root: &Sysroot, bus: &[pci::Device]) {
    let nodes = root.list("/sys/class/kfd/kfd/topology/nodes");
    let properties = nodes.iter().filter_map(|node| root.read(node.join("properties")));
    host.gpus.extend(properties.filter_map(|text| gpu_of(&text, root)));
    if let Some(device) = bus.iter().find(|device| device.vendor == Vendor::Amd).filter(|_| nodes.is_empty()) {
        host.findings.push(Finding::new(
            "driver-not-loaded",
            format!("there is an AMD GPU at PCI {}, but the amdgpu compute driver is not loaded", device.address),
            "load it with `sudo modprobe amdgpu`, or install it and reboot",
        ));
    }
}

fn gpu_of(properties: &str, root: &Sysroot) -> Option<Gpu> {
    let number = |key: &str| {
        properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse::<u64>().ok())
    };
    number("simd_count").filter(|&simds| simds > MAX_DISPLAY_ONLY_SIMDS)?;
    // 110501 is gfx1151, and 90010 is gfx90a.
    let arch = number("gfx_target_version")
        .filter(|&version| version > 0)
        .map(|version| format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100));
    let device_file =
        |name: &str| root.read(format!("/sys/class/drm/renderD{}/device/{name}", number("drm_render_minor")?));
    let bytes = |name| device_file(name)?.parse::<u64>().ok();
    let memory = match bytes("mem_info_vram_total") {
        Some(vram) if vram <= MAX_CARVE_OUT_BYTES => bytes("mem_info_gtt_total").max(Some(vram)),
        vram => vram,
    };
    Some(Gpu {
        vendor: Some(Vendor::Amd),
        name: device_file("product_name").filter(|name| !name.is_empty()).or_else(|| Some("AMD GPU".into())),
        arch,
        memory_mib: memory.map(|bytes| bytes >> 20),
    })
}
