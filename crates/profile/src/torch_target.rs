//! The torch that a machine should have, and whether an installed torch will do in its place.

use pep440_rs::Version;
use torchup_base::Result;
use torchup_host::{Host, Os};
use tracing::info;

use crate::build_choice::{BuildChoice, BuildConstraints, outside_families};
use crate::builds::hardware::Hardware;
use crate::builds::index::Index;
use crate::builds::name::BuildName;
use crate::builds::table::{Build, table};
use crate::device::Device;
use crate::model::Torch;
use crate::values::version::TorchVersion;

/// The release and the build of torch that were chosen for one machine.
#[derive(Clone, Debug)]
pub struct TorchTarget {
    /// This is `None` for an inherited torch and for a nightly.
    pub version: Option<TorchVersion>,
    pub device: Device,
    pub build: &'static Build,
    pub is_nightly: bool,
    /// The user named the build, so no other will do.
    pub is_explicit: bool,
    /// torch comes from the same index as every other package, and not from [`Self::index`].
    pub from_default_index: bool,
    /// The GPUs that torch must run on. An old card that no build shares with the rest is left out.
    pub hardware: Hardware,
    /// The project's files chose this build over the one that the default index has.
    pub is_projects_choice: bool,
    /// The profile's wheels need a build that begins with each of these, such as `cu12`.
    families: Vec<String>,
}

impl TorchTarget {
    /// Returns what `auto` would choose for this release on the machine's GPU.
    pub fn fitting(version: &Version, host: &Host) -> Result<Self> {
        let torch = Torch {
            version: Some(TorchVersion::from_release(version)),
            ..Torch::default()
        };
        Self::choose(
            &torch,
            host,
            None,
            BuildConstraints::default(),
            &mut Vec::new(),
        )
    }

    /// Chooses the build for a profile's torch. It can add to `warnings` even if it then fails.
    pub(crate) fn choose(
        torch: &Torch,
        host: &Host,
        override_build: Option<&BuildName>,
        constraints: BuildConstraints,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let requested = torch.requested_build(override_build);
        let version = torch.pinned_version(override_build);
        let device = torch.device_on(host, override_build);
        device.require(host)?;

        let named_build = requested.and_then(BuildName::build);
        let is_nightly = requested.is_some_and(BuildName::is_nightly);
        let mut choice = BuildChoice::new(
            release_or_nightly(version),
            device,
            host,
            constraints.clone(),
        );
        let build = match named_build {
            Some(build) => choice.accept_named(build, warnings)?,
            // The default index has no nightlies, so its build is of no use for one.
            None if device == Device::Cpu && is_nightly => table().cpu_build(),
            None if device == Device::Cpu => choice.for_cpu(),
            None => choice.for_gpu(warnings)?,
        };

        // A Mac has one wheel, which serves as its cpu build too. Elsewhere any build runs on the
        // CPU, so the default index will do even where its build is not known.
        let is_preferred = named_build.is_none() && constraints.preferred.contains(&build.name);
        let default_index_has_it = host.os == Os::Macos
            || choice.is_default(build)
            || (named_build.is_none() && device == Device::Cpu && !is_preferred);
        let target = Self {
            version: version.cloned(),
            device,
            build,
            is_nightly,
            is_explicit: named_build.is_some(),
            from_default_index: default_index_has_it && !is_nightly,
            hardware: choice.into_hardware(),
            is_projects_choice: is_preferred && !default_index_has_it,
            families: constraints.families,
        };
        target.log_index();
        Ok(target)
    }

    /// Returns the build's own index. A Mac's wheels lie among the `cpu` ones.
    pub fn index(&self) -> Index {
        let build = if self.build.macos.is_some() {
            table().cpu_build()
        } else {
            self.build
        };
        Index {
            build,
            is_nightly: self.is_nightly,
        }
    }

    /// Returns why an installed torch of this version will not do, or `None` if it will.
    pub fn version_incompatibility(&self, installed: &Version) -> Option<String> {
        match &self.version {
            Some(wanted) if !wanted.matches(installed) => {
                Some(format!("torch is {installed}, not {wanted}"))
            }
            None if self.is_nightly && !installed.is_dev() => {
                Some(format!("torch is {installed}, not a nightly"))
            }
            _ => None,
        }
    }

    /// Returns why an installed torch of this build will not do, or `None` if it will.
    ///
    /// Unless the user named a build, any build that runs on the machine will do.
    pub fn build_incompatibility(&self, version: &Version, installed: &str) -> Option<String> {
        if installed == self.build.name {
            return None;
        }
        // A Mac's torch/version.py looks like a CPU build's.
        if installed == "cpu" && self.build.macos.is_some() {
            return None;
        }
        if self.is_explicit {
            return Some(format!("{} was asked for", self.build.name));
        }
        if self.device == Device::Cpu {
            return None;
        }
        if let Some(reason) = outside_families(installed, &self.families) {
            return Some(reason);
        }
        match table().find(installed) {
            Some(build) => build.incompatibility(version, self.device, &self.hardware),
            None => Some(format!("{installed} is not known to run on this GPU")),
        }
    }

    fn log_index(&self) {
        if self.build.is_inherited() {
            return;
        }
        let name = &self.index().build.name;
        if self.is_nightly {
            info!("The index for torch is PyTorch's nightly {name}, as a nightly was asked for.");
        } else if self.from_default_index {
            info!("The index for torch is the default one, whose build will do.");
        } else {
            info!(
                "The index for torch is PyTorch's {name}, \
                 as the default index is not known to have that build."
            );
        }
        info!("A torch that fits, in the venv or the wheelhouse, is taken before that index's.");
    }
}

/// Returns the release whose facts apply: the pinned one, or else the one that nightlies lead to.
pub(crate) fn release_or_nightly(pinned: Option<&TorchVersion>) -> Version {
    match pinned {
        Some(pinned) => pinned.version.clone(),
        None => table().next_release(),
    }
}
