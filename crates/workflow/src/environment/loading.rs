//! Reads a profile from a track, a file, a project or a receipt, and has its secrets masked.

use std::path::Path;

use torchup_base::text::shell_word;
use torchup_base::{Error, ErrorKind, Result, Settings};
use torchup_host::Host;
use torchup_profile::{Draft, Loader, Origin, Profile, Selection, tracks};
use torchup_project::{Kind, ProjectFile, Reader};
use torchup_venv::{Receipt, Venv, packages_need_torch};

use super::secrets::mask_secrets_of;

#[derive(Clone, Copy)]
pub(crate) struct Profiles<'a> {
    pub(crate) settings: &'a Settings,
    /// Returns the machine. It is called only for a project and for `extends = "auto"`.
    pub(crate) host: &'a dyn Fn() -> Result<&'a Host>,
}

impl Profiles<'_> {
    /// Calls `work` with a loader that knows the checks and the machine's track.
    pub(crate) fn with_loader<T>(&self, work: impl FnOnce(Loader) -> Result<T>) -> Result<T> {
        work(Loader {
            settings: self.settings,
            builtin_checks: &torchup_verify::builtin_check_ids(),
            auto_track: &|| Ok(tracks::for_host((self.host)()?)?.to_owned()),
        })
    }

    pub(crate) fn load(&self, origin: &Origin) -> Result<Profile> {
        match self.with_loader(|loader| Profile::load(origin, loader)) {
            Ok(profile) => Ok(self.masked(profile)),
            Err(error) => Err(point_to_project(origin, error)),
        }
    }

    /// Loads a profile as it is with the edits in `draft`.
    pub(crate) fn load_draft(&self, origin: &Origin, draft: &Draft) -> Result<Profile> {
        Ok(self.masked(self.with_loader(|loader| Profile::from_draft(origin, draft, loader))?))
    }

    pub(crate) fn load_project(
        &self,
        file: &ProjectFile,
        selection: &Selection,
    ) -> Result<Profile> {
        if file.kind != Kind::Profile {
            let host = (self.host)()?;
            return Ok(self.masked(self.with_loader(|loader| {
                Reader {
                    file,
                    selection,
                    loader,
                }
                .profile(host)
            })?));
        }
        if !selection.extras.is_empty() || !selection.groups.is_empty() {
            let message = format!(
                "{} is a profile, which has no extras or groups",
                file.path.display()
            );
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                message,
                "name the project's pyproject.toml",
            ));
        }
        let mut profile = self.load(&Origin::File(file.path.clone()))?;
        profile.selection = Some(selection.clone());
        Ok(profile)
    }

    /// Loads the track, the file or the project that a venv was built from, as it is now.
    pub(crate) fn load_original(&self, receipt: &Receipt) -> Result<Profile> {
        match (&receipt.origin, &receipt.project) {
            (Origin::File(path), Some(selection)) => {
                self.load_project(&ProjectFile::find(path)?, selection)
            }
            (origin, _) => self.load(origin),
        }
    }

    /// Loads the receipt's copy of the profile, which lacks the variables that hold credentials.
    pub(crate) fn load_stored(&self, receipt: &Receipt) -> Result<Profile> {
        Ok(self.masked(receipt.stored_profile(self.settings)?))
    }

    fn masked(&self, profile: Profile) -> Profile {
        mask_secrets_of(&profile, self.settings);
        profile
    }
}

/// Loads as much of a venv's original profile as gives its variables, without detecting the machine.
pub(crate) fn load_for_variables(receipt: &Receipt, settings: &Settings) -> Result<Profile> {
    let loader = Loader {
        settings,
        builtin_checks: &torchup_verify::builtin_check_ids(),
        auto_track: &|| Ok(receipt.track.clone().unwrap_or_else(|| "cpu".into())),
    };
    let profile = match (&receipt.origin, &receipt.project) {
        (Origin::File(path), Some(selection)) if Kind::from_path(path) != Some(Kind::Profile) => {
            Reader {
                file: &ProjectFile::find(path)?,
                selection,
                loader,
            }
            .settings()?
        }
        (origin, _) => Profile::load(origin, loader)?,
    };
    mask_secrets_of(&profile, settings);
    Ok(profile)
}

/// Gives a profile without torch one, if its packages in the venv need torch.
pub(crate) fn imply_torch(profile: &mut Profile, venv: &Venv, receipt: Option<&Receipt>) {
    if profile.torch.is_none()
        && !profile.brings_own_torch()
        && packages_need_torch(profile, venv, receipt)
    {
        tracing::info!("A package needs torch, so torchup chooses its build and runs the checks.");
        profile.torch = Some(Default::default());
    }
}

/// Says whether a profile's file is still there. A pipe, such as /dev/stdin, can be read only once.
pub(crate) fn can_read_again(file: &Path) -> bool {
    let is_device = file.starts_with("/dev") && !file.starts_with("/dev/shm");
    file.is_file() && !is_device && !file.starts_with("/proc")
}

/// Replaces the error for a project's file that was given as a profile.
fn point_to_project(origin: &Origin, error: Error) -> Error {
    let Origin::File(path) = origin else {
        return error;
    };
    let what = match Kind::from_path(path) {
        _ if path.is_dir() => "a folder",
        _ if !path.is_file() || path.extension().is_none() => return error,
        Some(Kind::Pyproject | Kind::SetupPy) => "a project's own file",
        Some(Kind::Requirements) => "a requirements file",
        Some(Kind::Conda) => "a conda environment",
        Some(Kind::Script) => "a script",
        Some(Kind::Profile) | None => return error,
    };
    Error::bad_input(
        ErrorKind::BadProfile,
        format!("{}:1: this is {what}, not a profile", path.display()),
        format!(
            "leave out --profile, as in `torchup up {}`",
            shell_word(path)
        ),
    )
}
