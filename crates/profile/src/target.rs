//! What a profile means on one machine: the torch to install, and the Pythons that will do.

use pep508_rs::PackageName;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_host::{Host, Os};
use tracing::info;

use crate::builds::name::BuildName;
use crate::builds::table::table;
use crate::device::Device;
use crate::markers::markers_for;
use crate::model::{Profile, Torch};
use crate::other_pins::of_other_builds;
use crate::release_choice::{Preferences, ReleaseChoice};
use crate::system::system_incompatibility;
use crate::torch_target::{TorchTarget, release_or_nightly};
use crate::tracks;
use crate::values::python::PythonRange;
use crate::values::version::TorchVersion;

/// A profile applied to a machine.
///
/// Making one never fails. It holds its problems instead, so that they can be reported together
/// with the machine's other problems.
#[derive(Clone, Debug)]
pub struct Target {
    /// The profile's Pythons, narrowed to those that torch has wheels for.
    pub python: PythonRange,
    /// This is `None` for a profile without torch, and where no build could be chosen.
    pub torch: Option<TorchTarget>,
    /// The other releases that the profile allows and the machine runs, the best first.
    pub alternatives: Vec<TorchVersion>,
    /// The packages whose requirements belong to another build of torch.
    pub dropped: Vec<PackageName>,
    pub problems: Vec<Error>,
    pub warnings: Vec<String>,
    /// How the install departs from what the files say.
    pub notes: Vec<String>,
}

impl Target {
    /// Applies a profile to a machine. `override_build` is the command line's `--torch-build`.
    pub fn new(profile: &Profile, host: &Host, override_build: Option<&BuildName>) -> Self {
        Self::with_preferences(profile, host, override_build, &Preferences::default())
    }

    pub fn with_preferences(
        profile: &Profile,
        host: &Host,
        override_build: Option<&BuildName>,
        preferences: &Preferences,
    ) -> Self {
        let mut target = Self {
            python: profile.python.clone(),
            torch: None,
            alternatives: Vec::new(),
            dropped: Vec::new(),
            problems: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
        };
        if let Some(project) = &profile.project {
            target.problems.clone_from(&project.problems);
            target.notes.clone_from(&project.notes);
            if let Some(pin) = &project.python_pin
                && !preferences.ignores_python_pin
            {
                target.python = pin.narrowed_to(&profile.python);
            }
        }
        let Some(torch) = &profile.torch else {
            return target;
        };
        match target.choose_torch(profile, torch, host, override_build, preferences) {
            Ok(chosen) => {
                target.dropped = of_other_builds(profile, &chosen, host);
                if let Some(version) = &chosen.version
                    && table().is_beyond(&version.version)
                {
                    target.warnings.push(format!(
                        "torch {version} is newer than this torchup's table of builds, from {}, so its build is a guess: update torchup",
                        table().checked
                    ));
                }
                target.note_departures(torch, &chosen, preferences);
                if profile.has_project_files() {
                    target.judge_packages_for_other_gpus(profile, chosen.device, host);
                }
                target.torch = Some(chosen);
            }
            Err(problem) => target.problems.push(problem.in_layer(Layer::TorchBuild)),
        }
        target
    }

    fn choose_torch(
        &mut self,
        profile: &Profile,
        torch: &Torch,
        host: &Host,
        override_build: Option<&BuildName>,
        preferences: &Preferences,
    ) -> Result<TorchTarget> {
        let python = self.python.clone();
        let choice = ReleaseChoice::new(profile, torch, &python, host, override_build);
        let mut torch = torch.clone();
        let build_decides = torch
            .requested_build(override_build)
            .is_some_and(BuildName::decides_version);
        if !build_decides && choice.is_open(&torch) {
            torch.device_on(host, override_build).require(host)?;
            self.alternatives = choice.releases(preferences)?;
            let version = self.alternatives.remove(0);
            info!(
                "torch {version} is taken: of the releases that are allowed and run here, it is the one in use or the nearest to the tracks' {}.",
                tracks::usual_torch()
            );
            self.python = choice.python_range_for(&version.version);
            torch.version = Some(version);
        } else if !torch.is_inherited(override_build) {
            // The table's limits are those of the published wheels, which an inherited torch is not.
            let version = release_or_nightly(torch.pinned_version(override_build));
            if let Some(release) = table().release(&version) {
                self.python = python.narrowed_to(&release.python);
            }
            if let Some(problem) = system_incompatibility(&version, host) {
                self.problems.push(problem.in_layer(Layer::TorchBuild));
            }
        }

        let written = match &torch.written_build {
            Some(written) if !preferences.ignores_written_build => Some(written.name.as_str()),
            _ => None,
        };
        let small = if preferences.has_cpu_index {
            Some("cpu")
        } else {
            None
        };
        let mut constraints = choice.build_constraints(written.or(small));
        if !torch.is_version_of_track {
            constraints.version_place.clone_from(&torch.version_place);
        }
        TorchTarget::choose(
            &torch,
            host,
            override_build,
            constraints,
            &mut self.warnings,
        )
    }

    /// Such a package is of no use here. Where it cannot even be installed, that is a problem.
    fn judge_packages_for_other_gpus(&mut self, profile: &Profile, device: Device, host: &Host) {
        for package in &profile.packages {
            let Some(made_for) = table().device_of_package(&package.name) else {
                continue;
            };
            let mut minors = self.python.minors();
            let applies =
                minors.any(|minor| package.evaluate_markers(&markers_for(host, minor), &[]));
            if made_for == device || !applies || self.dropped.contains(&package.name) {
                continue;
            }
            let words = format!("{} is made for {}", package.cite(), made_for.hardware());
            if host.os == Os::Macos || (made_for == Device::Rocm && host.arch != "x86_64") {
                let message = format!("{words}, and has no wheels for {} {}", host.os, host.arch);
                let fix = format!(
                    "use the project's file for this machine if it has one, or remove {} there",
                    package.name
                );
                self.problems
                    .push(Error::new(ErrorKind::NoWheelForPlatform, message, fix));
            } else if device != Device::Cpu {
                self.notes
                    .push(format!("{words}, so it will not use this machine's GPU"));
            }
        }
    }

    fn note_departures(&mut self, torch: &Torch, chosen: &TorchTarget, preferences: &Preferences) {
        let build = &chosen.build.name;
        let ours = if chosen.build.is_inherited() {
            "the inherited torch"
        } else {
            build
        };
        if let Some(written) = &torch.written_build
            && written.name != *build
            && !(written.name == "cpu" && chosen.build.macos.is_some())
        {
            let why = if chosen.is_explicit {
                "another was asked for"
            } else if preferences.ignores_written_build {
                "its index does not supply it"
            } else {
                "it does not suit this machine and release"
            };
            let place = written.place.as_deref().unwrap_or("the profile");
            self.notes.push(format!(
                "{place} names the {} build of torch, but {why}: using {ours}",
                written.name
            ));
        }
        if !self.dropped.is_empty() {
            let names = some_of(&self.dropped, 4, ", ");
            self.notes.push(format!(
                "left out, since they belong to another build of torch than {ours}: {names}"
            ));
        }
    }
}
