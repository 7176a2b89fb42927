//! Whether there is room in shared memory and on the disks that training writes to.

use std::path::{Path, PathBuf};

use torchup_base::text::{human_bytes, shell_word};
use torchup_base::{ErrorKind, Layer, Settings};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_host::{Host, resources, system_path};

/// NCCL takes about 10 MiB for each pair of GPUs, and a data loader takes a few batches.
const SHM_FAULT_BYTES: u64 = 32 << 20;
const SHM_WARNING_BYTES: u64 = 1 << 30;
/// Docker gives a container this much by default, which is too little for several GPUs.
const DOCKER_SHM_BYTES: u64 = 64 << 20;

const DISK_FAULT_BYTES: u64 = 32 << 20;
const DISK_WARNING_BYTES: u64 = 2 << 30;

pub(super) fn check_shared_memory(host: &Host, settings: &Settings, diagnosis: &mut Diagnosis) {
    let folder = system_path(settings, "/dev/shm");
    if !folder.is_dir() {
        return;
    }
    let Some(disk) = resources::disk(&folder) else {
        return;
    };
    let Some(severity) = shared_memory_severity(disk.free_bytes, host.gpus.len()) else {
        return;
    };
    let cause = format!(
        "/dev/shm has {} free, which NCCL and data loaders soon fill",
        human_bytes(disk.free_bytes)
    );
    let fix = if torchup_host::is_container(settings) {
        "start the container with `--ipc=host` or `--shm-size=16g`"
    } else {
        "remove what dead jobs have left there, or `sudo mount -o remount,size=16g /dev/shm`"
    };
    let finding = Finding::new(ErrorKind::ContainerShmSmall, Layer::Driver, cause, fix);
    diagnosis.add(severity, finding);
}

/// Returns `None` if this much shared memory is enough.
fn shared_memory_severity(free_bytes: u64, gpu_count: usize) -> Option<Severity> {
    if free_bytes < SHM_FAULT_BYTES || (gpu_count > 1 && free_bytes <= DOCKER_SHM_BYTES) {
        Some(Severity::Fault)
    } else if free_bytes < SHM_WARNING_BYTES {
        Some(Severity::Warning)
    } else {
        None
    }
}

/// A folder that an install or a training run writes to.
struct WrittenFolder {
    path: PathBuf,
    /// The user can move the folder by setting this variable.
    variable: Option<&'static str>,
}

/// Reports each disk that is nearly full, under the first of the folders that is on it.
pub(super) fn check_disks(
    install_folder: Option<&Path>,
    settings: &Settings,
    diagnosis: &mut Diagnosis,
) {
    let mut seen_devices = Vec::new();
    for folder in written_folders(install_folder, settings) {
        // An image's read-only file system is always full.
        if !resources::can_write_into(&folder.path) {
            continue;
        }
        let Some(disk) = resources::disk(&folder.path) else {
            continue;
        };
        if disk.free_bytes < DISK_WARNING_BYTES && !seen_devices.contains(&disk.device) {
            let severity = Severity::fault_if(disk.free_bytes < DISK_FAULT_BYTES);
            diagnosis.add(severity, disk_full(&folder, disk.free_bytes));
        }
        seen_devices.push(disk.device);
    }
}

fn written_folders(install_folder: Option<&Path>, settings: &Settings) -> Vec<WrittenFolder> {
    let mut folders = Vec::new();
    if let Some(path) = install_folder {
        folders.push(WrittenFolder {
            path: path.to_owned(),
            variable: None,
        });
    }
    folders.push(WrittenFolder {
        path: settings.temp_dir(),
        variable: Some("TMPDIR"),
    });
    folders.push(WrittenFolder {
        path: settings.xdg_dir("XDG_CACHE_HOME", ".cache"),
        variable: Some("XDG_CACHE_HOME"),
    });
    folders
}

fn disk_full(folder: &WrittenFolder, free_bytes: u64) -> Finding {
    let cause = format!(
        "the disk of {} has {} free",
        folder.path.display(),
        human_bytes(free_bytes)
    );
    let mut fix = format!("free some space (`df -h {}`)", shell_word(&folder.path));
    if let Some(variable) = folder.variable {
        fix.push_str(&format!(", or point {variable} at a larger disk"));
    }
    Finding::new(ErrorKind::DiskFull, Layer::Driver, cause, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dockers_shared_memory_is_a_fault_only_with_several_gpus() {
        assert_eq!(shared_memory_severity(64 << 20, 1), Some(Severity::Warning));
        assert_eq!(shared_memory_severity(64 << 20, 2), Some(Severity::Fault));
        assert_eq!(shared_memory_severity(16 << 20, 1), Some(Severity::Fault));
        assert_eq!(shared_memory_severity(1 << 30, 8), None);
    }
}
