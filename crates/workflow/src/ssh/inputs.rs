//! Works out which of this machine's files a command needs on another one.

use std::path::{Path, PathBuf};

use torchup_base::secrets::is_secret_variable;
use torchup_base::{Error, ErrorKind, Result, Settings, files};
use torchup_host::{Host, Os};
use torchup_launch::ssh::{Argument, Role, Shipment, Source};
use torchup_profile::{Origin, Profile, Selection};
use torchup_project::ProjectFile;
use torchup_provision::Lock;

use super::options::{PathKind, RemoteArgument, SshOptions};
use crate::environment::loading::Profiles;

pub(super) struct Inputs<'a> {
    settings: &'a Settings,
    options: &'a SshOptions,
    /// Only the paths in a profile matter here, and a machine without a GPU serves for finding those.
    plain_machine: Host,
}

impl<'a> Inputs<'a> {
    pub(super) fn new(settings: &'a Settings, options: &'a SshOptions) -> Self {
        Self {
            settings,
            options,
            plain_machine: Host::new(Os::Linux, "x86_64"),
        }
    }

    /// Returns the command's arguments, with the real path of each file.
    pub(super) fn arguments(&self) -> Result<Vec<Argument>> {
        let mut arguments = Vec::new();
        for argument in &self.options.arguments {
            arguments.push(match argument {
                RemoteArgument::Text(text) => Argument::Text(text.clone()),
                RemoteArgument::Path(kind, path) => Argument::Path(self.locate(*kind, path)?),
            });
        }
        Ok(arguments)
    }

    /// Lists the files that the command line names, and those of the sources that were sent before.
    pub(super) fn collect(&self, earlier: &[&Source]) -> Result<Shipment> {
        let mut shipment = Shipment::default();
        for source in earlier {
            if source.is_project {
                self.add_project(&mut shipment, &source.path, &Selection::default())?;
            } else {
                self.add_profile(&mut shipment, &source.path)?;
            }
        }
        for argument in &self.options.arguments {
            if let RemoteArgument::Path(kind, path) = argument {
                self.add_named(&mut shipment, *kind, self.locate(*kind, path)?)?;
            }
        }
        let mut approved = Vec::new();
        for path in &self.options.send {
            let path = self.locate(PathKind::Plain, path)?;
            shipment.add(&path, Role::Content)?;
            approved.push(path);
        }
        for path in &approved {
            shipment.approve(path);
        }
        Ok(shipment)
    }

