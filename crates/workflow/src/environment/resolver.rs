//! The one place that decides a command's venv, profile, host and location.

use std::cell::OnceCell;

use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, Result, Settings, files};
use torchup_host::{Host, Image};
use torchup_profile::{Device, Draft, Origin, Profile, Selection};
use torchup_venv::{BaseEnv, ContainerRecord, Receipt, Venv};
use tracing::info;

use super::container_request::ContainerRequest;
use super::loading::{Profiles, can_read_again, imply_torch, load_for_variables};
use super::login_node::remembered_host_file;
use super::options::{ContainerChoice, EnvOptions};
use super::profile::{ProfileSource, ResolvedProfile};
use super::purpose::Purpose;
use super::secrets::{mask_secrets_of, warn_of_credentials_left_out};
use crate::context::Context;

/// Everything that has been decided about a command's environment.
pub(crate) struct Environment<'a> {
    pub(crate) venv: &'a Venv,
    /// This is false for a command that is about an interpreter, and not about that venv.
    pub(crate) has_venv: bool,
    pub(crate) resolved: ResolvedProfile,
    /// The machine that the environment is for. On a login node, it has a compute node's GPU.
    pub(crate) host: Host,
    pub(crate) is_login_node: bool,
    /// `--for` names a GPU that this machine does not have, or has done so before on a login node.
    pub(crate) is_for_absent_gpu: bool,
    /// The container that the environment belongs in, whether or not it has yet to be entered.
    pub(crate) container: Option<ContainerRequest>,
    pub(crate) location: Location,
}

/// Where a command does its work.
#[derive(Debug)]
pub(crate) enum Location {
    /// This process does the work. It may be running inside a container already.
    Here,
    /// The same command line has to run again inside this container.
    Container(ContainerRequest),
}

impl Environment<'_> {
    pub(crate) fn profile(&self) -> &Profile {
        &self.resolved.profile
    }

    /// Returns what torch will train on, or `None` if the profile has no torch.
    pub(crate) fn device(&self) -> Option<Device> {
        self.resolved.device(&self.host)
    }

    pub(crate) fn headline(&self) -> String {
        self.resolved.headline(&self.host)
    }
}

