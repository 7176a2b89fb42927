//! Which profile a command means: the one named, else the venv's last, else the detected track.

use torchup_host::{Host, Result, dirs, text};
use torchup_profile::{BuildName, Device, Name, Origin, Profile, tracks};
use torchup_provision::{Receipt, Venv};

use crate::args::Place;
use crate::ui::Ui;

pub(crate) struct Selection {
    pub(crate) profile: Profile,
    reason: Option<&'static str>,
    /// What the last `up` was told besides the profile. It holds until a profile is named again.
    pub(crate) torch_build: Option<BuildName>,
    pub(crate) skipped: Vec<Name>,
}

impl Place {
    pub(crate) fn venv(&self) -> Result<Venv> {
        Venv::at(self.venv.as_deref())
    }

    /// The profile on the command line, if there is one.
    pub(crate) fn named_profile(&self) -> Result<Option<Profile>> {
        let file = self.profile.as_deref().map(|path| Origin::File(dirs::expand_home(path)));
        self.track.clone().map(Origin::Track).or(file).map(|origin| Profile::load(&origin)).transpose()
    }
}

impl Selection {
    pub(crate) fn new(named: Option<Profile>, receipt: Option<Receipt>, host: &Host, ui: &Ui) -> Result<Self> {
        let plain = |profile, reason| Self { profile, reason, torch_build: None, skipped: Vec::new() };
        match (named, receipt) {
            (Some(profile), receipt) => {
                let skipped = receipt.filter(|receipt| receipt.origin == profile.origin).map(|receipt| receipt.skipped);
                Ok(Self { skipped: skipped.unwrap_or_default(), ..plain(profile, None) })
            }
            (None, Some(receipt)) => {
                let profile = match &receipt.origin {
                    // A pipe, such as /dev/stdin, is gone too.
                    Origin::File(path) if !path.is_file() || path.starts_with("/dev") || path.starts_with("/proc") => {
                        ui.warning(&format!("{} is gone; using the copy of it in the venv", path.display()));
                        receipt.stored_profile()?
                    }
                    origin => Profile::load(origin)?,
                };
                Ok(Self {
                    profile,
                    reason: Some("as last time"),
                    torch_build: receipt.torch_build,
                    skipped: receipt.skipped,
                })
            }
            (None, None) => Ok(plain(Profile::load(&Origin::Track(tracks::for_host(host)?.into()))?, Some("detected"))),
        }
    }

    pub(crate) fn device(&self, host: &Host) -> Option<Device> {
        let torch = self.profile.torch.as_ref()?;
        Some(torch.device_on(host, self.torch_build.as_ref().or(torch.build.as_ref()).and_then(BuildName::build)))
    }

    /// The first line of a run. It says plainly when the GPU is not what will train.
    pub(crate) fn headline(&self, host: &Host) -> String {
        let what = match (&self.profile.origin, &self.profile.track) {
            (Origin::Track(name), _) => format!("Track {name}"),
            (Origin::File(path), track) => {
                let base = track.as_ref().map(|track| format!(" on track {track}")).unwrap_or_default();
                format!("Profile {}{base}", torchup_host::files::name_of(path))
            }
        };
        let reason = self.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let device = match self.device(host) {
            None => "a plain venv, without torch".into(),
            Some(Device::Cpu) if host.has_no_gpu_hardware() => {
                "this machine has no GPU, so torch will run on the CPU".into()
            }
            Some(Device::Cpu) => "torch will run on the CPU, as asked, not on this machine's GPU".into(),
            Some(Device::Cuda) if host.gpus.is_empty() => "needs an NVIDIA GPU".into(),
            Some(Device::Cuda) => host.describe_gpus(),
        };
        format!("{what}{reason}: {device}")
    }
}

/// `torchup VERB`, with `--venv` unless this is the default one.
pub(crate) fn command_for(verb: &str, venv: &Venv) -> String {
    match Venv::at(None) {
        Ok(default) if default.path() == venv.path() => format!("torchup {verb}"),
        _ => format!("torchup {verb} --venv {}", text::shell_word(venv.path())),
    }
}
