//! What a profile means on one machine: the device, the build of torch, and the Pythons that will do.

use pep440_rs::Version;
use torchup_host::{Error, Host, Layer, Os, Result, Vendor};

use crate::builds::{Build, table};
use crate::{BuildName, Device, Profile, PythonRange, Torch, TorchVersion, tracks};

/// Never fails to be made, so that the machine's other problems can be reported along with these.
#[derive(Debug)]
pub struct Target {
    pub python: PythonRange,
    /// `None` for a profile without torch, or where there is a problem.
    pub torch: Option<TorchTarget>,
    pub problems: Vec<Error>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct TorchTarget {
    pub version: TorchVersion,
    pub device: Device,
    pub build: &'static Build,
    /// The user named the build, so no other will do.
    pub is_explicit: bool,
    pub from_default_index: bool,
    /// The compute capabilities to run on; empty where they are unknown.
    pub sms: Vec<u32>,
    driver: Option<u32>,
}

impl Target {
    /// `build` is the command line's override.
    pub fn new(profile: &Profile, host: &Host, build: Option<&BuildName>) -> Self {
        let mut target =
            Self { python: profile.python.clone(), torch: None, problems: Vec::new(), warnings: Vec::new() };
        let Some(torch) = &profile.torch else { return target };
        if let Some(release) = table().release(&torch.version.version)
            && !profile.python.minors().all(|minor| release.python.minors().any(|other| other == minor))
            && let Ok(both) = format!("{},{}", profile.python.specifiers(), release.python.specifiers()).parse()
        {
            target.python = both;
        }
        target.problems.extend(old_glibc(torch, host));
        let named = build.or(torch.build.as_ref()).and_then(BuildName::build);
        match TorchTarget::choose(torch, host, named, &mut target.warnings) {
            Ok(torch) => target.torch = Some(torch),
            Err(problem) => target.problems.push(problem.in_layer(Layer::TorchBuild)),
        }
        target
    }
}

impl Device {
    /// The device of a profile that names none. A GPU that does not work still counts, so that it gets reported.
    pub fn of_host(host: &Host) -> Self {
        if host.has_no_gpu_hardware() { Self::Cpu } else { Self::Cuda }
    }
}

impl Torch {
    /// `named` is the build that the user asked for, if any.
    pub fn device_on(&self, host: &Host, named: Option<&Build>) -> Device {
        let asked_for_cpu = named.is_some_and(|build| build.cuda.is_none());
        self.device.unwrap_or(if asked_for_cpu { Device::Cpu } else { Device::of_host(host) })
    }
}

impl TorchTarget {
    fn choose(torch: &Torch, host: &Host, named: Option<&'static Build>, warnings: &mut Vec<String>) -> Result<Self> {
        let version = &torch.version.version;
        let device = torch.device_on(host, named);
        let default = table().default_build(version, host);
        let driver = host.driver_major();
        let mut sms = Vec::new();
        if device == Device::Cuda {
            require_nvidia(host)?;
            sms = host.sms();
        }
        let build = match (named, device) {
            (Some(build), _) => {
                check_named(build, version, device, host)?;
                let misfit = build.misfit(&sms, driver).filter(|_| device == Device::Cuda);
                warnings.extend(misfit.map(|why| format!("{why}; installing it as asked")));
                build
            }
            (None, Device::Cpu) => default.or(table().find("cpu")).expect("the table has a cpu build"),
            (None, Device::Cuda) => loop {
                match fitting(version, host, &sms) {
                    Some(build) => break build,
                    // An old display card must not keep torch from the card beside it.
                    None if sms.len() > 1 => warnings.push(format!(
                        "no build runs on all of these GPUs: hide the sm_{} one with CUDA_VISIBLE_DEVICES",
                        sms.remove(0)
                    )),
                    None => return Err(no_build_fits(version, host, &sms)),
                }
            },
        };
        let is_default = default.is_some_and(|default| default.name == build.name);
        let from_default_index = is_default || (named.is_none() && device == Device::Cpu);
        Ok(Self {
            version: torch.version.clone(),
            device,
            build,
            is_explicit: named.is_some(),
            from_default_index,
            sms,
            driver,
        })
    }

