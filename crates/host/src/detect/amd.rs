//! AMD GPUs, from the kernel's compute topology.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::Access;

use super::{Sysroot, pci};
use crate::{Finding, Gpu, Host, Vendor};
use torchup_base::{dirs, files};

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
/// A desktop processor's display adapter has 2 compute units (4 SIMDs); nothing trains on that.
const MAX_DISPLAY_ONLY_SIMDS: u64 = 8;
/// The targets that are part of a processor. Source: LLVM's AMDGPU user guide.
const APUS: [&str; 9] = [
    "gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036",
];
const APU_FAMILIES: [&str; 2] = ["gfx1103", "gfx115"];
const VISIBILITY: [&str; 3] = [
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
];

/// A GPU that ROCm would list.
struct Node {
    gpu: Gpu,
    is_apu: bool,
    is_for_training: bool,
    render_file: Option<String>,
}

pub(super) fn add_to(host: &mut Host, root: &Sysroot, bus: &[pci::Device]) {
    let nodes = nodes(root);
    host.gpus.extend(
        nodes
            .iter()
            .filter(|node| node.is_for_training)
            .map(|node| node.gpu.clone()),
    );
    if let Some((name, value)) = hiding_variable(root) {
        host.warnings.push(Finding::new(
            "integrated-gpu-visible",
            "ROCm also lists the processor's integrated GPU, on which torch can crash",
            format!("`export {name}={value}`; `torchup run` and the checks do that themselves"),
        ));
    }
    let Some(card) = bus
        .iter()
        .find(|device| device.vendor == Vendor::Amd)
        .filter(|_| host.gpus.is_empty())
    else {
        return;
    };
    // A display adapter whose PCI id is not known as one accounts for its own place on the bus.
    if bus
        .iter()
        .filter(|device| device.vendor == Vendor::Amd)
        .count()
        <= nodes.len()
    {
        return;
    }
    let gpu = format!("there is an AMD GPU at PCI {}", card.address);
    host.findings.push(match root.path(NODES).exists() {
        true if root.is_container() => {
            Finding::new("rocm-no-permission", format!("{gpu}, but this container was not given it"), GIVE_DEVICES)
        }
        true => Finding::new(
            "driver-not-loaded",
            format!("{gpu}, but amdgpu has not brought it up for compute"),
            "see `sudo dmesg | grep -E 'amdgpu|kfd'`; a new GPU needs a newer kernel and linux-firmware",
        ),
        false => Finding::new(
            "driver-not-loaded",
            format!("{gpu}, but the amdgpu compute driver is not loaded"),
            "load it with `sudo modprobe amdgpu`, or install it and reboot",
        ),
    });
}

/// Hides an integrated GPU beside a real card, unless the user has chosen.
pub(super) fn hiding_variable(root: &Sysroot) -> Option<(&'static str, String)> {
    let nodes = nodes(root);
    let kept: Vec<_> = (0..nodes.len())
        .filter(|&index| nodes[index].is_for_training)
        .map(|index| index.to_string())
        .collect();
    let is_chosen = VISIBILITY
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    (!is_chosen && (1..nodes.len()).contains(&kept.len())).then(|| (VISIBILITY[0], kept.join(",")))
}

const GIVE_DEVICES: &str = "start the container with `--device /dev/kfd --device /dev/dri`, and `--group-add` for their group";

