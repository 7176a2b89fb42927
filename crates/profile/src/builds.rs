//! `configs/torch-builds.toml`: which build of torch runs where.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pep440_rs::Version;
use pep508_rs::PackageName;
use serde::Deserialize;
use torchup_base::Settings;
use torchup_host::{Host, Os};

use crate::{Device, Name, PythonRange, Requirement, Specifiers, TorchVersion};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    index: String,
    pub companions: Vec<Name>,
    pub tritons: Vec<Name>,
    jetson_sms: Vec<u32>,
    #[serde(rename = "build")]
    pub builds: Vec<Build>,
    gpu_driver: Vec<GpuDriver>,
    #[serde(rename = "release")]
    pub releases: Vec<Release>,
    pub needs: SystemRequirements,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Build {
    pub name: String,
    /// `None` for `inherit`.
    pub device: Option<Device>,
    pub(crate) torch: Specifiers,
    torch_aarch64: Option<Specifiers>,
    pub cuda: Option<Cuda>,
    pub nvcc: Option<NvccWheels>,
    #[serde(default)]
    gfx: Vec<String>,
    #[serde(default)]
    gfx_from: BTreeMap<String, Version>,
    /// The oldest macOS, for a Mac's build.
    pub macos: Option<Version>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cuda {
    pub version: String,
    sm: [u32; 2],
    sm_aarch64: u32,
    driver: u32,
}

/// One build's own index.
#[derive(Clone, Copy, Debug)]
pub struct Index {
    pub build: &'static Build,
    pub is_nightly: bool,
}

/// What a build must run on. What is unknown is left out, and is not held against it.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    /// Ascending.
    pub sms: Vec<u32>,
    pub gfx: Vec<String>,
    pub(crate) driver: Option<u32>,
    is_arm: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NvccWheels {
    pub requirement: Requirement,
    pub home: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct GpuDriver {
    from_sm: u32,
    driver: u32,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub torch: TorchVersion,
    pub python: PythonRange,
    default: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SystemRequirements {
    pub glibc: Version,
    cuda_gib: u64,
    rocm_gib: u64,
    cpu_gib: u64,
}

pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../configs/torch-builds.toml"))
            .expect("the embedded table is valid")
    });
    &TABLE
}

/// The build that a version names, as in `2.13.0+cu126`.
pub fn local_label(version: &Version) -> Option<String> {
    version
        .to_string()
        .split_once('+')
        .map(|(_, label)| label.to_owned())
}

impl Table {
    pub fn find(&self, name: &str) -> Option<&Build> {
        self.builds.iter().find(|build| build.name == name)
    }

    /// Whether a package must come from torch's own index, where torch does.
    pub fn is_tied_to_torch(&self, name: &PackageName) -> bool {
        self.companions
            .iter()
            .chain(&self.tritons)
            .any(|other| &other.normalized == name)
    }

    /// For a CUDA build that the table lacks, such as cu121, what its CUDA alone rules out.
    pub fn unlisted_incompatibility(
        &self,
        name: &str,
        hardware: &Hardware,
    ) -> Option<UnlistedIncompatibility> {
        let number = |name: &str| name.strip_prefix("cu")?.parse::<u32>().ok();
        let own = number(name)?;
        let cudas = self
            .builds
            .iter()
            .filter_map(|build| Some((number(&build.name)?, build.cuda.as_ref()?)));
        // A later CUDA of the same major version has kernels for at least as new a GPU.
        let (_, next) = cudas
            .clone()
            .find(|&(other, _)| other > own)
            .or(cudas.clone().next_back())?;
        if let Some(sm) = hardware
            .sms
            .iter()
            .find(|&&sm| sm > next.sm[1])
            .filter(|_| cudas.clone().any(|(other, _)| other > own))
        {
            return Some(UnlistedIncompatibility::NoKernels(format!(
                "{name} has no kernels for sm_{sm}"
            )));
        }
        let needed = cudas
            .filter(|(other, _)| other / 10 == own / 10)
            .map(|(_, cuda)| cuda.driver)
            .min()?;
        let driver = hardware.driver.filter(|&driver| driver < needed)?;
        Some(UnlistedIncompatibility::DriverTooOld(format!(
            "{name} needs driver {needed}, not {driver}"
        )))
    }

    /// The release that the nightlies lead to.
    pub(crate) fn next_release(&self) -> Version {
        let last = self
            .releases
            .last()
            .map_or(&[][..], |release| release.torch.version.release());
        Version::new([
            last.first().copied().unwrap_or(2),
            last.get(1).map_or(0, |minor| minor + 1),
            0,
        ])
    }

