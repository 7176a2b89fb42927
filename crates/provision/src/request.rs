//! What the caller asks of `up`, `lock` or `bundle`.

use std::path::PathBuf;

use torchup_base::Settings;
use torchup_host::Host;
use torchup_profile::{BuildName, Name, Profile};
use torchup_venv::{ContainerRecord, Venv};

use crate::lock::Lock;

pub struct Request<'a> {
    pub settings: &'a Settings,
    pub profile: &'a Profile,
    pub host: &'a Host,
    /// The venv belongs on another machine or in a container, so nothing on this disk counts.
    /// `up` can then only be a dry run.
    pub host_is_remote: bool,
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
        }
    }
}
