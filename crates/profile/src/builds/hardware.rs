//! The facts about a machine that decide which builds of torch run on it.

use torchup_host::Host;

/// What a build must run on. A fact that is unknown is left out, and rules out no build.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    /// The compute capabilities of the NVIDIA GPUs in ascending order, such as `[86, 90]`.
    pub sms: Vec<u32>,
    /// The targets of the AMD GPUs, such as `gfx942`.
    pub gfx: Vec<String>,
    /// The branch of the NVIDIA driver, such as 580.
    pub(crate) driver: Option<u32>,
    pub(crate) is_arm: bool,
}

impl Hardware {
    pub fn from_host(host: &Host) -> Self {
        Self {
            sms: host.sms(),
            gfx: host.gfx_targets().into_iter().map(String::from).collect(),
            driver: host.driver_major(),
            is_arm: host.arch == "aarch64",
        }
    }
}
