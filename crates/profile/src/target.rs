//! What a profile means on one machine: the device, the build of torch, and the Pythons that will do.

use pep440_rs::Version;
use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_host::{Host, Os};

use crate::builds::{Build, Hardware, Index, table};
use crate::{BuildName, Device, Profile, PythonRange, Torch, TorchVersion};

/// Never fails to be made, so that the machine's other problems can be reported along with these.
#[derive(Clone, Debug)]
pub struct Target {
    pub python: PythonRange,
    /// `None` for a profile without torch, or where there is a problem.
    pub torch: Option<TorchTarget>,
    pub problems: Vec<Error>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct TorchTarget {
    /// `None` for an inherited torch or a nightly.
    pub version: Option<TorchVersion>,
    pub device: Device,
    pub build: &'static Build,
    pub is_nightly: bool,
    /// The user named the build, so no other will do.
    pub is_explicit: bool,
    pub from_default_index: bool,
    pub hardware: Hardware,
}

impl Target {
    /// `build` is the command line's override.
    pub fn new(profile: &Profile, host: &Host, build: Option<&BuildName>) -> Self {
        let mut target = Self {
            python: profile.python.clone(),
            torch: None,
            problems: Vec::new(),
            warnings: Vec::new(),
        };
        let Some(torch) = &profile.torch else {
            return target;
        };
        if !torch.is_inherited(build) {
            let release = torch
                .pinned_version(build)
                .map_or_else(|| table().next_release(), |pin| pin.version.clone());
            if let Some(wheels) = table().release(&release).map(|release| &release.python)
                && !profile
                    .python
                    .minors()
                    .all(|minor| wheels.minors().any(|other| other == minor))
                && let Ok(both) =
                    format!("{},{}", profile.python.specifiers(), wheels.specifiers()).parse()
            {
                target.python = both;
            }
            target.problems.extend(old_system(&release, host));
        }
        match TorchTarget::choose(torch, host, build, &mut target.warnings) {
            Ok(torch) => target.torch = Some(torch),
            Err(problem) => target.problems.push(problem.in_layer(Layer::TorchBuild)),
        }
        target
    }
}

/// In each of these, `build` is the command line's override.
impl Torch {
    pub fn is_inherited(&self, build: Option<&BuildName>) -> bool {
        build
            .or(self.build.as_ref())
            .is_some_and(BuildName::is_inherited)
    }

    pub fn pinned_version(&self, build: Option<&BuildName>) -> Option<&TorchVersion> {
        let is_open = build
            .or(self.build.as_ref())
            .is_some_and(|name| name.is_inherited() || name.is_nightly());
        self.version.as_ref().filter(|_| !is_open)
    }

    pub fn device_on(&self, host: &Host, build: Option<&BuildName>) -> Device {
        let of_build = build
            .or(self.build.as_ref())
            .and_then(BuildName::build)
            .and_then(|build| build.device);
        self.device
            .or(of_build.filter(|&device| device == Device::Cpu))
            .unwrap_or_else(|| Device::for_host(host))
    }
}

impl TorchTarget {
    /// The build of this release that `auto` would take for the machine's GPU.
    pub fn fitting(version: &Version, host: &Host) -> Result<Self> {
        let torch = Torch {
            version: version.only_release().to_string().parse().ok(),
            ..Torch::default()
        };
        Self::choose(&torch, host, None, &mut Vec::new())
    }

