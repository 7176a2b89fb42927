//! Chooses a build of torch for a machine, or says why none runs there and what would help.

use pep440_rs::Version;
use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_host::{Host, Os};
use tracing::info;

use crate::builds::hardware::Hardware;
use crate::builds::table::{Build, table};
use crate::device::Device;
use crate::tracks;

/// What a profile's packages ask of the build.
#[derive(Clone, Debug, Default)]
pub(crate) struct BuildConstraints {
    /// The first of these builds that runs on the machine is taken.
    pub(crate) preferred: Vec<String>,
    /// A build for a GPU must begin with each of these, such as `cu12`.
    pub(crate) families: Vec<String>,
    /// Where one of the user's own files sets the release, as in `torchup.toml:3`.
    pub(crate) version_place: Option<String>,
}

/// The question of which build of one release should train on one device of a machine.
pub(crate) struct BuildChoice<'a> {
    torch: Version,
    device: Device,
    host: &'a Host,
    hardware: Hardware,
    constraints: BuildConstraints,
}

impl<'a> BuildChoice<'a> {
    pub(crate) fn new(
        torch: Version,
        device: Device,
        host: &'a Host,
        constraints: BuildConstraints,
    ) -> Self {
        let hardware = match device {
            // The GPUs rule out no build when they are not going to be used.
            Device::Cpu => Hardware::default(),
            _ => Hardware::from_host(host),
        };
        Self {
            torch,
            device,
            host,
            hardware,
            constraints,
        }
    }

    pub(crate) fn keep_only_newest_gpu(&mut self) {
        self.hardware.sms = Vec::from_iter(self.hardware.sms.last().copied());
    }

    /// Returns the hardware, less any GPU that [`Self::for_gpu`] has given up on.
    pub(crate) fn into_hardware(self) -> Hardware {
        self.hardware
    }

    /// Says whether the default index holds this build.
    pub(crate) fn is_default(&self, build: &Build) -> bool {
        self.default_build()
            .is_some_and(|default| default.name == build.name)
    }

