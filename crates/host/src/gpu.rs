//! One GPU, as plain data.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::text;

/// These AMD targets are part of a processor. Source: LLVM's AMDGPU user guide.
const APUS: [&str; 9] = [
    "gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036",
];
/// Every AMD target that starts with one of these is part of a processor too.
const APU_FAMILIES: [&str; 2] = ["gfx1103", "gfx115"];
/// These are the compute capabilities of the Jetson Orin, the Jetson Thor and the GB10.
const UNIFIED_MEMORY_SMS: [u32; 3] = [87, 110, 121];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
    Apple,
}

/// One GPU. A field without a value is unknown.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Gpu {
    pub vendor: Option<Vendor>,
    pub name: Option<String>,
    /// The architecture, such as `sm_90` or `gfx1151`.
    pub arch: Option<String>,
    pub memory_mib: Option<u64>,
    /// The memory in use on a GPU that drives a display.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_mib: Option<u64>,
}

impl Gpu {
    /// Says whether the GPU is this vendor's.
    pub fn is(&self, vendor: Vendor) -> bool {
        match self.vendor {
            Some(own) => own == vendor,
            None => self.infer_vendor() == vendor,
        }
    }

    /// A host file may leave the vendor out. The architecture or the name then tells it.
    fn infer_vendor(&self) -> Vendor {
        let arch = self.arch.as_deref().unwrap_or("");
        let name = self.name.as_deref().unwrap_or("");
        if arch.starts_with("gfx") || name.starts_with("AMD") {
            Vendor::Amd
        } else if name.starts_with("Apple") {
            Vendor::Apple
        } else {
            Vendor::Nvidia
        }
    }

    /// Says whether the GPU shares the processor's memory, as a GB10, a Jetson, an AMD APU and
    /// Apple silicon do.
    pub fn has_unified_memory(&self) -> bool {
        self.is(Vendor::Apple)
            || self.arch.as_deref().is_some_and(is_apu)
            || self.sm().is_some_and(|sm| UNIFIED_MEMORY_SMS.contains(&sm))
    }

    /// Returns an NVIDIA GPU's compute capability, such as 90 for `sm_90` or `sm_90a`.
    pub fn sm(&self) -> Option<u32> {
        let capability = self.arch.as_ref()?.strip_prefix("sm_")?;
        capability.trim_end_matches(['a', 'f']).parse().ok()
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut details = Vec::new();
        if let Some(arch) = &self.arch {
            details.push(arch.clone());
        }
        if let Some(mib) = self.memory_mib {
            details.push(human_mib(mib));
        }
        if let Some(mib) = self.display_mib {
            details.push(format!("{} in use with a display on it", human_mib(mib)));
        }
        f.write_str(self.name.as_deref().unwrap_or("GPU"))?;
        if !details.is_empty() {
            write!(f, " ({})", details.join(", "))?;
        }
        Ok(())
    }
}

fn human_mib(mib: u64) -> String {
    text::human_bytes(mib.saturating_mul(1 << 20))
}

/// Says whether an AMD target, such as `gfx1151`, is part of a processor.
pub(crate) fn is_apu(arch: &str) -> bool {
    APUS.contains(&arch) || APU_FAMILIES.iter().any(|family| arch.starts_with(family))
}
