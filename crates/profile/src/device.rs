//! The device that trains: one vendor's GPU, or the CPU.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;
use torchup_host::{Host, Os, Vendor};

/// The kind of device that trains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Device {
    Cuda,
    Rocm,
    Mps,
    Cpu,
}

impl Device {
    /// Returns the device for a profile that names none.
    pub fn for_host(host: &Host) -> Self {
        for device in [Self::Cuda, Self::Rocm, Self::Mps] {
            if device.is_in(host) {
                return device;
            }
        }
        if host.has_no_gpu_hardware() || host.os == Os::Macos {
            Self::Cpu
        } else {
            // A GPU that does not work still counts, so that it gets reported.
            Self::Cuda
        }
    }

    /// Returns the device for a build such as `cu121`, which need not be in the table.
    ///
    /// A Mac's build calls itself `cpu`, so this never returns `Mps`.
    pub fn from_build_name(name: &str) -> Option<Self> {
        if name.starts_with("cu") {
            Some(Self::Cuda)
        } else if name.starts_with("rocm") {
            Some(Self::Rocm)
        } else if name.starts_with("cpu") {
            Some(Self::Cpu)
        } else {
            None
        }
    }

    /// Returns the GPU's maker, or `None` for the CPU.
    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Cuda => Some(Vendor::Nvidia),
            Self::Rocm => Some(Vendor::Amd),
            Self::Mps => Some(Vendor::Apple),
            Self::Cpu => None,
        }
    }

    /// Says whether the machine has this device.
    pub fn is_in(self, host: &Host) -> bool {
        match self {
            Self::Cuda => has_gpu_on_linux(host, Vendor::Nvidia),
            Self::Rocm => has_gpu_on_linux(host, Vendor::Amd),
            // A host file need not list a Mac's GPU, because all Apple silicon has one.
            Self::Mps => host.os == Os::Macos && host.arch == "aarch64",
            Self::Cpu => true,
        }
    }

    /// Returns the words for this device that complete "needs …", such as "an NVIDIA GPU".
    pub fn hardware(self) -> &'static str {
        match self {
            Self::Cuda => "an NVIDIA GPU",
            Self::Rocm => "an AMD GPU",
            Self::Mps => "Apple silicon",
            Self::Cpu => "a processor",
        }
    }

    /// Returns the device as torch knows it. torch calls an AMD GPU `cuda` too.
    pub fn in_torch(self) -> Self {
        match self {
            Self::Rocm => Self::Cuda,
            other => other,
        }
    }
}

fn has_gpu_on_linux(host: &Host, vendor: Vendor) -> bool {
    host.os == Os::Linux && host.gpus.iter().any(|gpu| gpu.is(vendor))
}