    /// Accepts the build that the user named, unless it is for another device or does not exist.
    ///
    /// Missing kernels or an old driver only earn a warning, because the user may know better.
    pub(crate) fn accept_named(
        &self,
        build: &'static Build,
        warnings: &mut Vec<String>,
    ) -> Result<&'static Build> {
        self.validate_named(build)?;
        if let Some(reason) = self.incompatibility(build) {
            warnings.push(format!("{reason}; installing it as asked"));
        }
        if build.is_inherited() {
            info!("torch is inherited from another environment, because that was asked for.");
        } else {
            info!(
                "The torch build is {}, because it was asked for.",
                build.name
            );
        }
        Ok(build)
    }

    /// Returns the default index's build, because every build runs on the CPU, unless the files name
    /// the CPU's own.
    pub(crate) fn for_cpu(&self) -> &'static Build {
        if self
            .constraints
            .preferred
            .first()
            .is_some_and(|name| name == "cpu")
            && self.host.os == Os::Linux
        {
            info!(
                "The torch build is cpu, because torch will run on the CPU, and the files name it or its index answers."
            );
            return table().cpu_build();
        }
        let build = self.default_build().unwrap_or(table().cpu_build());
        info!(
            "The torch build is {}, because torch will run on the CPU, where any build does.",
            build.name
        );
        build
    }

    /// Returns the best build that runs on the machine's GPUs.
    pub(crate) fn for_gpu(&mut self, warnings: &mut Vec<String>) -> Result<&'static Build> {
        info!(
            "Choosing a build of torch {} for {}.",
            self.torch,
            self.describe_machine()
        );
        loop {
            for reason in self.rejections() {
                info!("A torch build is ruled out: {reason}.");
            }
            if let Some(build) = self.best_build() {
                self.log_choice(build);
                return Ok(build);
            }
            if self.hardware.sms.len() <= 1 {
                return Err(self.no_build_runs(self.suggest_other_release()));
            }

            // An old display card must not keep torch from the newer card beside it.
            let oldest = self.hardware.sms.remove(0);
            info!("No build runs on all of the GPUs, so the sm_{oldest} one is left out.");
            warnings.push(format!(
                "no build runs on all of these GPUs: \
                 hide the sm_{oldest} one with CUDA_VISIBLE_DEVICES"
            ));
        }
    }

    fn validate_named(&self, build: &Build) -> Result<()> {
        // An inherited torch can only be judged once it has been found.
        let Some(built_for) = build.device else {
            return Ok(());
        };
        let name = &build.name;

        if built_for == Device::Cpu && self.device != Device::Cpu {
            return Err(Error::new(
                ErrorKind::CpuOnlyTorch,
                "the cpu build cannot serve a profile for the GPU",
                "use `--track cpu`, or set `device = \"cpu\"` under [torch]",
            ));
        }
        if built_for != Device::Cpu && !self.can_use_gpu_build(built_for) {
            return Err(Error::new(
                ErrorKind::WrongTorchBuild,
                format!("{name} is a build for {}", built_for.hardware()),
                "`--torch-build auto` picks one that fits",
            ));
        }
        let releases = build.releases_for(self.host);
        // Nobody knows yet which builds a nightly or a release beyond the table has.
        let is_unknown = table().is_beyond(&self.torch) && releases.to_string() != "<0";
        if !releases.contains(&self.torch) && !is_unknown {
            let arch = &self.host.arch;
            return Err(Error::new(
                ErrorKind::NoTorchBuild,
                format!("torch {} has no {name} build for {arch}", self.torch),
                format!(
                    "{name} exists for torch {releases}; `--torch-build auto` picks one that fits"
                ),
            ));
        }
        Ok(())
    }

    /// Says whether a build for this kind of GPU can be installed here and drive the wanted device.
    fn can_use_gpu_build(&self, built_for: Device) -> bool {
        let exists_for_os = match self.host.os {
            Os::Macos => built_for == Device::Mps,
            Os::Linux => built_for != Device::Mps,
        };
        exists_for_os && (self.device == built_for || self.device == Device::Cpu)
    }

    fn default_build(&self) -> Option<&'static Build> {
        table().default_build(&self.torch, self.host)
    }

    fn incompatibility(&self, build: &Build) -> Option<String> {
        let reason = build.incompatibility(&self.torch, self.device, &self.hardware);
        if reason.is_some() || self.device == Device::Cpu || build.is_inherited() {
            return reason;
        }
        outside_families(&build.name, &self.constraints.families)
    }

    /// Returns the builds that are published for this release, device and processor, oldest first.
    /// One that must be named is among them only if the files name it.
    fn published_builds(&self) -> impl Iterator<Item = &'static Build> {
        table().builds.iter().filter(|build| {
            let may_be_taken = build
                .by_default
                .as_ref()
                .is_none_or(|range| range.contains(&self.torch))
                || self.constraints.preferred.contains(&build.name);
            may_be_taken
                && build.device == Some(self.device)
                && build.releases_for(self.host).contains(&self.torch)
        })
    }

    /// Returns the first that runs here of the preferred builds, the default index's and the newest.
    pub(crate) fn best_build(&self) -> Option<&'static Build> {
        for name in &self.constraints.preferred {
            let preferred = self.published_builds().find(|build| build.name == *name);
            if preferred.is_some_and(|build| self.incompatibility(build).is_none()) {
                return preferred;
            }
        }
        let mut newest = None;
        for build in self.published_builds() {
            if self.incompatibility(build).is_some() {
                continue;
            }
            if self.is_default(build) {
                return Some(build);
            }
            newest = Some(build);
        }
        newest
    }

    /// Returns the reason against each published build that does not run here.
    fn rejections(&self) -> Vec<String> {
        self.published_builds()
            .filter_map(|build| self.incompatibility(build))
            .collect()
    }

    fn log_choice(&self, build: &Build) {
        let name = &build.name;
        if self.constraints.preferred.contains(name) {
            info!("The torch build is {name}, because the files name it and it runs here.");
        } else if self.is_default(build) {
            info!("The torch build is {name}, because it runs here and the default index has it.");
        } else {
            info!("The torch build is {name}, because it is the newest that runs here.");
        }
    }

    /// Returns words such as "NVIDIA H200 (sm_90, 140.4 GiB) with driver 580.65.06".
    fn describe_machine(&self) -> String {
        let gpus = self.host.describe_gpus();
        match &self.host.driver {
            Some(driver) => format!("{gpus} with driver {driver}"),
            None => gpus,
        }
    }

    /// `other_release` is a fix that names a release which does run.
    pub(crate) fn no_build_runs(&self, other_release: Option<String>) -> Error {
        let rejections = self.rejections();
        let reasons = if table().release(&self.torch).is_none() {
            "torchup knows no builds before torch 2.0".to_owned()
        } else if rejections.is_empty() {
            format!(
                "none is published for {} with {}",
                self.host.arch,
                self.device.hardware()
            )
        } else {
            rejections.join("; ")
        };
        let message = format!(
            "no build of torch {} runs on {}: {reasons}",
            self.torch,
            self.describe_machine()
        );

        let Some(driver) = self.driver_that_would_help() else {
            let fix = other_release.unwrap_or_else(|| self.last_resort().to_owned());
            return Error::new(ErrorKind::NoTorchBuild, message, fix);
        };
        let update = format!("update the NVIDIA driver to {driver} or later");
        let fix = match other_release {
            Some(other_release) => format!("{update}, or {other_release}"),
            None => update,
        };
        Error::new(ErrorKind::DriverTooOld, message, fix).in_layer(Layer::Driver)
    }

    /// Returns the oldest driver branch with which some build would run on these GPUs.
    fn driver_that_would_help(&self) -> Option<u32> {
        self.published_builds()
            .filter(|build| build.missing_kernels(&self.torch, &self.hardware).is_none())
            .filter(|build| outside_families(&build.name, &self.constraints.families).is_none())
            .filter_map(|build| build.driver_for(&self.hardware))
            .min()
    }

    /// Returns a fix that names the newest release of torch with a build that runs here.
    fn suggest_other_release(&self) -> Option<String> {
        // The nearest release is named, but none older than need be, since the tracks' is the best tried.
        let usual = tracks::usual_torch()
            .version
            .clone()
            .max(self.torch.clone());
        let usual = usual.release().get(1).copied().unwrap_or(0);
        let mut releases: Vec<_> = table().releases.iter().rev().collect();
        releases.sort_by_key(|release| release.torch.version.release()[1].abs_diff(usual));
        for release in releases {
            let other = Self {
                torch: release.torch.version.clone(),
                device: self.device,
                host: self.host,
                hardware: self.hardware.clone(),
                constraints: BuildConstraints::default(),
            };
            if let Some(build) = other.best_build() {
                let place = self
                    .constraints
                    .version_place
                    .as_deref()
                    .unwrap_or("a profile");
                return Some(format!(
                    "set `version = \"{}\"` under [torch] in {place}, which runs here as {}",
                    release.torch, build.name
                ));
            }
        }
        None
    }

    /// Returns the fix for a GPU that neither another driver nor another release would help.
    fn last_resort(&self) -> &'static str {
        match self.hardware.gfx.first() {
            // All RDNA 2 GPUs have one instruction set, so gfx1030's kernels run on each of them.
            Some(target) if target.starts_with("gfx103") => {
                "`export HSA_OVERRIDE_GFX_VERSION=10.3.0` makes it run gfx1030's kernels; \
                 or use `torchup up --track cpu`"
            }
            _ => {
                "install the GPU maker's own torch and use `--torch-build inherit`, \
                 or use `torchup up --track cpu`"
            }
        }
    }
}

/// Returns why the wheels that a profile names cannot be used with this build, if they cannot.
pub(crate) fn outside_families(build: &str, families: &[String]) -> Option<String> {
    let family = families.iter().find(|family| !build.starts_with(*family))?;
    Some(format!("{build} cannot serve a wheel for {family}"))
}
