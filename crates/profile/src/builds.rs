//! `configs/torch-builds.toml`: which build of torch runs where.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pep440_rs::Version;
use serde::Deserialize;
use torchup_host::{Host, Os, dirs};

use crate::{Name, PythonRange, Requirement, Specifiers, TorchVersion};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    index: String,
    pub companions: Vec<Name>,
    #[serde(rename = "build")]
    pub builds: Vec<Build>,
    gpu_driver: Vec<GpuDriver>,
    #[serde(rename = "release")]
    pub releases: Vec<Release>,
    pub needs: Needs,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Build {
    pub name: String,
    pub(crate) torch: Specifiers,
    torch_aarch64: Option<Specifiers>,
    pub cuda: Option<Cuda>,
    pub nvcc: Option<NvccWheels>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cuda {
    pub version: String,
    pub(crate) sm: [u32; 2],
    driver: u32,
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
pub struct Needs {
    pub glibc: Version,
    pub cuda_gib: u64,
    pub cpu_gib: u64,
}

pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../configs/torch-builds.toml")).expect("the embedded table is valid")
    });
    &TABLE
}

impl Table {
    pub fn find(&self, name: &str) -> Option<&Build> {
        self.builds.iter().find(|build| build.name == name)
    }

    /// `None` for a torch older than the table.
    pub fn release(&self, torch: &Version) -> Option<&Release> {
        self.releases.iter().rfind(|release| release.torch.version <= torch.only_release())
    }

    /// The build that the default index holds for this machine, where that is known.
    pub fn default_build(&self, torch: &Version, host: &Host) -> Option<&Build> {
        match host.os {
            Os::Macos => self.find("cpu"),
            Os::Linux => self.find(self.release(torch)?.default.get(&host.arch)?),
        }
    }
}

impl Build {
    pub fn index_url(&self) -> String {
        let base = dirs::env_text("TORCHUP_TORCH_INDEX").unwrap_or_else(|| table().index.clone());
        format!("{}/{}", base.trim_end_matches('/'), self.name)
    }

    pub(crate) fn releases_for(&self, host: &Host) -> &Specifiers {
        self.torch_aarch64.as_ref().filter(|_| host.arch == "aarch64").unwrap_or(&self.torch)
    }

    pub(crate) fn has_kernels_for(&self, sms: &[u32]) -> bool {
        self.cuda.as_ref().is_some_and(|cuda| sms.iter().all(|sm| (cuda.sm[0]..=cuda.sm[1]).contains(sm)))
    }

    /// The oldest driver branch that runs this build on these GPUs.
    pub(crate) fn driver_for(&self, sms: &[u32]) -> u32 {
        let of_gpus = table().gpu_driver.iter().filter(|row| sms.iter().any(|&sm| sm >= row.from_sm));
        of_gpus.map(|row| row.driver).chain(self.cuda.as_ref().map(|cuda| cuda.driver)).max().unwrap_or(0)
    }

    /// Why this build would not run on these GPUs with this driver. What is unknown is not held against it.
    pub fn misfit(&self, sms: &[u32], driver: Option<u32>) -> Option<String> {
        let name = &self.name;
        let Some(Cuda { sm: [low, high], .. }) = self.cuda else { return Some(format!("{name} cannot use a GPU")) };
        if let Some(sm) = sms.iter().find(|&&sm| !self.has_kernels_for(&[sm])) {
            return Some(format!("{name} has kernels for sm_{low} to sm_{high}, not for sm_{sm}"));
        }
        let needed = self.driver_for(sms);
        driver.filter(|&driver| driver < needed).map(|driver| format!("{name} needs driver {needed}, not {driver}"))
    }
}
