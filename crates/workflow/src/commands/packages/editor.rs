//! Turns what `add`, `remove` and `upgrade` are asked into edits of a profile.

use pep508_rs::PackageName;
use torchup_base::{Error, ErrorKind, Result, Settings};
use torchup_profile::{Draft, Edit, Origin, Profile, Requirement, TorchVersion};
use torchup_venv::site::torch_name;

use crate::context::Context;
use crate::environment::profile::{can_read_again, load_draft};
use crate::environment::resolver::Environment;

#[derive(Clone)]
pub(super) struct Editor<'a> {
    settings: &'a Settings,
    origin: Origin,
    draft: Draft,
}

impl<'a> Editor<'a> {
    pub(super) fn new(context: &Context<'a>, environment: &Environment) -> Result<Self> {
        let origin = environment.profile().origin.clone();
        if let Origin::File(path) = &origin
            && !can_read_again(path)
        {
            return Err(bad_arguments(
                format!(
                    "the profile {} is gone, or is no file that can be edited",
                    path.display()
                ),
                "name it with --profile",
            ));
        }
        Ok(Self {
            settings: context.settings,
            draft: Draft::read(&environment.venv.editable_profile(&origin))?,
            origin,
        })
    }

    /// Returns the profile with the edits so far.
    pub(super) fn profile(&self) -> Result<Profile> {
        load_draft(&self.origin, &self.draft, self.settings)
    }

    /// Returns the profile's requirements on one package, its own or the inherited ones.
    pub(super) fn requirements_on(&self, name: &PackageName) -> Result<Vec<Requirement>> {
        let mut requirements = self.profile()?.packages;
        requirements.retain(|requirement| &requirement.name == name);
        Ok(requirements)
    }

    pub(super) fn add(&mut self, requirements: &[Requirement]) -> Result<()> {
        let profile = self.profile()?;
        for requirement in requirements {
            let name = &requirement.name;
            if *name == torch_name() && profile.torch.is_some() {
                self.add_torch(requirement)?;
                continue;
            }
            self.draft.set_left_out(name, false);
            // A bare name asks for nothing more than the profile has, so it must not loosen a pin.
            let is_bare_name = requirement.to_string().parse::<PackageName>().is_ok();
            let is_extension = self
                .profile()?
                .extensions
                .iter()
                .any(|extension| &extension.name.normalized == name);
            if is_bare_name && (is_extension || !self.requirements_on(name)?.is_empty()) {
                continue;
            }
            if is_extension {
                return Err(bad_arguments(
                    format!("{name} is an extension, which is built from its source"),
                    "set its version in the extension's `source`",
                ));
            }
            let mut on_this_package = requirements.to_vec();
            on_this_package.retain(|other| &other.name == name);
            self.draft.set_requirements(name, &on_this_package);
        }
        Ok(())
    }

    /// torch has a table of its own, from which torchup chooses the build.
    fn add_torch(&mut self, requirement: &Requirement) -> Result<()> {
        if requirement.version_or_url.is_none() {
            return Ok(());
        }
        match requirement
            .pinned_version()
            .map(|version| version.to_string().parse())
        {
            Some(Ok(version)) => self.set_torch_version(&version),
            _ => Err(bad_arguments(
                format!("`{requirement}` is not one release of torch"),
                "write it as in torch==2.13.0, or use `torchup upgrade torch`; `torchup up --torch-build` chooses a build",
            )),
        }
    }

    pub(super) fn set_torch_version(&mut self, version: &TorchVersion) -> Result<()> {
        let profile = self.profile()?;
        match profile
            .torch
            .as_ref()
            .and_then(|torch| torch.pinned_version(None))
        {
            Some(current) if current.version == version.version => {}
            Some(_) => self.draft.set_torch_version(version),
            None => {
                return Err(bad_arguments(
                    "this profile's torch is inherited or a nightly, so it has no version to set",
                    "change `build` under [torch]",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn set_requirements(&mut self, name: &PackageName, requirements: &[Requirement]) {
        self.draft.set_requirements(name, requirements);
    }

    pub(super) fn remove(&mut self, names: &[PackageName]) -> Result<()> {
        for name in names {
            if *name == torch_name() && self.profile()?.torch.is_some() {
                return Err(bad_arguments(
                    "torch is not one of the profile's packages",
                    "use a profile without [torch]",
                ));
            }
            self.draft.set_requirements(name, &[]);
            if self.is_in_profile(name)? {
                self.draft.set_left_out(name, true);
            }
            if self.is_in_profile(name)? {
                return Err(bad_arguments(
                    format!("{name} is an extension in {}", self.draft.path().display()),
                    "delete its [[extension]] table there, then run `torchup up`",
                ));
            }
        }
        Ok(())
    }

    fn is_in_profile(&self, name: &PackageName) -> Result<bool> {
        let profile = self.profile()?;
        let mut extensions = profile.extensions.iter();
        Ok(profile.packages.iter().any(|package| &package.name == name)
            || extensions.any(|extension| &extension.name.normalized == name))
    }

    /// Returns the edits. It fails before any download if the file could not get them.
    pub(super) fn finish(&self) -> Result<Vec<Edit>> {
        let edits = self.draft.edits().to_vec();
        let path = self.draft.path();
        match &self.origin {
            _ if edits.is_empty() => {}
            Origin::Track(track) if edits.iter().any(Edit::has_credentials) => {
                return Err(bad_arguments(
                    "this address holds a credential, which a venv must not remember",
                    format!(
                        "put the login in ~/.netrc, or use a profile of your own with extends = \"{track}\""
                    ),
                ));
            }
            Origin::File(_)
                if path
                    .metadata()
                    .is_ok_and(|metadata| metadata.permissions().readonly()) =>
            {
                return Err(Error::new(
                    ErrorKind::NoWriteAccess,
                    format!("{} is read-only; nothing was touched", path.display()),
                    "make it writable, or use a profile of your own that extends it",
                ));
            }
            _ => {}
        }
        Ok(edits)
    }
}

fn bad_arguments(message: impl AsRef<str>, fix: impl AsRef<str>) -> Error {
    Error::bad_input(ErrorKind::BadArguments, message, fix)
}
