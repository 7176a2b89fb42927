//! Turns what `add`, `remove` and `upgrade` are asked into edits of a profile.

use pep508_rs::PackageName;
use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::{BuildName, Draft, Edit, Origin, Profile, Requirement, TorchVersion};
use torchup_project::{ProjectFile, Reader};
use torchup_venv::site::torch_name;
use torchup_venv::{Receipt, Venv};

use crate::environment::loading::{Profiles, can_read_again, imply_torch};
use crate::environment::resolver::Environment;

#[derive(Clone)]
pub(super) struct Editor<'a> {
    profiles: Profiles<'a>,
    venv: &'a Venv,
    receipt: Option<&'a Receipt>,
    /// The profile before any edit.
    original: Profile,
    /// The profile's file. For a project, `project_changes` are made instead.
    draft: Draft,
    /// The new requirements on each package, in the order in which they were set.
    project_changes: Vec<(PackageName, Vec<Requirement>)>,
}

impl<'a> Editor<'a> {
    pub(super) fn new(
        profiles: Profiles<'a>,
        environment: &Environment<'a>,
        receipt: Option<&'a Receipt>,
    ) -> Result<Self> {
        let original = environment.profile().clone();
        if let Origin::File(path) = &original.origin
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
            profiles,
            venv: environment.venv,
            receipt,
            draft: Draft::read(&environment.venv.editable_profile(&original.origin))?,
            original,
            project_changes: Vec::new(),
        })
    }

    /// Returns the profile with the edits so far.
    pub(super) fn profile(&self) -> Result<Profile> {
        let mut profile = self.profile_as_written()?;
        imply_torch(&mut profile, self.venv, self.receipt);
        Ok(profile)
    }

    fn profile_as_written(&self) -> Result<Profile> {
        if self.original.has_project_files() {
            return Ok(self.edit_project()?.0);
        }
        let mut profile = self
            .profiles
            .load_draft(&self.original.origin, &self.draft)?;
        profile.selection.clone_from(&self.original.selection);
        Ok(profile)
    }

    /// Returns the project's profile with the changes so far, and the edits to its files.
    fn edit_project(&self) -> Result<(Profile, Vec<Edit>)> {
        let file = &ProjectFile::find(self.draft.path())?;
        let selection = &self.original.selection.clone().unwrap_or_default();
        let host = (self.profiles.host)()?;
        self.profiles.with_loader(|loader| {
            let mut editor = torchup_project::ProjectEditor::new(
                Reader {
                    file,
                    selection,
                    loader,
                },
                host,
            )?;
            for (name, requirements) in &self.project_changes {
                editor.set_requirements(name, requirements)?;
            }
            Ok((editor.profile()?, editor.edits()))
        })
    }

    /// Says whether torch's release is set under `[torch]`, and not by a requirement like any other.
    fn has_torch_table(&self) -> Result<bool> {
        let profile = self.profile_as_written()?;
        let has_requirement = profile
            .packages
            .iter()
            .any(|package| package.name == torch_name());
        Ok(profile.torch.is_some() && !has_requirement && !profile.has_project_files())
    }

    fn set_left_out(&mut self, name: &PackageName, is_left_out: bool) {
        if !self.original.has_project_files() {
            self.draft.set_left_out(name, is_left_out);
        }
    }

    /// Returns the profile's requirements on one package, its own or the inherited ones.
    pub(super) fn requirements_on(&self, name: &PackageName) -> Result<Vec<Requirement>> {
        let mut requirements = self.profile()?.packages;
        requirements.retain(|requirement| &requirement.name == name);
        Ok(requirements)
    }

    /// Says whether a requirement's marker holds for the venv's Python.
    pub(super) fn applies(&self, requirement: &Requirement) -> bool {
        let python = self.receipt.and_then(|receipt| receipt.python.as_ref());
        python.is_none_or(|python| requirement.evaluate_markers(&python.markers, &[]))
    }

    pub(super) fn add(&mut self, requirements: &[Requirement]) -> Result<()> {
        for requirement in requirements {
            let name = &requirement.name;
            if *name == torch_name() && self.has_torch_table()? {
                self.add_torch(requirement)?;
                continue;
            }
            self.set_left_out(name, false);
            // A bare name asks for nothing more than the profile has, so it must not loosen a pin.
            let is_bare_name = requirement.to_string().parse::<PackageName>().is_ok();
            let is_extension = self
                .profile()?
                .extensions
                .iter()
                .any(|extension| &extension.name.normalized == name);
            let existing = self.requirements_on(name)?;
            if is_bare_name && (is_extension || existing.iter().any(|old| self.applies(old))) {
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
            // A line for other platforms stays.
            let mut all = existing;
            all.retain(|old| {
                is_bare_name
                    || on_this_package
                        .iter()
                        .all(|new| new.marker.is_disjoint(&old.marker))
            });
            all.extend(on_this_package);
            self.set_requirements(name, &all);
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
        let torch = profile.torch.unwrap_or_default();
        if torch.build.as_ref().is_some_and(BuildName::decides_version) {
            return Err(bad_arguments(
                "this profile's torch is inherited or a nightly, so it has no version to set",
                "change `build` under [torch]",
            ));
        }
        match &torch.version {
            Some(current) if current.version == version.version => {}
            _ => self.draft.set_torch_version(version),
        }
        Ok(())
    }

    pub(super) fn set_requirements(&mut self, name: &PackageName, requirements: &[Requirement]) {
        if self.original.has_project_files() {
            self.project_changes
                .push((name.clone(), requirements.to_vec()));
        } else {
            self.draft.set_requirements(name, requirements);
        }
    }

    pub(super) fn remove(&mut self, names: &[PackageName]) -> Result<()> {
        for name in names {
            if *name == torch_name() && self.has_torch_table()? {
                return Err(bad_arguments(
                    "torch is not one of the profile's packages",
                    "use a profile without [torch]",
                ));
            }
            self.set_requirements(name, &[]);
            if self.is_in_profile(name)? && self.original.has_project_files() {
                return Err(bad_arguments(
                    format!(
                        "{name} comes from [tool.torchup], or from a file that torchup cannot edit"
                    ),
                    "remove it there by hand, then run `torchup up`",
                ));
            }
            if self.is_in_profile(name)? {
                self.set_left_out(name, true);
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
        let edits = if self.original.has_project_files() {
            self.edit_project()?.1
        } else {
            self.draft.edits().to_vec()
        };
        let path = edits
            .iter()
            .find_map(|edit| edit.file.as_deref())
            .unwrap_or(self.draft.path());
        match &self.original.origin {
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
