//! Refuses a machine that lacks a profile's device, and suggests the track that it can use.
//!
//! This is apart from `device` because it needs the tracks, and the tracks need [`Device`].

use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_host::Host;

use crate::device::Device;
use crate::tracks;

impl Device {
    /// Fails unless the machine has this device in working order.
    pub fn require(self, host: &Host) -> Result<()> {
        if self == Self::Cpu {
            return Ok(());
        }
        if let Some(finding) = host.findings.first() {
            return Err(finding.to_error());
        }
        if !self.is_in(host) {
            return Err(missing_device(self, host).in_layer(Layer::Driver));
        }
        Ok(())
    }
}

fn missing_device(device: Device, host: &Host) -> Error {
    let needed = device.hardware();
    if !host.has_no_gpu_hardware()
        && let Some(candidate) = tracks::best_candidate(host)
    {
        let present = Device::for_host(host).hardware();
        let track = candidate.track;
        return Error::new(
            ErrorKind::UnsupportedGpu,
            format!("this profile needs {needed}, and this machine has {present}"),
            format!("use `torchup up --track {track}`, or extend that track"),
        );
    }
    Error::new(
        ErrorKind::NoGpu,
        format!("this profile needs {needed}, and there is none"),
        "run it on the GPU machine, or use `torchup up --track cpu`",
    )
}