/// Resolves an environment in two stages.
///
/// [`Resolver::new`] reads what the command line names, which is quick. [`Resolver::resolve`] needs
/// the host, whose detection can take seconds. In between, a command checks its own arguments, or
/// finds that the first stage is all that it needs.
pub(crate) struct Resolver<'a> {
    context: &'a Context<'a>,
    options: &'a EnvOptions,
    purpose: Purpose<'a>,
    venv: Venv,
    named_profile: Option<Profile>,
    /// That profile is a generation's or a lock's, so nothing is left to add to it.
    is_named_profile_stored: bool,
    receipt: Option<Receipt>,
    /// A host file may be a pipe, so it is read only once.
    host_from_file: OnceCell<Host>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        context: &'a Context<'a>,
        options: &'a EnvOptions,
        purpose: Purpose<'a>,
    ) -> Result<Self> {
        let settings = context.settings;
        let venv = options.find_venv(settings)?;
        trace_venv(&venv, options, purpose, settings);
        let mut receipt = if purpose.reads_receipt(options) {
            Receipt::read(&venv)
        } else {
            None
        };
        if let Some(receipt) = &mut receipt {
            follow_moved_project(receipt, &venv);
        }
        let mut resolver = Self {
            context,
            options,
            purpose,
            venv,
            named_profile: None,
            is_named_profile_stored: false,
            receipt,
            host_from_file: OnceCell::new(),
        };
        resolver.named_profile = match &options.profile {
            Some(Origin::File(path)) => Some(resolver.with_profiles(|profiles| {
                profiles.load(&Origin::File(settings.expand_home(path)))
            })?),
            Some(track) => Some(resolver.with_profiles(|profiles| profiles.load(track))?),
            None => None,
        };
        Ok(resolver)
    }

    pub(crate) fn with_profiles<T>(&self, work: impl FnOnce(Profiles) -> T) -> T {
        work(Profiles {
            settings: self.context.settings,
            host: &|| self.host(),
        })
    }

    /// Has the machine that a lock was made for stand in for this one, unless a host file is named.
    pub(crate) fn assume_host(&self, host: &Host) {
        if self
            .purpose
            .install_options()
            .is_some_and(|install| install.host_file.is_none())
        {
            self.host_from_file.get_or_init(|| host.clone());
        }
    }

    pub(crate) fn venv(&self) -> &Venv {
        &self.venv
    }

    /// Returns the venv's receipt as it was when the command began, if it counts for this purpose.
    pub(crate) fn receipt(&self) -> Option<&Receipt> {
        self.receipt.as_ref()
    }

    pub(crate) fn named_profile(&self) -> Option<&Profile> {
        self.named_profile.as_ref()
    }

    /// Returns the machine in the host file if one is named, and otherwise this machine.
    pub(crate) fn host(&self) -> Result<&Host> {
        if let Some(host) = self.host_from_file.get() {
            return Ok(host);
        }
        if let Some(install) = self.purpose.install_options()
            && let Some(file) = &install.host_file
        {
            return Ok(self.use_host(Host::from_file(file)?, file));
        }
        if let Some(file) = self.absent_gpu_file() {
            let host = with_this_system(Host::from_file(&file)?, self.context.host(), &file)?;
            return Ok(self.use_host(host, &file));
        }
        Ok(self.context.host())
    }

    /// Keeps the machine that was read from `file`, for the rest of the command.
    fn use_host(&self, host: Host, file: &Path) -> &Host {
        info!("The machine is the one in {}.", file.display());
        self.host_from_file.get_or_init(|| host)
    }

    /// Returns the host file of the GPU that this machine lacks, if the venv is built for one.
    fn absent_gpu_file(&self) -> Option<PathBuf> {
        let install = self.purpose.install_options()?;
        if install.for_file.is_some() {
            return install.for_file.clone();
        }
        if let Some(Origin::Track(name)) = &self.options.profile
            && name == "cpu"
        {
            return None;
        }
        if let Some(build) = &install.torch_build
            && build.to_string() == "cpu"
        {
            return None;
        }
        if install.is_for_another_machine() || self.options.container.is_requested() {
            return None;
        }
        remembered_host_file(self.context, &self.venv)
    }

    /// Puts the profile of a lock on the command line in place of any other.
    pub(crate) fn use_lock_profile(&mut self, mut profile: Profile) {
        // With a lock, a project only says where the venv is.
        if self.options.project.is_some() {
            profile.selection = Some(Selection::default());
        }
        if let Some(named) = &self.named_profile {
            self.context.reporter.warning(&format!(
                "a lock holds its own profile, so {} is not used",
                named.origin
            ));
        }
        mask_secrets_of(&profile, self.context.settings);
        self.named_profile = Some(profile);
        self.is_named_profile_stored = true;
    }

    /// Puts the profile of an earlier generation in place of any other.
    pub(crate) fn use_profile_of(&mut self, generation: &Receipt) -> Result<()> {
        let mut profile = self.with_profiles(|profiles| profiles.load_stored(generation))?;
        // The stored copy lacks the variables that hold credentials, which a check may need.
        if let Some(live) = self.profile_for_variables()
            && (live.origin == profile.origin || profile.has_project_files())
        {
            profile.env = live.env;
        }
        self.named_profile = Some(profile);
        self.is_named_profile_stored = true;
        Ok(())
    }

    pub(crate) fn names_a_profile(&self) -> bool {
        self.named_profile.is_some() || self.options.project.is_some()
    }

    /// Says whether the venv stays with the lock that it was built from. It does so until a profile
    /// or a torch build is named.
    pub(crate) fn keeps_venv_lock(&self) -> bool {
        let install = self.purpose.install_options();
        let names_build = install.is_some_and(|install| install.torch_build.is_some());
        let has_lock = self.receipt().is_some_and(|receipt| receipt.lock.is_some());
        has_lock && !self.names_a_profile() && !names_build
    }

    /// Says, without detecting the host, whether using the venv could mean entering a container.
    pub(crate) fn may_need_container(&self) -> bool {
        let has_container =
            self.options.container.is_requested() || self.last_container().is_some();
        has_container && !self.is_in_own_container()
    }

    /// Returns the profile whose variables a user's command gets. A missing or broken profile must
    /// not keep that command from running, so this never fails.
    pub(crate) fn profile_for_variables(&self) -> Option<Profile> {
        if let Some(named) = &self.named_profile {
            return Some(named.clone());
        }
        let settings = self.context.settings;
        let receipt = self.receipt()?;
        let has_original = match &receipt.origin {
            Origin::File(path) => receipt.lock.is_none() && can_read_again(path),
            Origin::Track(_) => true,
        };
        // The original comes first, because the venv's copy lacks the variables with credentials.
        if has_original && let Ok(profile) = load_for_variables(receipt, settings) {
            return Some(profile);
        }
        self.with_profiles(|profiles| profiles.load_stored(receipt))
            .ok()
    }

    pub(crate) fn resolve(&self) -> Result<Environment<'_>> {
        let this_host = self.host()?;
        let resolved = self.choose_profile(this_host)?;
        let compute_node = self.compute_node(&resolved, this_host);
        let is_login_node = compute_node.is_some();
        let host = compute_node.unwrap_or_else(|| this_host.clone());
        let is_for_absent_gpu = self.absent_gpu_file().is_some();
        // An image's build is inside its container already.
        // A venv of wheels stays one, although its profile would use an image.
        let keeps_wheels = resolved.source == ProfileSource::Receipt
            && resolved.torch_build.is_some()
            && self.last_container().is_none()
            && !self.options.container.is_requested();
        let container = if is_for_absent_gpu || keeps_wheels {
            None
        } else {
            self.choose_container(&resolved.profile)?
        };
        let location = self.locate(container.as_ref(), &resolved.profile, &host);
        if matches!(location, Location::Here) && self.will_store(&resolved.profile) {
            warn_of_credentials_left_out(self.context, &resolved.profile, "the venv's receipt");
        }
        Ok(Environment {
            venv: &self.venv,
            has_venv: !matches!(self.purpose, Purpose::UseInterpreter),
            resolved,
            host,
            is_login_node,
            is_for_absent_gpu,
            container,
            location,
        })
    }

    /// Says whether this command is to put a profile into the receipt that is not there yet.
    fn will_store(&self, profile: &Profile) -> bool {
        if !matches!(self.purpose, Purpose::Build(_)) {
            return false;
        }
        match self.receipt() {
            Some(receipt) => profile.to_toml().is_ok_and(|text| text != receipt.profile),
            None => true,
        }
    }

    fn choose_profile(&self, host: &Host) -> Result<ResolvedProfile> {
        let mut resolved = self.with_profiles(|profiles| self.load_profile(profiles, host))?;
        if let Origin::Track(_) = &resolved.profile.origin
            && self.purpose.reads_receipt(self.options)
            && !self.is_named_profile_stored
        {
            let changes = self.venv.editable_profile(&resolved.profile.origin);
            if changes.is_file() {
                info!("The track has the changes in {}.", changes.display());
                let draft = Draft::read(&changes)?;
                resolved.profile = self.with_profiles(|profiles| {
                    profiles.load_draft(&resolved.profile.origin, &draft)
                })?;
            }
        }
        let follows_lock = resolved.source == ProfileSource::Receipt
            && self.receipt().is_some_and(|receipt| receipt.lock.is_some());
        if self.purpose.reads_receipt(self.options)
            && !self.is_named_profile_stored
            && !follows_lock
        {
            imply_torch(&mut resolved.profile, &self.venv, self.receipt());
        }
        if let Some(install) = self.purpose.install_options() {
            self.do_without_image(&mut resolved)?;
            resolved.apply(install)?;
        }
        Ok(resolved)
    }

    /// A track that takes its torch from an image needs wheels under `--no-container`, unless this
    /// is a container that has a torch.
    fn do_without_image(&self, resolved: &mut ResolvedProfile) -> Result<()> {
        let profile = &resolved.profile;
        let torch = profile.torch.as_ref();
        let needs_wheels = matches!(self.options.container, ContainerChoice::Never)
            && profile.track.as_deref() == Some("spark")
            && torch.is_some_and(|torch| torch.is_inherited(None) && torch.python.is_none())
            && !self.is_in_users_container(profile);
        if !needs_wheels {
            return Ok(());
        }
        info!("The wheels of spark-venv take the image's place, because of --no-container.");
        let wheels =
            self.with_profiles(|profiles| profiles.load(&Origin::Track("spark-venv".into())))?;
        match profile.origin {
            Origin::Track(_) => resolved.profile = wheels,
            Origin::File(_) => resolved.torch_build = wheels.torch.and_then(|torch| torch.build),
        }
        Ok(())
    }

    fn load_profile(&self, profiles: Profiles, host: &Host) -> Result<ResolvedProfile> {
        if let Some(named) = &self.named_profile {
            return Ok(ResolvedProfile::from_named(named.clone(), self.receipt()));
        }
        if let Some((file, selection)) = self.options.find_project(self.context.settings)? {
            if !file.passed_over.is_empty() {
                self.context.reporter.status(&format!(
                    "Reading {}, not {}. To read another file, name it.",
                    files::name_of(&file.path),
                    file.passed_over.join(" or ")
                ));
            }
            let profile = profiles.load_project(&file, &selection)?;
            if profile.has_project_files()
                && profile.packages.is_empty()
                && profile.local_sources().is_empty()
                && profile.unnamed.is_empty()
            {
                self.context
                    .reporter
                    .warning(&format!("{} lists no package", file.path.display()));
            }
            return Ok(ResolvedProfile::from_named(profile, self.receipt()));
        }
        match self.receipt() {
            Some(receipt) => ResolvedProfile::from_receipt(self.context, profiles, receipt),
            None => ResolvedProfile::from_host(host, profiles),
        }
    }

    /// An install on a cluster's login node is for the compute nodes, which this returns one of.
    fn compute_node(&self, resolved: &ResolvedProfile, host: &Host) -> Option<Host> {
        let installs = self.purpose.install_options().is_some();
        if !installs || resolved.device(host) == Some(Device::Cpu) {
            return None;
        }
        let node = resolved.profile.cluster.compute_node(host)?;
        info!("This machine has no GPU, so the install is for the cluster's compute nodes.");
        Some(node)
    }

    fn choose_container(&self, profile: &Profile) -> Result<Option<ContainerRequest>> {
        let last = match self.purpose {
            Purpose::Submit => return Ok(None),
            Purpose::Export(_) => self.last_container().cloned(),
            // Another profile starts afresh, unless this is the container already.
            Purpose::Build(_) if self.was_built_from(profile) || self.is_in_own_container() => {
                self.last_container().cloned()
            }
            Purpose::Build(_) => None,
            Purpose::Use | Purpose::UseInterpreter | Purpose::Diagnose => {
                if !self.may_need_container() {
                    return Ok(None);
                }
                // A venv works only in the image that it was built in, whoever chose that image.
                self.last_container().map(|last| ContainerRecord {
                    by_flag: true,
                    is_named: true,
                    ..last.clone()
                })
            }
        };
        ContainerRequest::new(self.options, profile, last.as_ref(), self.context.settings)
    }

    fn locate(
        &self,
        container: Option<&ContainerRequest>,
        profile: &Profile,
        host: &Host,
    ) -> Location {
        let Some(request) = container else {
            info!("The work is done here, because there is no container to enter.");
            return Location::Here;
        };
        let reason_to_stay = match self.purpose {
            Purpose::Export(_) => Some("it installs nothing"),
            // A plan for another machine is for its container, whatever this process runs in.
            Purpose::Build(install) if install.is_for_another_machine() => None,
            _ if self.is_in_own_container() => Some("this is that container"),
            _ if self.is_in_users_container(profile) => Some("this is a container with a torch"),
            Purpose::Diagnose if !host.findings.is_empty() => Some("the GPU does not work"),
            _ => None,
        };
        match reason_to_stay {
            Some(reason) => {
                info!("The work is done here, because {reason}.");
                Location::Here
            }
            None => {
                info!("The work is done inside {}.", request.image);
                Location::Container(request.clone())
            }
        }
    }

    /// Warns if this is torchup's container, but not the image that the venv was built in.
    pub(crate) fn warn_if_image_changed(&self) {
        let Some(current) = Image::current(self.context.settings) else {
            return;
        };
        let Some(last) = self.last_container() else {
            return;
        };
        if last.image.digest.is_some() && last.image.digest != current.digest {
            self.context.reporter.warning(&format!(
                "this venv was built in {}, and this is {current}: run `{}`",
                last.image,
                self.venv.command("up")
            ));
        }
    }

    fn last_container(&self) -> Option<&ContainerRecord> {
        self.receipt()?.container.as_ref()
    }

    fn was_built_from(&self, profile: &Profile) -> bool {
        self.receipt()
            .is_some_and(|receipt| receipt.origin == profile.origin)
    }

    /// Says whether torchup has started this process inside a container.
    fn is_in_own_container(&self) -> bool {
        Image::current(self.context.settings).is_some()
    }

    /// Says whether the user has started a container that will do, because it has a torch.
    fn is_in_users_container(&self, profile: &Profile) -> bool {
        !self.options.container.is_requested()
            && torchup_host::is_container(self.context.settings)
            && BaseEnv::find(profile, &self.venv, self.context.settings).is_ok()
    }
}