    fn choose(
        torch: &Torch,
        host: &Host,
        name: Option<&BuildName>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (device, version) = (
            torch.device_on(host, name),
            torch.pinned_version(name).cloned(),
        );
        let name = name.or(torch.build.as_ref());
        let (named, is_nightly) = (
            name.and_then(BuildName::build),
            name.is_some_and(BuildName::is_nightly),
        );
        if version.is_none() && !is_nightly && !torch.is_inherited(name) {
            let fix = "set `version` under [torch], or use `--torch-build inherit`";
            return Err(Error::new(
                ErrorKind::NoTorchBuild,
                "the profile names no version of torch to install",
                fix,
            ));
        }
        device.require(host)?;
        let release = &version
            .as_ref()
            .map_or_else(|| table().next_release(), |pin| pin.version.clone());
        let default = table().default_build(release, host);
        let mut hardware = if device == Device::Cpu {
            Hardware::default()
        } else {
            Hardware::from_host(host)
        };
        let build = match (named, device) {
            (Some(build), _) => {
                check_named(build, release, device, host)?;
                warnings.extend(
                    build
                        .incompatibility(release, device, &hardware)
                        .map(|why| format!("{why}; installing it as asked")),
                );
                build
            }
            (None, Device::Cpu) => default
                .filter(|_| !is_nightly)
                .or(table().find("cpu"))
                .expect("the table has a cpu build"),
            (None, _) => loop {
                match fitting(release, device, host, &hardware) {
                    Some(build) => break build,
                    // An old display card must not keep torch from the card beside it.
                    None if hardware.sms.len() > 1 => warnings.push(format!(
                        "no build runs on all of these GPUs: hide the sm_{} one with CUDA_VISIBLE_DEVICES",
                        hardware.sms.remove(0)
                    )),
                    None => return Err(no_build_fits(release, device, host, &hardware)),
                }
            },
        };
        // A Mac's one wheel serves as its cpu build too.
        let is_default =
            host.os == Os::Macos || default.is_some_and(|default| default.name == build.name);
        let from_default_index =
            !is_nightly && (is_default || (named.is_none() && device == Device::Cpu));
        Ok(Self {
            version,
            device,
            build,
            is_nightly,
            is_explicit: named.is_some(),
            from_default_index,
            hardware,
        })
    }

    /// The build's own index. A Mac's wheels lie among the `cpu` ones.
    pub fn index(&self) -> Index {
        let build = table()
            .find("cpu")
            .filter(|_| self.build.macos.is_some())
            .unwrap_or(self.build);
        Index {
            build,
            is_nightly: self.is_nightly,
        }
    }

    /// Why an installed torch of this version will not do.
    pub fn version_incompatibility(&self, installed: &Version) -> Option<String> {
        match &self.version {
            Some(wanted) => {
                (!wanted.matches(installed)).then(|| format!("torch is {installed}, not {wanted}"))
            }
            None => (self.is_nightly && !installed.is_dev())
                .then(|| format!("torch is {installed}, not a nightly")),
        }
    }

    /// Why an installed torch of this build will not do. Under `auto`, any build that runs here will.
    pub fn build_incompatibility(&self, version: &Version, installed: &str) -> Option<String> {
        // A Mac's torch/version.py looks like a CPU build's.
        if installed == self.build.name || (installed == "cpu" && self.build.macos.is_some()) {
            return None;
        }
        match (self.is_explicit, self.device, table().find(installed)) {
            (true, ..) => Some(format!("{} was asked for", self.build.name)),
            (false, Device::Cpu, _) => None,
            (false, device, Some(build)) => build.incompatibility(version, device, &self.hardware),
            (false, _, None) => Some(format!("{installed} is not known to run on this GPU")),
        }
    }
}

fn check_named(build: &Build, torch: &Version, device: Device, host: &Host) -> Result<()> {
    let name = &build.name;
    let (kind, problem, fix) = match build.device {
        None => return Ok(()),
        Some(Device::Cpu) if device != Device::Cpu => (
            "cpu-only-torch",
            "the cpu build cannot serve a profile for the GPU".into(),
            "use `--track cpu`, or set `device = \"cpu\"` under [torch]".into(),
        ),
        Some(own)
            if own != Device::Cpu
                && ((own == Device::Mps) != (host.os == Os::Macos)
                    || ![own, Device::Cpu].contains(&device)) =>
        {
            (
                "wrong-torch-build",
                format!("{name} is a build for {}", own.hardware()),
                "`--torch-build auto` picks one that fits".into(),
            )
        }
        _ if build.releases_for(host).contains(torch) => return Ok(()),
        _ => (
            "no-torch-build",
            format!("torch {torch} has no {name} build for {}", host.arch),
            format!(
                "{name} exists for torch {}; `--torch-build auto` picks one that fits",
                build.releases_for(host)
            ),
        ),
    };
    Err(Error::new(kind, problem, fix))
}

fn published<'a>(
    torch: &'a Version,
    device: Device,
    host: &'a Host,
) -> impl Iterator<Item = &'static Build> + 'a {
    table().builds.iter().filter(move |build| {
        build.device == Some(device) && build.releases_for(host).contains(torch)
    })
}

