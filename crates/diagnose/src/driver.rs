//! The first layer: the driver, access to the devices, shared memory and disks.

use std::path::{Path, PathBuf};

use torchup_base::Layer::Driver;
use torchup_base::dirs;
use torchup_base::text::{human_bytes, shell_word};
use torchup_failures::{Diagnosis, Finding};
use torchup_host::environment::Environment;
use torchup_host::{Host, Os, Vendor, resources, system_path};

/// NCCL takes about 10 MiB for each pair of GPUs, and a data loader a few batches.
const SHM_FAULT_BYTES: u64 = 32 << 20;
const SHM_WARNING_BYTES: u64 = 1 << 30;
const DOCKERS_SHM_BYTES: u64 = 64 << 20;
const DISK_FAULT_BYTES: u64 = 32 << 20;
const DISK_WARNING_BYTES: u64 = 2 << 30;

pub(crate) fn examine(host: &Host, environment: Option<&Environment>, diagnosis: &mut Diagnosis) {
    let wants_gpu = !environment.is_some_and(|environment| environment.is_for_cpu);
    let has = |vendor| host.gpus.iter().any(|gpu| gpu.is(vendor));
    let closed = [
        has(Vendor::Amd).then(|| torchup_host::amd_access(torchup_base::Settings::of_process())),
        has(Vendor::Nvidia)
            .then(|| torchup_host::nvidia_access(torchup_base::Settings::of_process())),
    ];
    let (hiding, harmless): (Vec<_>, Vec<_>) = host
        .warnings
        .iter()
        .partition(|warning| warning.kind == "wsl-libcuda");
    let faults = host
        .findings
        .iter()
        .chain(closed.iter().flatten().flatten())
        .chain(hiding)
        .map(Finding::from);
    if wants_gpu {
        &mut diagnosis.findings
    } else {
        &mut diagnosis.warnings
    }
    .extend(faults);
    diagnosis
        .warnings
        .extend(harmless.into_iter().map(Finding::from));
    if host.os == Os::Linux {
        shared_memory(host, diagnosis);
    }
    disks(
        environment.and_then(|environment| environment.folders.first()),
        diagnosis,
    );
}

fn shared_memory(host: &Host, diagnosis: &mut Diagnosis) {
    let folder = system_path(torchup_base::Settings::of_process(), "/dev/shm");
    let Some(disk) = resources::disk(&folder)
        .filter(|disk| folder.is_dir() && disk.free_bytes < SHM_WARNING_BYTES)
    else {
        return;
    };
    let is_fault = disk.free_bytes < SHM_FAULT_BYTES
        || (host.gpus.len() > 1 && disk.free_bytes <= DOCKERS_SHM_BYTES);
    let fix = match torchup_host::is_container(torchup_base::Settings::of_process()) {
        true => "start the container with `--ipc=host` or `--shm-size=16g`",
        false => {
            "remove what dead jobs have left there, or `sudo mount -o remount,size=16g /dev/shm`"
        }
    };
    let cause = format!(
        "/dev/shm has {} free, which NCCL and data loaders soon fill",
        human_bytes(disk.free_bytes)
    );
    crate::add(
        diagnosis,
        is_fault,
        "container-shm-small",
        Driver,
        cause,
        fix,
    );
}

fn disks(site: Option<&PathBuf>, diagnosis: &mut Diagnosis) {
    let (temporary, cache) = (std::env::temp_dir(), dirs::xdg("XDG_CACHE_HOME", ".cache"));
    let places: [(Option<&Path>, &str); 3] = [
        (site.map(PathBuf::as_path), ""),
        (Some(&temporary), ", or point TMPDIR at a larger disk"),
        (Some(&cache), ", or point XDG_CACHE_HOME at a larger disk"),
    ];
    let mut seen = Vec::new();
    for (path, other) in places
        .into_iter()
        .filter_map(|(path, other)| Some((path?, other)))
    {
        // An image's read-only file system is always full.
        let Some(disk) = resources::disk(path).filter(|_| resources::can_write_into(path)) else {
            continue;
        };
        if disk.free_bytes < DISK_WARNING_BYTES && !seen.contains(&disk.device) {
            let cause = format!(
                "the disk of {} has {} free",
                path.display(),
                human_bytes(disk.free_bytes)
            );
            let fix = format!("free some space (`df -h {}`){other}", shell_word(path));
            crate::add(
                diagnosis,
                disk.free_bytes < DISK_FAULT_BYTES,
                "disk-full",
                Driver,
                cause,
                fix,
            );
        }
        seen.push(disk.device);
    }
}
