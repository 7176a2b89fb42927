//! Which profile a command means: the one named, else the venv's last, else the detected track.

use std::path::Path;

use torchup_base::{Result, dirs};
use torchup_host::Host;
use torchup_profile::{BuildName, Device, Name, Origin, Profile, tracks};
use torchup_provision::{Receipt, Venv};

use crate::args::Place;
use crate::ui::Ui;

pub(crate) struct Selection {
    pub(crate) profile: Profile,
    pub(crate) is_detected: bool,
    is_as_last_time: bool,
    /// What the last `up` was told besides the profile. It holds until a profile is named again.
    pub(crate) torch_build: Option<BuildName>,
    pub(crate) skipped: Vec<Name>,
}

/// Loads a profile, and has its secret variables masked in everything that is printed or stored.
pub(crate) fn load_profile(origin: &Origin) -> Result<Profile> {
    let profile = Profile::load(
        origin,
        torchup_base::Settings::of_process(),
        &torchup_verify::builtin_check_ids(),
    )?;
    mask_variables(&profile);
    Ok(profile)
}

pub(crate) fn mask_variables(profile: &Profile) {
    for (name, value) in profile.variables() {
        torchup_base::mask_variable(name, value);
    }
}

impl Place {
    pub(crate) fn venv(&self) -> Result<Venv> {
        Venv::at(self.venv.as_deref())
    }

    /// The profile on the command line, if there is one.
    pub(crate) fn named_profile(&self) -> Result<Option<Profile>> {
        let file = self
            .profile
            .as_deref()
            .map(|path| Origin::File(dirs::expand_home(path)));
        self.track
            .clone()
            .map(Origin::Track)
            .or(file)
            .map(|origin| load_profile(&origin))
            .transpose()
    }
}

impl Selection {
    pub(crate) fn new(
        named: Option<Profile>,
        receipt: Option<Receipt>,
        host: &Host,
        ui: &Ui,
    ) -> Result<Self> {
        let plain = |profile| {
            mask_variables(&profile);
            Self {
                profile,
                is_detected: false,
                is_as_last_time: false,
                torch_build: None,
                skipped: Vec::new(),
            }
        };
        match (named, receipt) {
            (Some(profile), receipt) => {
                let skipped = receipt
                    .filter(|receipt| receipt.origin == profile.origin)
                    .map(|receipt| receipt.skipped);
                Ok(Self {
                    skipped: skipped.unwrap_or_default(),
                    ..plain(profile)
                })
            }
            (None, Some(receipt)) => {
                let profile = match &receipt.origin {
                    _ if receipt.lock.is_some() => receipt.stored_profile()?,
                    Origin::File(path) if Self::is_gone(path) => {
                        ui.warning(&format!(
                            "{} is gone; using the copy of it in the venv",
                            path.display()
                        ));
                        receipt.stored_profile()?
                    }
                    origin => load_profile(origin)?,
                };
                Ok(Self {
                    is_as_last_time: true,
                    torch_build: receipt.torch_build,
                    skipped: receipt.skipped,
                    ..plain(profile)
                })
            }
            (None, None) => Ok(Self {
                is_detected: true,
                ..plain(load_profile(&Origin::Track(
                    tracks::for_host(host)?.into(),
                ))?)
            }),
        }
    }

    /// A pipe, such as /dev/stdin, is gone once it has been read.
    pub(crate) fn is_gone(file: &Path) -> bool {
        !file.is_file()
            || (file.starts_with("/dev") && !file.starts_with("/dev/shm"))
            || file.starts_with("/proc")
    }

    /// On a cluster's login node, the machine with the GPUs of a compute node, and true.
    pub(crate) fn with_compute_node(&self, host: Host) -> (Host, bool) {
        match self
            .profile
            .cluster
            .compute_node(&host)
            .filter(|_| self.device(&host) != Some(Device::Cpu))
        {
            Some(node) => (node, true),
            None => (host, false),
        }
    }

    pub(crate) fn device(&self, host: &Host) -> Option<Device> {
        let torch = self.profile.torch.as_ref()?;
        Some(torch.device_on(host, self.torch_build.as_ref()))
    }

    /// The first line of a run. It says plainly when the GPU is not what will train.
    pub(crate) fn headline(&self, host: &Host) -> String {
        let what = match (&self.profile.origin, &self.profile.track) {
            (Origin::Track(name), _) => format!("Track {name}"),
            (Origin::File(path), track) => {
                let base = track
                    .as_ref()
                    .map(|track| format!(" on track {track}"))
                    .unwrap_or_default();
                format!("Profile {}{base}", torchup_base::files::name_of(path))
            }
        };
        let reason = if self.is_detected {
            " (detected)"
        } else if self.is_as_last_time {
            " (as last time)"
        } else {
            ""
        };
        let device = match self.device(host) {
            None => "a plain venv, without torch".into(),
            Some(Device::Cpu) if host.has_no_gpu_hardware() => {
                "this machine has no GPU, so torch will run on the CPU".into()
            }
            Some(Device::Cpu) => {
                "torch will run on the CPU, as asked, not on this machine's GPU".into()
            }
            Some(device) if !device.is_in(host) => format!("needs {}", device.hardware()),
            Some(device) if host.gpus.is_empty() => device.hardware().into(),
            Some(_) => host.describe_gpus(),
        };
        format!("{what}{reason}: {device}")
    }
}
