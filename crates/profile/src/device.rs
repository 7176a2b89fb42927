//! What trains: a vendor's GPU, or the CPU.

use std::fmt;

use serde::{Deserialize, Serialize};
use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_host::{Host, Os, Vendor};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cuda,
    Rocm,
    Mps,
    Cpu,
}

impl Device {
    /// The device of a profile that names none. A GPU that does not work still counts, so that it gets reported.
    pub fn for_host(host: &Host) -> Self {
        let otherwise = if host.has_no_gpu_hardware() || host.os == Os::Macos {
            Self::Cpu
        } else {
            Self::Cuda
        };
        [Self::Cuda, Self::Rocm, Self::Mps]
            .into_iter()
            .find(|device| device.is_in(host))
            .unwrap_or(otherwise)
    }

    /// From a name such as `cu121`, which need not be in the table. A Mac's build looks like a CPU's.
    pub fn from_build_name(name: &str) -> Option<Self> {
        let starts = [("cu", Self::Cuda), ("rocm", Self::Rocm), ("cpu", Self::Cpu)];
        starts
            .into_iter()
            .find_map(|(start, device)| name.starts_with(start).then_some(device))
    }

    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Cuda => Some(Vendor::Nvidia),
            Self::Rocm => Some(Vendor::Amd),
            Self::Mps => Some(Vendor::Apple),
            Self::Cpu => None,
        }
    }

    /// A host file need not list a Mac's GPU: all Apple silicon has one.
    pub fn is_in(self, host: &Host) -> bool {
        let is_listed = |vendor| host.os == Os::Linux && host.gpus.iter().any(|gpu| gpu.is(vendor));
        match self {
            Self::Mps => host.os == Os::Macos && host.arch == "aarch64",
            _ => self.vendor().is_none_or(is_listed),
        }
    }

    /// As in "needs an NVIDIA GPU".
    pub fn hardware(self) -> &'static str {
        match self {
            Self::Cuda => "an NVIDIA GPU",
            Self::Rocm => "an AMD GPU",
            Self::Mps => "Apple silicon",
            Self::Cpu => "a processor",
        }
    }

    /// The device as torch knows it, which calls an AMD GPU `cuda` too.
    pub fn in_torch(self) -> Self {
        if self == Self::Rocm { Self::Cuda } else { self }
    }

    /// Fails unless the machine has this device in working order.
    pub fn require(self, host: &Host) -> Result<()> {
        if let Some(finding) = host.findings.first().filter(|_| self != Self::Cpu) {
            return Err(finding.to_error());
        }
        if self.is_in(host) {
            return Ok(());
        }
        let needs = format!("this profile needs {}", self.hardware());
        let error = match crate::tracks::for_host(host)
            .ok()
            .filter(|_| !host.has_no_gpu_hardware())
        {
            Some(track) => Error::new(
                ErrorKind::UnsupportedGpu,
                format!(
                    "{needs}, and this machine has {}",
                    Self::for_host(host).hardware()
                ),
                format!("use `torchup up --track {track}`, or extend that track"),
            ),
            None => Error::new(
                ErrorKind::NoGpu,
                format!("{needs}, and there is none"),
                "run it on the GPU machine, or use `torchup up --track cpu`",
            ),
        };
        Err(error.in_layer(Layer::Driver))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
            Self::Mps => "mps",
            Self::Cpu => "cpu",
        })
    }
}