/// The default index's build where it runs, else the newest that does.
fn fitting(
    torch: &Version,
    device: Device,
    host: &Host,
    hardware: &Hardware,
) -> Option<&'static Build> {
    let default = table().default_build(torch, host);
    let running = published(torch, device, host)
        .filter(|build| build.incompatibility(torch, device, hardware).is_none());
    running.max_by_key(|build| default.is_some_and(|default| default.name == build.name))
}

fn no_build_fits(torch: &Version, device: Device, host: &Host, hardware: &Hardware) -> Error {
    let reasons: Vec<_> = published(torch, device, host)
        .filter_map(|build| build.incompatibility(torch, device, hardware))
        .collect();
    let with_kernels = published(torch, device, host)
        .filter(|build| build.missing_kernels(torch, hardware).is_none());
    let driver = with_kernels
        .filter_map(|build| build.driver_for(hardware))
        .min();
    let other_torch = table().releases.iter().rev().find_map(|release| {
        let build = fitting(&release.torch.version, device, host, hardware)?;
        Some(format!(
            "set `version = \"{}\"` under [torch] in a profile, which runs here as {}",
            release.torch, build.name
        ))
    });
    let ways: Vec<_> = driver
        .map(|driver| format!("update the NVIDIA driver to {driver} or later"))
        .into_iter()
        .chain(other_torch)
        .collect();
    let on_driver = host
        .driver
        .as_ref()
        .map(|driver| format!(" with driver {driver}"))
        .unwrap_or_default();
    let because = if reasons.is_empty() {
        "none is known".into()
    } else {
        reasons.join("; ")
    };
    let message = format!(
        "no build of torch {torch} runs on {}{on_driver}: {because}",
        host.describe_gpus()
    );
    let fix = match (&ways[..], hardware.gfx.first()) {
        // RDNA 2 has one instruction set.
        ([], Some(gfx)) if gfx.starts_with("gfx103") => {
            "`export HSA_OVERRIDE_GFX_VERSION=10.3.0` makes it run gfx1030's kernels; or use `torchup up --track cpu`"
                .into()
        }
        ([], _) => {
            "install the GPU maker's own torch and use `--torch-build inherit`, or use `torchup up --track cpu`".into()
        }
        _ => ways.join(", or "),
    };
    match driver {
        Some(_) => Error::new(ErrorKind::DriverTooOld, message, fix).in_layer(Layer::Driver),
        None => Error::new(ErrorKind::NoTorchBuild, message, fix),
    }
}

fn old_system(torch: &Version, host: &Host) -> Option<Error> {
    table().release(torch)?;
    let older = |found: &Option<String>, needed| {
        found
            .as_ref()?
            .parse::<Version>()
            .ok()
            .filter(|found| found < needed)
    };
    let error = match host.os {
        Os::Linux => {
            let needed = &table().needs.glibc;
            let message = format!(
                "torch {torch} needs glibc {needed}, and this system has {}",
                older(&host.glibc, needed)?
            );
            Error::new(
                ErrorKind::GlibcTooOld,
                message,
                "use a newer system, or `torchup up --container`",
            )
        }
        Os::Macos if host.arch != "aarch64" => Error::new(
            ErrorKind::NoWheelForPlatform,
            format!("torch {torch} has no wheels for an Intel Mac"),
            "use Apple silicon or Linux; the last torch for Intel Macs is 2.2.2",
        ),
        Os::Macos => {
            let needed = table().find("mps")?.macos.as_ref()?;
            let message = format!(
                "this needs macOS {needed} or later, and this Mac has {}",
                older(&host.os_version, needed)?
            );
            Error::new(ErrorKind::MacosTooOld, message, "update macOS")
        }
    };
    Some(error.in_layer(Layer::TorchBuild))
}
