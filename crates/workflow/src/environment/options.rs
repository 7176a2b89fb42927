//! What the command line says about an environment, before anything is read from the disk.

use std::path::PathBuf;

use torchup_base::{Error, ErrorKind, Result, Settings};
use torchup_profile::{BuildName, EngineName, ImageName, Name, Origin, Selection};
use torchup_project::ProjectFile;
use torchup_venv::Venv;

/// Which environment to work on, and from which profile.
#[derive(Clone, Default)]
pub struct EnvOptions {
    /// `None` is the default venv.
    pub venv: Option<PathBuf>,
    /// The track or the file that is named, with its path as it was typed.
    pub profile: Option<Origin>,
    pub project: Option<ProjectOptions>,
    pub container: ContainerChoice,
    pub engine: Option<EngineName>,
}

/// A project's folder or file, as it was typed, and the parts of it that are wanted.
#[derive(Clone)]
pub struct ProjectOptions {
    pub path: PathBuf,
    pub extras: Vec<Name>,
    pub groups: Vec<Name>,
}

impl EnvOptions {
    pub(crate) fn find_project(
        &self,
        settings: &Settings,
    ) -> Result<Option<(ProjectFile, Selection)>> {
        let Some(project) = &self.project else {
            return Ok(None);
        };
        let path = settings.expand_home(&project.path);
        let selection = Selection {
            extras: project.extras.clone(),
            groups: project.groups.clone(),
            is_folder: path.is_dir(),
        };
        Ok(Some((ProjectFile::find(&path)?, selection)))
    }

    pub(crate) fn find_venv(&self, settings: &Settings) -> Result<Venv> {
        match self.find_project(settings)? {
            Some((file, _)) => Venv::for_project(file.folder(), self.venv.as_deref(), settings),
            None => Venv::at(self.venv.as_deref(), settings),
        }
    }
}

/// What the user has said about working in a container.
#[derive(Clone, Default)]
pub enum ContainerChoice {
    /// The venv and the profile decide.
    #[default]
    Unspecified,
    /// The work stays on this machine, whatever the venv or the profile has.
    Never,
    /// The work goes into the image that the venv remembers, or else into the profile's.
    DefaultImage,
    Image(ImageName),
}

impl ContainerChoice {
    pub(crate) fn is_requested(&self) -> bool {
        matches!(self, Self::DefaultImage | Self::Image(_))
    }
}

/// What to install, from where, and for which machine.
#[derive(Clone, Default)]
pub struct InstallOptions {
    /// The extensions to leave out.
    pub skip: Vec<Name>,
    pub torch_build: Option<BuildName>,
    pub offline: bool,
    pub wheelhouse: Option<PathBuf>,
    /// A file from `torchup detect --json`, which stands in for this machine.
    pub host_file: Option<PathBuf>,
    /// Such a file, for whose GPU the venv is really built here.
    pub for_file: Option<PathBuf>,
}

impl InstallOptions {
    pub(crate) fn is_for_another_machine(&self) -> bool {
        self.host_file.is_some()
    }

    /// Returns only the options that say where packages may come from.
    pub(crate) fn sources_only(&self) -> Self {
        Self {
            offline: self.offline,
            wheelhouse: self.wheelhouse.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn is_offline(&self, settings: &Settings) -> bool {
        self.offline || settings.flag("UV_OFFLINE")
    }

    /// Returns the wheelhouse's real path, and fails if it is not a folder.
    pub(crate) fn find_wheelhouse(&self, settings: &Settings) -> Result<Option<PathBuf>> {
        let Some(given) = &self.wheelhouse else {
            return Ok(None);
        };
        match settings.expand_home(given).canonicalize() {
            Ok(path) if path.is_dir() => Ok(Some(path)),
            _ => Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("the wheelhouse {} is not a folder", given.display()),
                "check its path",
            )),
        }
    }
}