/// A project that was moved or copied with its venv is read from its new place.
fn follow_moved_project(receipt: &mut Receipt, venv: &Venv) {
    if receipt.is_of_moved_project(venv)
        && let (Some(old), Some(new)) = (receipt.venv.parent(), venv.path().parent())
        && let Origin::File(file) = &receipt.origin
        && let Ok(relative) = file.strip_prefix(old)
        && let Ok(folder) = new.canonicalize()
        && folder.join(relative).is_file()
    {
        receipt.origin = Origin::File(folder.join(relative));
    }
}

/// Returns this machine as it would be with the GPU and the driver of `other`.
fn with_this_system(other: Host, this: &Host, file: &Path) -> Result<Host> {
    if (other.os, &other.arch) != (this.os, &this.arch) {
        return Err(Error::new(
            ErrorKind::WrongPlatform,
            format!(
                "{} is of {} {}, and this machine is {} {}",
                file.display(),
                other.os,
                other.arch,
                this.os,
                this.arch
            ),
            "build on that kind of machine, as with `docker build --platform`, or make a bundle with `torchup bundle --host`",
        ));
    }
    Ok(Host {
        glibc: this.glibc.clone(),
        os_version: this.os_version.clone(),
        ..other
    })
}

fn trace_venv(venv: &Venv, options: &EnvOptions, purpose: Purpose, settings: &Settings) {
    let path = venv.path().display();
    match purpose {
        // These commands are about an interpreter, and not about a venv that the user has chosen.
        Purpose::UseInterpreter | Purpose::Diagnose => {}
        _ if options.venv.is_some() => info!("The venv is {path}, because --venv names it."),
        _ if settings.path("TORCHUP_VENV").is_some() => {
            info!("The venv is {path}, because TORCHUP_VENV names it.");
        }
        _ if venv.is_in_project() => info!("The venv is {path}, because that is the project's."),
        _ => info!("The venv is {path}, because that is the default."),
    }
}
