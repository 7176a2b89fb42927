//! WSL2, where the GPU is reached through the Windows driver's files.

use super::Sysroot;
use crate::Finding;
use torchup_base::files;

/// Where Windows puts nvidia-smi and libcuda.
pub(super) const DRIVER_FOLDER: &str = "/usr/lib/wsl/lib";

pub(super) fn is_wsl(root: &Sysroot) -> bool {
    let says_so = |file| {
        root.read(file)
            .is_some_and(|text| text.to_lowercase().contains("microsoft"))
    };
    // A kernel that the user has built may have any name.
    ["/proc/sys/kernel/osrelease", "/proc/version"]
        .into_iter()
        .any(says_so)
        || root.path("/dev/dxg").exists()
}

/// A Linux driver's libcuda cannot reach the GPU, and the loader may find it first.
pub(super) fn linux_driver(root: &Sysroot) -> Option<Finding> {
    let folders = [
        "/usr/lib/x86_64-linux-gnu",
        "/usr/lib/aarch64-linux-gnu",
        "/usr/lib64",
    ];
    // Its name ends in the driver's version. The `libcuda.so.1` that a container is given does not.
    let is_drivers = |name: &str| {
        name.strip_prefix("libcuda.so.")
            .is_some_and(|version| version.len() > "1.1".len())
    };
    let library = folders
        .iter()
        .flat_map(|folder| root.list(folder))
        .find(|file| is_drivers(files::name_of(file)))?;
    Some(Finding::new(
        "wsl-libcuda",
        format!(
            "a Linux NVIDIA driver is installed under WSL2: {} can hide Windows' own in {DRIVER_FOLDER}",
            library.display()
        ),
        "remove it (on Ubuntu `sudo apt purge 'nvidia-driver-*' 'libnvidia-compute-*'`), then run `wsl --shutdown` in Windows",
    ))
}
