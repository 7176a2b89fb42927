//! The environment to verify, and what is expected of it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_base::{Settings, dirs};
use torchup_host::Host;
use torchup_profile::{Device, Name, Profile, Requirement, TorchVersion};

use crate::{Check, Options};

pub struct VerifyTarget<'a> {
    pub python: PathBuf,
    /// `None` for someone else's environment, of which only a working torch is expected.
    pub profile: Option<&'a Profile>,
    /// Extensions that were left out on purpose.
    pub skipped: &'a [Name],
    /// `None` where the profile has no torch.
    pub device: Option<Device>,
    /// The version of torch that the environment should have, where the profile decides that.
    pub torch_version: Option<&'a TorchVersion>,
    /// The folders of the environment whose torch it inherits.
    pub inherited: Vec<PathBuf>,
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub options: Options,
    /// The command that repairs this environment, if torchup made it.
    pub repair_command: Option<String>,
}

impl VerifyTarget<'_> {
    pub(crate) fn requires(&self, id: &str) -> bool {
        self.profile
            .is_some_and(|profile| profile.verify.require.iter().any(|required| required == id))
    }

    /// Generous: a first import of torch from a network file system can take minutes. Every probe may wait out a burn.
    pub(crate) fn deadline(&self) -> Duration {
        let seconds = crate::options::timeout_seconds().unwrap_or(600);
        Duration::from_secs(seconds + u64::from(self.options.burn_seconds.unwrap_or(0)))
    }

    /// Puts the environment's programs first on PATH.
    pub(crate) fn activate(&self, command: &mut Command) {
        command.env_remove("PYTHONHOME").env(
            "PATH",
            dirs::path_with(self.python.parent().unwrap_or(Path::new("/"))),
        );
        command
            .envs(torchup_host::gpu_variables(
                torchup_base::Settings::of_process(),
            ))
            .envs(
                self.profile
                    .into_iter()
                    .flat_map(|profile| profile.default_env(torchup_base::Settings::of_process())),
            );
    }

    /// The profile's distributions by their normalised names, torch first.
    pub(crate) fn libraries(&self) -> Vec<String> {
        let Some(profile) = self.profile else {
            return Vec::new();
        };
        let mut packages: Vec<_> = profile
            .packages
            .iter()
            .map(|package| package.name.to_string())
            .collect();
        let has_torch = profile.torch.is_some() || packages.iter().any(|name| name == "torch");
        packages.retain(|name| name != "torch");
        packages.dedup();
        let extensions = profile
            .extensions
            .iter()
            .filter(|extension| !self.skipped.contains(&extension.name));
        let extensions = extensions.map(|extension| extension.name.normalized.to_string());
        has_torch
            .then(|| "torch".into())
            .into_iter()
            .chain(packages)
            .chain(extensions)
            .collect()
    }

    pub(crate) fn requirements_of(&self, library: &str) -> Vec<&Requirement> {
        self.profile
            .iter()
            .flat_map(|profile| &profile.packages)
            .filter(|package| package.name.as_ref() == library)
            .collect()
    }

    /// Once every file has been hashed, the advice to repair would send the user in a circle.
    pub fn rule_out_damage(&self, checks: &mut [Check]) {
        for check in checks
            .iter_mut()
            .filter(|check| check.fix_kind == crate::FixKind::Repair)
        {
            check.fix = Some(
                "read the traceback in the log; check PYTHONPATH, LD_LIBRARY_PATH and the profile's versions".into(),
            );
        }
    }

    /// The next step where an installation is at fault.
    pub(crate) fn repair_fix(&self) -> String {
        match &self.repair_command {
            Some(command) => {
                format!("`{command}` checks and repairs every file; the log has the traceback")
            }
            None => "reinstall it; the log has the traceback".into(),
        }
    }
}
