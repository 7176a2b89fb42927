//! AMD GPUs and the state of their driver.

use std::os::unix::fs::MetadataExt;

use torchup_base::{ErrorKind, Settings};

use crate::detect::pci::Card;
use crate::finding::Finding;
use crate::gpu::Vendor;
use crate::machine::Host;
use crate::rocm_topology::{self, NODES_FOLDER};
use crate::sysroot::Sysroot;
use crate::visible_gpus::hiding_variable;

const GIVE_DEVICES: &str = "start the container with `--device /dev/kfd --device /dev/dri`, and `--group-add` for their group";

/// Adds the GPUs that can train to `host`, or a finding that says why a card cannot.
pub(super) fn add_gpus(host: &mut Host, cards: &[Card], settings: &Settings) {
    let nodes = rocm_topology::read_nodes(settings);
    for node in &nodes {
        if node.is_for_training {
            host.gpus.push(node.gpu.clone());
        } else {
            tracing::info!("{} is left out, as it is part of the processor.", node.gpu);
        }
    }
    if let Some((name, value)) = hiding_variable(&nodes, settings) {
        host.warnings.push(Finding::new(
            ErrorKind::IntegratedGpuVisible,
            "ROCm also lists the processor's integrated GPU, on which torch can crash",
            format!("`export {name}={value}`; `torchup run` and the checks do that themselves"),
        ));
    }
    let amd_cards: Vec<&Card> = cards
        .iter()
        .filter(|card| card.vendor == Vendor::Amd)
        .collect();
    // A display adapter whose PCI id is not known as one has both a card and a node. So only a
    // card beyond the number of nodes is one that the driver has missed.
    if host.gpus.is_empty() && amd_cards.len() > nodes.len() {
        let finding = diagnose_missing_node(amd_cards[0], &Sysroot::new(settings));
        host.findings.push(finding);
    }
}

fn diagnose_missing_node(card: &Card, root: &Sysroot) -> Finding {
    let gpu = format!("there is an AMD GPU at PCI {}", card.address);
    if !root.exists(NODES_FOLDER) {
        return Finding::new(
            ErrorKind::DriverNotLoaded,
            format!("{gpu}, but the amdgpu compute driver is not loaded"),
            "load it with `sudo modprobe amdgpu`, or install it and reboot",
        );
    }
    if root.is_container() {
        return Finding::new(
            ErrorKind::RocmNoPermission,
            format!("{gpu}, but this container was not given it"),
            GIVE_DEVICES,
        );
    }
    Finding::new(
        ErrorKind::DriverNotLoaded,
        format!("{gpu}, but amdgpu has not brought it up for compute"),
        "see `sudo dmesg | grep -E 'amdgpu|kfd'`; a new GPU needs a newer kernel and linux-firmware",
    )
}

/// Returns why this user cannot open the AMD GPUs. torch would only say that there are none.
pub fn check_access(settings: &Settings) -> Option<Finding> {
    let mut device_files = vec!["/dev/kfd".to_owned()];
    for node in rocm_topology::read_nodes(settings) {
        if node.is_for_training
            && let Some(render_file) = node.render_file
        {
            device_files.push(render_file);
        }
    }
    let root = Sysroot::new(settings);
    let file = device_files.iter().find(|file| !root.can_open(file))?;
    Some(match root.path(file).metadata() {
        Ok(metadata) => forbidden_device(file, metadata.gid(), &root),
        Err(_) => missing_device(file, &root),
    })
}

fn missing_device(file: &str, root: &Sysroot) -> Finding {
    let cause = format!("there is no {file}, through which ROCm reaches the GPU");
    if root.is_container() {
        Finding::new(ErrorKind::RocmNoPermission, cause, GIVE_DEVICES)
    } else {
        Finding::new(
            ErrorKind::DriverNotLoaded,
            cause,
            "load the driver with `sudo modprobe amdgpu`, or reboot",
        )
    }
}

fn forbidden_device(file: &str, group_id: u32, root: &Sysroot) -> Finding {
    let fix = if root.is_container() {
        format!("start the container with `--group-add {group_id}`")
    } else {
        // Nobody should be told to join root's group, so the usual one is named instead.
        let group = match group_name(group_id, root) {
            Some(name) if name != "root" => name,
            _ => "render".to_owned(),
        };
        format!("`sudo usermod -aG {group} $USER`, then log in again")
    };
    Finding::new(
        ErrorKind::RocmNoPermission,
        format!("this user may not open {file}"),
        fix,
    )
}

fn group_name(group_id: u32, root: &Sysroot) -> Option<String> {
    for line in root.read("/etc/group")?.lines() {
        let fields: Vec<&str> = line.split(':').collect();
        if let [name, _password, id, ..] = fields[..]
            && id.parse() == Ok(group_id)
        {
            return Some(name.to_owned());
        }
    }
    None
}
