//! GPUs on the PCI bus, which are there with or without a driver.

use super::Sysroot;
use crate::{Vendor, files};

pub(super) struct Device {
    pub(super) vendor: Vendor,
    pub(super) address: String,
}

/// Leaves out bridges, audio functions, and other vendors' display chips such as a server's management VGA.
pub(super) fn gpus(root: &Sysroot) -> Vec<Device> {
    const DISPLAY: u32 = 0x03;
    const ACCELERATOR: u32 = 0x12;
    let gpu_at = |folder: &std::path::PathBuf| {
        let number = |file| u32::from_str_radix(root.read(folder.join(file))?.trim_start_matches("0x"), 16).ok();
        let vendor = match number("vendor")? {
            0x10de => Vendor::Nvidia,
            0x1002 => Vendor::Amd,
            _ => return None,
        };
        let is_gpu = matches!(number("class")? >> 16, DISPLAY | ACCELERATOR);
        is_gpu.then(|| Device { vendor, address: files::name_of(folder).to_owned() })
    };
    root.list("/sys/bus/pci/devices").iter().filter_map(gpu_at).collect()
}
