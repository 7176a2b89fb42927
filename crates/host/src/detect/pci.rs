//! GPUs on the PCI bus, which are there with or without a driver.

use super::Sysroot;
use crate::Vendor;
use torchup_base::files;

pub(super) struct Device {
    pub(super) vendor: Vendor,
    pub(super) address: String,
}

/// Leaves out bridges, audio functions, and other vendors' display chips such as a server's management VGA.
pub(super) fn gpus(root: &Sysroot) -> Vec<Device> {
    const DISPLAY: u32 = 0x03;
    const ACCELERATOR: u32 = 0x12;
    // ATI's two chips for a server's management console, and the desktop Ryzens' display adapters.
    const AMD_DISPLAY_ONLY: [u32; 5] = [0x4752, 0x515e, 0x164e, 0x13c0, 0x1506];
    let gpu_at = |folder: &std::path::PathBuf| {
        let number = |file| {
            u32::from_str_radix(root.read(folder.join(file))?.trim_start_matches("0x"), 16).ok()
        };
        let vendor = match number("vendor")? {
            0x10de => Vendor::Nvidia,
            0x1002
                if !number("device").is_some_and(|device| AMD_DISPLAY_ONLY.contains(&device)) =>
            {
                Vendor::Amd
            }
            _ => return None,
        };
        let is_gpu = matches!(number("class")? >> 16, DISPLAY | ACCELERATOR);
        is_gpu.then(|| Device {
            vendor,
            address: files::name_of(folder).to_owned(),
        })
    };
    root.list("/sys/bus/pci/devices")
        .iter()
        .filter_map(gpu_at)
        .collect()
}
