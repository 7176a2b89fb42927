//! What the caller asks of a command that changes a venv, of `lock` or of `bundle`.

use std::path::PathBuf;

use pep508_rs::PackageName;
use torchup_base::Settings;
use torchup_host::Host;
use torchup_profile::{BuildName, Edit, Name, Profile};
use torchup_venv::{ContainerRecord, Venv};

use crate::generations::Generation;
use crate::lock::Lock;

#[derive(Clone)]
pub struct Request<'a> {
    pub settings: &'a Settings,
    pub profile: &'a Profile,
    pub host: &'a Host,
    /// The venv belongs on another machine or in a container, so nothing on this disk counts.
    /// `up` can then only be a dry run.
    pub host_is_remote: bool,
    /// The venv is built here for a GPU that this machine does not have.
    pub gpu_is_absent: bool,
    pub venv: &'a Venv,
    pub torch_build: Option<BuildName>,
    /// The extensions to leave out.
    pub skip: Vec<Name>,
    pub offline: bool,
    /// The absolute path of a folder of wheels.
    pub wheelhouse: Option<PathBuf>,
    pub dry_run: bool,
    /// The checks come next, and will import torch.
    pub will_verify: bool,
    /// Every file is hashed, not only those that look touched.
    pub deep: bool,
    /// The container that this runs in, or would. Its torch is inherited unless a build is named.
    pub container: Option<ContainerRecord>,
    /// Every package comes from this lock, and `profile` must be the lock's own.
    pub lock: Option<&'a Lock>,
    /// For `lock --check`, the lock whose versions are kept as far as the profile allows.
    pub earlier_lock: Option<&'a Lock>,
    pub change: Change,
}

/// What a command wants besides a venv that fits the profile. The default is a plain `up`.
#[derive(Clone)]
pub struct Change {
    /// The command as `torchup history` shows it, such as "add numpy".
    pub command: String,
    pub goal: Goal,
    /// The packages to remove, whoever has installed them.
    pub remove: Vec<PackageName>,
    /// Every package that the profile does not need is removed, the user's too.
    pub exact: bool,
    /// The edits that the request's profile has, and its file gets when the change begins.
    pub edits: Vec<Edit>,
}

#[derive(Clone)]
pub enum Goal {
    /// Packages stay at the versions that they have, as far as the profile allows.
    Keep,
    /// These packages get their newest versions. If there are none, all of the profile's do.
    Upgrade(Vec<PackageName>),
    /// The venv gets the very packages of this generation. The profile must be that one's.
    ReturnTo(Box<Generation>),
}

impl Change {
    /// Says whether the command only brings the venv to its profile, and asks for nothing new.
    pub(crate) fn is_up(&self) -> bool {
        self.command.split(' ').next() == Some("up")
    }

    /// Returns `None` unless this is an upgrade.
    pub(crate) fn names_to_upgrade(&self) -> Option<Vec<PackageName>> {
        match &self.goal {
            Goal::Upgrade(names) => Some(names.clone()),
            Goal::Keep | Goal::ReturnTo(_) => None,
        }
    }
}

impl Default for Change {
    fn default() -> Self {
        Self {
            command: "up".into(),
            goal: Goal::Keep,
            remove: Vec::new(),
            exact: false,
            edits: Vec::new(),
        }
    }
}

impl<'a> Request<'a> {
    /// Makes the request of a command without flags.
    pub fn new(
        settings: &'a Settings,
        profile: &'a Profile,
        host: &'a Host,
        venv: &'a Venv,
    ) -> Self {
        Self {
            settings,
            profile,
            host,
            host_is_remote: false,
            gpu_is_absent: false,
            earlier_lock: None,
            venv,
            torch_build: None,
            skip: Vec::new(),
            offline: false,
            wheelhouse: None,
            dry_run: false,
            will_verify: false,
            deep: false,
            container: None,
            lock: None,
            change: Change::default(),
        }
    }
}