    /// Why an installed torch of this build will not do. Under `auto`, any build that runs here will.
    pub fn objection_to(&self, installed: &str) -> Option<String> {
        if installed == self.build.name {
            return None;
        }
        match (self.is_explicit, self.device, table().find(installed)) {
            (true, ..) => Some(format!("{} was asked for", self.build.name)),
            (false, Device::Cpu, _) => None,
            (false, Device::Cuda, Some(build)) => build.misfit(&self.sms, self.driver),
            (false, Device::Cuda, None) => Some(format!("{installed} is not known to run on this GPU")),
        }
    }
}

fn require_nvidia(host: &Host) -> Result<()> {
    if let Some(finding) = host.findings.first() {
        return Err(finding.to_error());
    }
    if host.gpus.is_empty() {
        let fix = "run it on the GPU machine, or use `torchup up --track cpu`";
        return Err(
            Error::new("no-gpu", "this profile needs an NVIDIA GPU, and there is none", fix).in_layer(Layer::Driver)
        );
    }
    let usable = host.os == Os::Linux && host.gpus.iter().any(|gpu| gpu.is(Vendor::Nvidia));
    if usable { Ok(()) } else { Err(tracks::unsupported_gpu(host)) }
}

fn check_named(build: &Build, torch: &Version, device: Device, host: &Host) -> Result<()> {
    if device == Device::Cuda && build.cuda.is_none() {
        let fix = "use `--track cpu`, or set `device = \"cpu\"` under [torch]";
        return Err(Error::new("cpu-only-torch", "the cpu build cannot serve a profile for the GPU", fix));
    }
    let releases = build.releases_for(host);
    if releases.contains(torch) {
        return Ok(());
    }
    Err(Error::new(
        "no-torch-build",
        format!("torch {torch} has no {} build for {}", build.name, host.arch),
        format!("{} exists for torch {releases}; `--torch-build auto` picks one that fits", build.name),
    ))
}

/// The default index's build where it runs, else the newest that does.
fn fitting(torch: &Version, host: &Host, sms: &[u32]) -> Option<&'static Build> {
    let mut candidates = table().default_build(torch, host).into_iter().chain(table().builds.iter().rev());
    candidates
        .find(|build| build.releases_for(host).contains(torch) && build.misfit(sms, host.driver_major()).is_none())
}

fn no_build_fits(torch: &Version, host: &Host, sms: &[u32]) -> Error {
    let published =
        || table().builds.iter().filter(|build| build.cuda.is_some() && build.releases_for(host).contains(torch));
    let reasons: Vec<_> = published().filter_map(|build| build.misfit(sms, host.driver_major())).collect();
    let driver = published().filter(|build| build.has_kernels_for(sms)).map(|build| build.driver_for(sms)).min();
    let other_torch = table().releases.iter().rev().find_map(|release| {
        let build = fitting(&release.torch.version, host, sms)?;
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
    let on_driver = host.driver.as_ref().map(|driver| format!(" with driver {driver}")).unwrap_or_default();
    let because = if reasons.is_empty() { "none is known".into() } else { reasons.join("; ") };
    let message = format!("no build of torch {torch} runs on {}{on_driver}: {because}", host.describe_gpus());
    let fix = if ways.is_empty() { "use another GPU, or `torchup up --track cpu`".into() } else { ways.join(", or ") };
    match driver {
        Some(_) => Error::new("driver-too-old", message, fix).in_layer(Layer::Driver),
        None => Error::new("no-torch-build", message, fix),
    }
}

fn old_glibc(torch: &Torch, host: &Host) -> Option<Error> {
    table().release(&torch.version.version)?;
    let needed = &table().needs.glibc;
    let found = host.glibc.as_ref()?.parse::<Version>().ok().filter(|found| found < needed)?;
    let message = format!("torch {} needs glibc {needed}, and this system has {found}", torch.version);
    Some(Error::new("glibc-too-old", message, "use a newer system or a container").in_layer(Layer::TorchBuild))
}
