//! A machine as plain data, detected or read from a host file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::{Error, ErrorKind, Result, text};

use crate::finding::Finding;
use crate::gpu::{Gpu, Vendor};

/// This is the version of the host file that this program writes, and the newest that it reads.
const FORMAT: u32 = 1;

/// A machine, as `torchup detect --json` writes it. A field without a value is unknown.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Host {
    /// The version of this format.
    #[serde(default = "first_format")]
    pub format: u32,
    pub os: Os,
    /// The processor, as `uname -m` spells it on Linux.
    pub arch: String,
    /// The version of macOS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_version: Option<String>,
    pub glibc: Option<String>,
    #[serde(default)]
    pub wsl: bool,
    /// The version of the NVIDIA driver.
    pub driver: Option<String>,
    /// The GPUs that can be used. One whose driver is broken is a finding instead.
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    /// The faults that keep a GPU from working.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// The faults that do not keep the GPUs from working, but may get in the way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Finding>,
    /// The variables that tell which cluster the machine belongs to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub site: BTreeMap<String, String>,
}

fn first_format() -> u32 {
    1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Os {
    Linux,
    Macos,
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Linux => "linux",
            Self::Macos => "macos",
        })
    }
}

impl Host {
    /// Makes a machine that has no GPU, and of which nothing else is known.
    pub fn new(os: Os, arch: &str) -> Self {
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

    /// Reads a host file, which `torchup detect --json` writes.
    pub fn from_file(path: &Path) -> Result<Self> {
        let json = text::read_input(path, "host file", ErrorKind::BadHostFile)?;
        let json = unwrap_ssh_output(&json).unwrap_or(json);
        let mut host: Self = match serde_json::from_str(&json) {
            Ok(host) => host,
            Err(error) => return Err(unreadable_host_file(path, &error)),
        };
        host.arch = canonical_arch(&host.arch);
        if let Err(problem) = host.validate() {
            return Err(bad_host_file(format!("{}: {problem}", path.display())));
        }
        Ok(host)
    }

    /// Refuses a value that would otherwise be mistaken for "unknown".
    fn validate(&self) -> std::result::Result<(), String> {
        if self.format > FORMAT {
            return Err(format!(
                "format {} is newer than this torchup reads",
                self.format
            ));
        }
        if let Some(driver) = &self.driver
            && self.driver_major().is_none()
        {
            return Err(format!(
                "`{driver}` is not a driver version such as 580.65.06"
            ));
        }
        for gpu in &self.gpus {
            if let Some(arch) = &gpu.arch
                && gpu.is(Vendor::Nvidia)
                && gpu.sm().is_none()
            {
                return Err(format!("`{arch}` is not a GPU architecture such as sm_90"));
            }
        }
        Ok(())
    }

    /// Returns the processor as Python and wheels name it on this system.
    pub fn platform_machine(&self) -> &str {
        if self.os == Os::Macos && self.arch == "aarch64" {
            "arm64"
        } else {
            &self.arch
        }
    }

    /// Returns 580 for the NVIDIA driver 580.65.06.
    pub fn driver_major(&self) -> Option<u32> {
        text::major_of(self.driver.as_ref()?).trim().parse().ok()
    }

    /// Says whether there is no GPU at all, working or broken.
    pub fn has_no_gpu_hardware(&self) -> bool {
        self.gpus.is_empty() && self.findings.is_empty()
    }

    /// Returns the words for a GPU that torchup cannot use, if that is all that the machine has.
    pub fn unsupported_gpu(&self) -> Option<&str> {
        let mut warnings = self.warnings.iter();
        let warning = warnings.find(|warning| warning.kind == ErrorKind::UnsupportedGpu)?;
        Some(&warning.cause)
    }

    /// Says whether the GPU is a Jetson's: an Orin, a Thor or one of their forerunners.
    pub fn is_jetson(&self) -> bool {
        self.sms()
            .iter()
            .any(|sm| [53, 62, 72, 87, 110].contains(sm))
    }

    /// Returns the distinct compute capabilities of the NVIDIA GPUs, ascending, as in `[86, 90]`.
    pub fn sms(&self) -> Vec<u32> {
        let distinct: BTreeSet<u32> = self.gpus.iter().filter_map(Gpu::sm).collect();
        distinct.into_iter().collect()
    }

    /// Returns the distinct targets of the AMD GPUs, as in `["gfx1151"]`.
    pub fn gfx_targets(&self) -> Vec<&str> {
        let mut distinct = BTreeSet::new();
        for gpu in &self.gpus {
            if let Some(arch) = &gpu.arch
                && gpu.is(Vendor::Amd)
            {
                // rocminfo adds features, as in `gfx942:sramecc+:xnack-`.
                distinct.insert(match arch.split_once(':') {
                    Some((target, _features)) => target,
                    None => arch.as_str(),
                });
            }
        }
        distinct.into_iter().collect()
    }

    /// Returns a text such as "8 x NVIDIA H200 (sm_90, 140.4 GiB)".
    pub fn describe_gpus(&self) -> String {
        let descriptions: Vec<String> = self.gpus.iter().map(Gpu::to_string).collect();
        let mut groups = Vec::new();
        for same in descriptions.chunk_by(|a, b| a == b) {
            groups.push(match same.len() {
                1 => same[0].clone(),
                number => format!("{number} x {}", same[0]),
            });
        }
        groups.join(", ")
    }
}

/// `torchup --ssh HOST detect --json` prints the host file as the result of its one host.
fn unwrap_ssh_output(json: &str) -> Option<String> {
    let output: serde_json::Value = serde_json::from_str(json).ok()?;
    match output["hosts"].as_array()?.as_slice() {
        [host] => Some(host["result"].to_string()),
        _ => None,
    }
}

fn unreadable_host_file(path: &Path, error: &serde_json::Error) -> Error {
    // serde_json ends its message with the position, and torchup gives that first.
    let message = error.to_string();
    let problem = match message.split_once(" at line ") {
        Some((problem, _position)) => problem,
        None => &message,
    };
    bad_host_file(format!("{}:{}: {problem}", path.display(), error.line()))
}

fn bad_host_file(message: String) -> Error {
    Error::bad_input(
        ErrorKind::BadHostFile,
        message,
        "write it on that machine with `torchup detect --json`",
    )
}

/// Returns a processor's name as `uname -m` spells it on Linux.
pub fn canonical_arch(arch: &str) -> String {
    match arch.trim().to_lowercase().as_str() {
        "arm64" => "aarch64".into(),
        "amd64" | "x86-64" => "x86_64".into(),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_of_an_unknown_kind_loads_and_is_written_back() {
        let findings = r#""findings":[{"kind":"driver-hung","cause":"a","fix":"b"},{"kind":"gpu-on-fire","cause":"c","fix":"d"}]"#;
        let file = tempfile::NamedTempFile::new().unwrap();
        let json = format!(r#"{{"os":"linux","arch":"amd64",{findings}}}"#);
        std::fs::write(&file, json).unwrap();

        let host = Host::from_file(file.path()).unwrap();
        assert_eq!(host.findings[0].kind, ErrorKind::DriverHung);
        assert_eq!(
            host.findings[1].kind,
            ErrorKind::Other("gpu-on-fire".into())
        );
        assert!(serde_json::to_string(&host).unwrap().contains(findings));
    }
}