/// Why this user cannot open the AMD GPUs. torch would only say that there are none.
pub fn access(settings: &torchup_base::Settings) -> Option<Finding> {
    let root = Sysroot::new(settings);
    let render_files = nodes(&root)
        .into_iter()
        .filter(|node| node.is_for_training)
        .filter_map(|node| node.render_file);
    let is_closed = |file: &String| {
        rustix::fs::access(root.path(file), Access::READ_OK | Access::WRITE_OK).is_err()
    };
    let file = std::iter::once("/dev/kfd".to_owned())
        .chain(render_files)
        .find(is_closed)?;
    let Ok(found) = root.path(&file).metadata() else {
        let (kind, fix) = match root.is_container() {
            true => ("rocm-no-permission", GIVE_DEVICES),
            false => (
                "driver-not-loaded",
                "load the driver with `sudo modprobe amdgpu`, or reboot",
            ),
        };
        return Some(Finding::new(
            kind,
            format!("there is no {file}, through which ROCm reaches the GPU"),
            fix,
        ));
    };
    let groups = root.read("/etc/group").unwrap_or_default();
    let mut rows = groups
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>());
    let group = rows
        .find(|row| row.get(2) == Some(&found.gid().to_string().as_str()))
        .map(|row| row[0]);
    let fix = match group.filter(|&name| name != "root") {
        _ if root.is_container() => {
            format!("start the container with `--group-add {}`", found.gid())
        }
        group => format!(
            "`sudo usermod -aG {} $USER`, then log in again",
            group.unwrap_or("render")
        ),
    };
    Some(Finding::new(
        "rocm-no-permission",
        format!("this user may not open {file}"),
        fix,
    ))
}

/// In ROCm's order.
fn nodes(root: &Sysroot) -> Vec<Node> {
    let mut folders = root.list(NODES);
    folders.sort_by_key(|folder: &PathBuf| files::name_of(folder).parse::<u32>().ok());
    let properties = folders
        .iter()
        .filter_map(|folder| root.read(folder.join("properties")));
    let mut nodes: Vec<_> = properties.filter_map(|text| node_of(&text, root)).collect();
    if nodes
        .iter()
        .any(|node| node.is_for_training && !node.is_apu)
    {
        nodes
            .iter_mut()
            .for_each(|node| node.is_for_training &= !node.is_apu);
    }
    nodes
}

fn node_of(properties: &str, root: &Sysroot) -> Option<Node> {
    let number = |key: &str| {
        properties.lines().find_map(|line| {
            line.strip_prefix(key)?
                .strip_prefix(' ')?
                .trim()
                .parse::<u64>()
                .ok()
        })
    };
    let simds = number("simd_count").filter(|&simds| simds > 0)?;
    // 110501 is gfx1151, and 90010 is gfx90a.
    let arch = number("gfx_target_version")
        .filter(|&version| version > 0)
        .map(|version| target(version / 10_000, version / 100 % 100, version % 100));
    let is_apu = arch.as_deref().is_some_and(is_apu);
    let minor = number("drm_render_minor");
    let device_file =
        |name: &str| root.read(format!("/sys/class/drm/renderD{}/device/{name}", minor?));
    let bytes = |name| device_file(name)?.parse::<u64>().ok();
    // An APU's VRAM is a carve-out. The kernel gives ROCm the GTT instead, where that is larger.
    let memory = bytes("mem_info_vram_total").max(bytes("mem_info_gtt_total").filter(|_| is_apu));
    let gpu = Gpu {
        vendor: Some(Vendor::Amd),
        name: device_file("product_name")
            .filter(|name| !name.is_empty())
            .or_else(|| Some("AMD GPU".into())),
        arch: overridden_target().or(arch),
        memory_mib: memory.map(|bytes| bytes >> 20),
        display_mib: None,
    };
    let render_file = minor.map(|minor| format!("/dev/dri/renderD{minor}"));
    Some(Node {
        gpu,
        is_apu,
        is_for_training: simds > MAX_DISPLAY_ONLY_SIMDS,
        render_file,
    })
}

pub(crate) fn is_apu(arch: &str) -> bool {
    APUS.contains(&arch) || APU_FAMILIES.iter().any(|family| arch.starts_with(family))
}

fn target(major: u64, minor: u64, stepping: u64) -> String {
    format!("gfx{major}{minor:x}{stepping:x}")
}

/// ROCm runs the kernels of this target, whatever the GPU is.
fn overridden_target() -> Option<String> {
    let text = dirs::env_text("HSA_OVERRIDE_GFX_VERSION")?;
    let parts: Vec<u64> = text
        .trim()
        .split('.')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let [major, minor, stepping] = parts[..] else {
        return None;
    };
    Some(target(major, minor, stepping))
}
