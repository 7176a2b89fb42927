//! A machine as plain data, detected or read from a host file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::detect::is_apu;
use torchup_base::{Error, ErrorKind, Layer, Result, text};

const FORMAT: u32 = 1;

/// `None` is "unknown" throughout.
#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
pub struct Host {
    #[serde(default = "first_format")]
    pub format: u32,
    pub os: Os,
    pub arch: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_version: Option<String>,
    pub glibc: Option<String>,
    #[serde(default)]
    pub wsl: bool,
    pub driver: Option<String>,
    /// The GPUs that can be used now. One whose driver is broken is a finding instead.
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// What does not keep the GPUs from working, but may get in the way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Finding>,
    /// The variables that tell which cluster it belongs to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub site: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Os {
    Linux,
    Macos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
    Apple,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, schemars::JsonSchema)]
pub struct Gpu {
    pub vendor: Option<Vendor>,
    pub name: Option<String>,
    /// Such as `sm_90` or `gfx1151`.
    pub arch: Option<String>,
    pub memory_mib: Option<u64>,
    /// The memory in use on a GPU that drives a display.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_mib: Option<u64>,
}

/// Something that is wrong with the machine, and what to do about it.
#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
pub struct Finding {
    pub kind: String,
    pub cause: String,
    pub fix: String,
}

fn first_format() -> u32 {
    1
}

impl Host {
    pub(crate) fn new(os: Os, arch: &str) -> Self {
        Self {
            format: FORMAT,
            os,
            arch: canonical_arch(arch),
            os_version: None,
            glibc: None,
            wsl: false,
            driver: None,
            gpus: Vec::new(),
            findings: Vec::new(),
            warnings: Vec::new(),
            site: BTreeMap::new(),
        }
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let refuse = |place: String, problem: String| {
            let message = format!("{}{place}: {problem}", path.display());
            Error::bad_input(
                ErrorKind::BadHostFile,
                message,
                "write it on that machine with `torchup detect --json`",
            )
        };
        let mut host: Self = serde_json::from_str(&text::read_input(
            path,
            "host file",
            ErrorKind::BadHostFile,
        )?)
        .map_err(|error| {
            let problem = error.to_string();
            refuse(
                format!(":{}", error.line()),
                problem
                    .split(" at line ")
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            )
        })?;
        host.arch = canonical_arch(&host.arch);
        host.flaw()
            .map_or(Ok(host), |flaw| Err(refuse(String::new(), flaw)))
    }

    /// A value that would otherwise be mistaken for "unknown".
    fn flaw(&self) -> Option<String> {
        if self.format > FORMAT {
            return Some(format!(
                "format {} is newer than this torchup reads",
                self.format
            ));
        }
        if let (Some(driver), None) = (&self.driver, self.driver_major()) {
            return Some(format!(
                "`{driver}` is not a driver version such as 580.65.06"
            ));
        }
        let odd = self
            .gpus
            .iter()
            .find(|gpu| gpu.arch.is_some() && gpu.is(Vendor::Nvidia) && gpu.sm().is_none())?;
        Some(format!(
            "`{}` is not a GPU architecture such as sm_90",
            odd.arch.as_deref()?
        ))
    }

    /// The processor as Python and wheels name it on this system.
    pub fn platform_machine(&self) -> &str {
        if self.os == Os::Macos && self.arch == "aarch64" {
            "arm64"
        } else {
            &self.arch
        }
    }

    pub fn driver_major(&self) -> Option<u32> {
        self.driver.as_ref()?.split('.').next()?.trim().parse().ok()
    }

    /// True only where there is no GPU at all, working or broken.
    pub fn has_no_gpu_hardware(&self) -> bool {
        self.gpus.is_empty() && self.findings.is_empty()
    }

    /// The distinct compute capabilities of the NVIDIA GPUs, ascending, as in `[86, 90]`.
    pub fn sms(&self) -> Vec<u32> {
        let distinct: BTreeSet<_> = self.gpus.iter().filter_map(Gpu::sm).collect();
        distinct.into_iter().collect()
    }

    /// The distinct targets of the AMD GPUs, as in `["gfx1151"]`.
    pub fn gfx_targets(&self) -> Vec<&str> {
        let amd = self.gpus.iter().filter(|gpu| gpu.is(Vendor::Amd));
        // rocminfo adds features, as in `gfx942:sramecc+:xnack-`.
        let distinct: BTreeSet<_> = amd
            .filter_map(|gpu| gpu.arch.as_ref()?.split(':').next())
            .collect();
        distinct.into_iter().collect()
    }

    /// Such as "8 x NVIDIA H200 (sm_90, 140.4 GiB)".
    pub fn describe_gpus(&self) -> String {
        let each: Vec<_> = self.gpus.iter().map(ToString::to_string).collect();
        let groups = each.chunk_by(|a, b| a == b).map(|same| match same.len() {
            1 => same[0].clone(),
            number => format!("{number} x {}", same[0]),
        });
        groups.collect::<Vec<_>>().join(", ")
    }
}

/// As `uname -m` spells it on Linux.
pub fn canonical_arch(arch: &str) -> String {
    match arch.trim().to_lowercase().as_str() {
        "arm64" => "aarch64".into(),
        "amd64" | "x86-64" => "x86_64".into(),
        other => other.into(),
    }
}

impl Gpu {
    /// Where a host file leaves the vendor out, the architecture or the name tells it.
    pub fn is(&self, vendor: Vendor) -> bool {
        let says = |text: &Option<String>, start: &str| {
            text.as_ref().is_some_and(|text| text.starts_with(start))
        };
        let inferred = if says(&self.arch, "gfx") || says(&self.name, "AMD") {
            Vendor::Amd
        } else if says(&self.name, "Apple") {
            Vendor::Apple
        } else {
            Vendor::Nvidia
        };
        self.vendor.unwrap_or(inferred) == vendor
    }

    /// Whether it shares the processor's memory, as a GB10, a Jetson, an AMD APU and Apple silicon do.
    pub fn has_unified_memory(&self) -> bool {
        self.is(Vendor::Apple)
            || self.arch.as_deref().is_some_and(is_apu)
            || matches!(self.sm(), Some(87 | 110 | 121))
    }

    pub fn sm(&self) -> Option<u32> {
        self.arch
            .as_ref()?
            .strip_prefix("sm_")?
            .trim_end_matches(['a', 'f'])
            .parse()
            .ok()
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |mib: u64| text::human_bytes(mib.saturating_mul(1 << 20));
        let display = self
            .display_mib
            .map(|mib| format!("{} in use with a display on it", size(mib)));
        let details: Vec<_> = self
            .arch
            .iter()
            .cloned()
            .chain(self.memory_mib.map(size))
            .chain(display)
            .collect();
        f.write_str(self.name.as_deref().unwrap_or("GPU"))?;
        if details.is_empty() {
            Ok(())
        } else {
            write!(f, " ({})", details.join(", "))
        }
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Linux => "linux",
            Self::Macos => "macos",
        })
    }
}

impl Finding {
    pub(crate) fn new(kind: &str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    pub fn to_error(&self) -> Error {
        let fix = format!(
            "{}. To work without the GPU: `torchup up --track cpu`",
            self.fix
        );
        Error::new(&self.kind, &self.cause, fix).in_layer(Layer::Driver)
    }
}
