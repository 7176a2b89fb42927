//! WSL2, where the GPU is reached through the Windows driver's files.

use std::path::PathBuf;

use torchup_base::{ErrorKind, files};

use crate::finding::Finding;
use crate::nvidia_smi::WSL_DRIVER_FOLDER;
use crate::sysroot::Sysroot;

const LIBRARY_FOLDERS: [&str; 3] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
];

pub(super) fn is_wsl(root: &Sysroot) -> bool {
    for file in ["/proc/sys/kernel/osrelease", "/proc/version"] {
        if let Some(kernel) = root.read(file)
            && kernel.to_lowercase().contains("microsoft")
        {
            return true;
        }
    }
    // A kernel that the user has built may have any name, but it has WSL2's GPU device.
    root.exists("/dev/dxg")
}

/// Warns of a Linux driver, whose libcuda cannot reach the GPU and may be found first.
pub(super) fn find_linux_driver(root: &Sysroot) -> Option<Finding> {
    let library = find_driver_library(root)?;
    Some(Finding::new(
        ErrorKind::WslLibcuda,
        format!(
            "a Linux NVIDIA driver is installed under WSL2: {} can hide Windows' own in {WSL_DRIVER_FOLDER}",
            library.display()
        ),
        "remove it (on Ubuntu `sudo apt purge 'nvidia-driver-*' 'libnvidia-compute-*'`), then run `wsl --shutdown` in Windows",
    ))
}

fn find_driver_library(root: &Sysroot) -> Option<PathBuf> {
    for folder in LIBRARY_FOLDERS {
        for file in root.list(folder) {
            // The name of a driver's library ends in the driver's version. The `libcuda.so.1` or
            // `libcuda.so.1.1` that a container is given does not.
            if let Some(version) = files::name_of(&file).strip_prefix("libcuda.so.")
                && version.len() > "1.1".len()
            {
                return Some(file);
            }
        }
    }
    None
}