    /// `None` for a torch older than the table.
    pub fn release(&self, torch: &Version) -> Option<&Release> {
        self.releases
            .iter()
            .rfind(|release| release.torch.version <= torch.only_release())
    }

    /// The build that the default index holds for this machine, where that is known.
    pub fn default_build(&self, torch: &Version, host: &Host) -> Option<&Build> {
        match host.os {
            Os::Macos => self.find("mps"),
            Os::Linux => self.find(self.release(torch)?.default.get(&host.arch)?),
        }
    }
}

/// Why a CUDA build that the table lacks cannot run. Each variant holds the reason in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnlistedIncompatibility {
    NoKernels(String),
    DriverTooOld(String),
}

impl PartialEq for Index {
    fn eq(&self, other: &Self) -> bool {
        self.build.name == other.build.name && self.is_nightly == other.is_nightly
    }
}

impl Eq for Index {}

impl Index {
    pub fn url(&self, settings: &Settings) -> String {
        let base = settings
            .text("TORCHUP_TORCH_INDEX")
            .unwrap_or(&table().index);
        format!(
            "{}/{}{}",
            base.trim_end_matches('/'),
            if self.is_nightly { "nightly/" } else { "" },
            self.build.name
        )
    }
}

impl Hardware {
    pub fn from_host(host: &Host) -> Self {
        let gfx = host.gfx_targets().into_iter().map(Into::into).collect();
        Self {
            sms: host.sms(),
            gfx,
            driver: host.driver_major(),
            is_arm: host.arch == "aarch64",
        }
    }
}

impl Build {
    pub fn is_inherited(&self) -> bool {
        self.device.is_none()
    }

    /// About how much disk an installation with it takes.
    pub fn gib(&self) -> u64 {
        let needs = &table().needs;
        match self.device {
            Some(Device::Cuda) => needs.cuda_gib,
            Some(Device::Rocm) => needs.rocm_gib,
            _ => needs.cpu_gib,
        }
    }

    pub(crate) fn releases_for(&self, host: &Host) -> &Specifiers {
        self.torch_aarch64
            .as_ref()
            .filter(|_| host.arch == "aarch64")
            .unwrap_or(&self.torch)
    }

    /// Which GPU this build of `torch` has no kernels for.
    pub fn missing_kernels(&self, torch: &Version, hardware: &Hardware) -> Option<String> {
        let name = &self.name;
        if let Some(Cuda {
            sm: [low, high],
            sm_aarch64,
            ..
        }) = self.cuda
        {
            let low = if hardware.is_arm { sm_aarch64 } else { low };
            if let Some(sm) = hardware
                .sms
                .iter()
                .find(|sm| table().jetson_sms.contains(sm))
            {
                return Some(format!("{name} has no kernels for a Jetson's sm_{sm}"));
            }
            let sm = hardware.sms.iter().find(|sm| !(low..=high).contains(sm))?;
            return Some(format!(
                "{name} has kernels for sm_{low} to sm_{high}, not for sm_{sm}"
            ));
        }
        let has = |number: &str| {
            self.gfx.iter().any(|known| known == number)
                || self
                    .gfx_from
                    .get(number)
                    .is_some_and(|from| &torch.only_release() >= from)
        };
        let mut targets = hardware
            .gfx
            .iter()
            .filter(|_| self.device == Some(Device::Rocm));
        targets
            .find(|gfx| !has(gfx.trim_start_matches("gfx")))
            .map(|gfx| format!("{name} has no kernels for {gfx}"))
    }

    /// The oldest NVIDIA driver branch that runs this build on these GPUs.
    pub fn driver_for(&self, hardware: &Hardware) -> Option<u32> {
        let of_gpus = table()
            .gpu_driver
            .iter()
            .filter(|row| hardware.sms.iter().any(|&sm| sm >= row.from_sm));
        of_gpus
            .map(|row| row.driver)
            .chain([self.cuda.as_ref()?.driver])
            .max()
    }

    /// Why this build of `torch` would not run on `device`.
    pub fn incompatibility(
        &self,
        torch: &Version,
        device: Device,
        hardware: &Hardware,
    ) -> Option<String> {
        let name = &self.name;
        match self.device {
            _ if device == Device::Cpu => return None,
            Some(Device::Cpu) => return Some(format!("{name} cannot use a GPU")),
            Some(own) if own != device => {
                return Some(format!("{name} cannot use {}", device.hardware()));
            }
            _ => {}
        }
        let too_old = || {
            self.driver_for(hardware)
                .zip(hardware.driver)
                .filter(|(needed, driver)| driver < needed)
        };
        self.missing_kernels(torch, hardware).or_else(|| {
            too_old().map(|(needed, driver)| format!("{name} needs driver {needed}, not {driver}"))
        })
    }
}