    fn locate(&self, kind: PathKind, typed: &Path) -> Result<PathBuf> {
        let path = self.settings.expand_home(typed);
        // A profile that is a link names its neighbours from where the link leads.
        let real = match kind {
            PathKind::Profile if path.is_file() => path.canonicalize().ok(),
            _ => real_path(&path),
        };
        match real {
            Some(real) if real.to_str().is_some() => Ok(real),
            _ => Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!(
                    "{} is not a file or a folder that can be sent from this machine",
                    typed.display()
                ),
                "check the path: with --ssh it names a file here, which is copied there",
            )),
        }
    }

    fn add_named(&self, shipment: &mut Shipment, kind: PathKind, path: PathBuf) -> Result<()> {
        let folder = match kind {
            PathKind::Project => self.add_project(shipment, &path, &self.options.selection)?,
            PathKind::Profile => self.add_profile(shipment, &path)?,
            PathKind::Lock => return self.add_lock(shipment, &path),
            PathKind::Plain => return shipment.add(&path, Role::Content),
        };
        shipment.source = Some(Source {
            path,
            folder,
            is_project: kind == PathKind::Project,
        });
        Ok(())
    }

    fn with_profiles<T>(&self, work: impl FnOnce(Profiles) -> T) -> T {
        work(Profiles {
            settings: self.settings,
            host: &|| Ok(&self.plain_machine),
        })
    }

    /// Returns the project's folder.
    fn add_project(
        &self,
        shipment: &mut Shipment,
        path: &Path,
        selection: &Selection,
    ) -> Result<PathBuf> {
        let file = ProjectFile::find(path)?;
        self.add_source_folder(shipment, file.folder())?;
        shipment.add(&file.path, Role::Definition)?;
        // A project may not suit the plain machine. The real one reports whatever is wrong with it.
        if let Ok(profile) = self.with_profiles(|profiles| profiles.load_project(&file, selection))
        {
            self.add_files_of(shipment, &profile)?;
        }
        Ok(file.folder().to_owned())
    }

    /// Returns the profile's folder.
    fn add_profile(&self, shipment: &mut Shipment, path: &Path) -> Result<PathBuf> {
        let origin = Origin::File(path.to_owned());
        let profile = self.with_profiles(|profiles| profiles.load(&origin))?;
        self.add_files_of(shipment, &profile)?;
        Ok(path.parent().unwrap_or(path).to_owned())
    }

    fn add_lock(&self, shipment: &mut Shipment, path: &Path) -> Result<()> {
        let lock = Lock::read(path, self.settings)?;
        shipment.add(path, Role::Definition)?;
        for path in lock.local_paths() {
            self.add_package(shipment, &path)?;
        }
        self.add_files_of(shipment, &lock.profile(self.settings)?)
    }

    /// Adds a profile's own files, and those that it names. One that is not here may be over there.
    fn add_files_of(&self, shipment: &mut Shipment, profile: &Profile) -> Result<()> {
        for path in profile.files.iter().filter_map(|path| real_path(path)) {
            shipment.add(&path, Role::Definition)?;
            if sets_secret_variable(&path, profile) {
                shipment.mark_as_secret(&path);
            }
        }
        for path in profile.local_sources() {
            self.add_package(shipment, &path)?;
        }

        let mut whole = Vec::from_iter(profile.prebuilt_folder());
        for extension in &profile.extensions {
            match &extension.source {
                torchup_profile::Source::Path { path } => self.add_package(shipment, path)?,
                torchup_profile::Source::Git { git, .. } if git.starts_with('/') => {
                    whole.push(git.into());
                }
                _ => {}
            }
        }
        if let Some(project) = &profile.project {
            whole.extend(project.local_indexes());
        }
        for command in &profile.verify.commands {
            // An absolute path in a check is that of a program on the other machine.
            for word in command.run.iter().filter(|word| !word.starts_with('/')) {
                let path = command.folder.join(word);
                if path.is_file() {
                    whole.push(path);
                }
            }
        }
        for path in whole.iter().filter_map(|path| real_path(path)) {
            shipment.add(&path, Role::Content)?;
        }
        Ok(())
    }

    /// Adds a wheel, an archive, or a folder of source code, if it is on this machine.
    fn add_package(&self, shipment: &mut Shipment, path: &Path) -> Result<()> {
        match real_path(path) {
            Some(folder) if folder.is_dir() => self.add_source_folder(shipment, &folder),
            Some(file) => shipment.add(&file, Role::Content),
            None => Ok(()),
        }
    }

    fn add_source_folder(&self, shipment: &mut Shipment, folder: &Path) -> Result<()> {
        // A script or a requirements file may lie in the home folder, which is not a project.
        let home = real_path(self.settings.home()).unwrap_or_default();
        if home.starts_with(folder) {
            return Ok(());
        }
        shipment.add_project(folder)
    }
}

/// Says whether `file` is one in which the profile gives a secret variable its value.
fn sets_secret_variable(file: &Path, profile: &Profile) -> bool {
    let text = String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned();
    profile.variables().any(|(name, value)| {
        let is_secret = profile.secrets.contains(name) || is_secret_variable(name, value);
        is_secret && !value.is_empty() && text.contains(name)
    })
}

/// Returns the absolute path of what exists, with no link or `..` in the path of its folder.
fn real_path(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return path.canonicalize().ok();
    }
    if !path.is_file() {
        return None;
    }
    let path = files::absolute(path);
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
