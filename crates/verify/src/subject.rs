//! The environment to verify, and what is expected of it.

use std::path::PathBuf;

use torchup_profile::{Device, Name, Profile, Requirement};

use crate::Check;

pub struct Subject<'a> {
    pub python: PathBuf,
    /// `None` for someone else's environment, of which only a working torch is expected.
    pub profile: Option<&'a Profile>,
    /// Extensions that were left out on purpose.
    pub skipped: &'a [Name],
    /// `None` where the profile has no torch.
    pub device: Option<Device>,
    /// The smallest GPU's, which bounds how many probes run at once.
    pub gpu_memory_mib: Option<u64>,
    /// The command that repairs this environment, if torchup made it.
    pub repair_command: Option<String>,
}

impl Subject<'_> {
    /// The profile's distributions by their normalised names, torch first.
    pub(crate) fn libraries(&self) -> Vec<String> {
        let Some(profile) = self.profile else { return Vec::new() };
        let mut packages: Vec<_> = profile.packages.iter().map(|package| package.name.to_string()).collect();
        let has_torch = profile.torch.is_some() || packages.iter().any(|name| name == "torch");
        packages.retain(|name| name != "torch");
        packages.dedup();
        let extensions = profile.extensions.iter().filter(|extension| !self.skipped.contains(&extension.name));
        let extensions = extensions.map(|extension| extension.name.normalized.to_string());
        has_torch.then(|| "torch".into()).into_iter().chain(packages).chain(extensions).collect()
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
        for check in checks.iter_mut().filter(|check| check.fix == Some(self.repair_fix())) {
            check.fix = Some(
                "read the traceback in the log; check PYTHONPATH, LD_LIBRARY_PATH and the profile's versions".into(),
            );
        }
    }

    /// The next step where an installation is at fault.
    pub(crate) fn repair_fix(&self) -> String {
        match &self.repair_command {
            Some(command) => format!("`{command}` checks and repairs every file; the log has the traceback"),
            None => "reinstall it; the log has the traceback".into(),
        }
    }
}
