//! Reads a project for one machine.

use pep508_rs::MarkerEnvironment;
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::{Host, Os};
use torchup_profile::markers::markers_for;
use torchup_profile::{
    Choice, Device, Draft, Loader, Origin, Profile, PythonRange, Selection, Target,
};
use tracing::info;

use crate::assemble::{assemble, settings_of};
use crate::contents::Contents;
use crate::file::{File, Files};
use crate::locate::{Kind, ProjectFile};
use crate::pyproject::{BuildOption, Manifest, Pyproject, editable_folder};
use crate::{conda, requirements, script};

/// The Python whose markers count until one is chosen, if the project allows it.
const USUAL_MINOR: u64 = 12;

/// A project's file, with all that is needed to understand it.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub file: &'a ProjectFile,
    pub selection: &'a Selection,
    pub loader: Loader<'a>,
}

impl Reader<'_> {
    /// Returns only what `[tool.torchup]` and the track say, such as the variables for commands.
    pub fn settings(&self) -> Result<Profile> {
        self.read_settings(self.files(&[]))
    }

    pub fn profile(&self, host: &Host) -> Result<Profile> {
        self.profile_with(host, &[])
    }

    /// `drafts` take the place of the files that they were read from.
    pub(crate) fn profile_with(&self, host: &Host, drafts: &[Draft]) -> Result<Profile> {
        let files = self.files(drafts);
        let file = files.read(&self.file.path)?;
        let mut profile = match self.file.kind {
            Kind::Pyproject => self.read_pyproject(&Pyproject::read(files, file)?, files, host)?,
            Kind::Script => self.read_pyproject(
                &Pyproject::from_script(files, script::metadata(&file)?)?,
                files,
                host,
            )?,
            _ => {
                let mut contents = self.read_list(files, &file)?;
                self.add_folder(files, &mut contents)?;
                let markers = self.markers(host, contents.python.as_ref(), files)?;
                self.finish(self.read_settings(files)?, contents, &markers, files)?
            }
        };
        profile.origin = Origin::File(self.file.path.clone());
        profile.selection = Some(self.selection.clone());
        Ok(profile)
    }

    pub(crate) fn files<'s>(&'s self, drafts: &'s [Draft]) -> Files<'s> {
        Files {
            settings: self.loader.settings,
            folder: self.file.folder(),
            drafts,
        }
    }

    /// Reads a file that is only a list of packages.
    pub(crate) fn read_list(&self, files: Files, file: &File) -> Result<Contents> {
        let Selection { extras, groups, .. } = self.selection;
        if !groups.is_empty() || (!extras.is_empty() && self.file.kind != Kind::SetupPy) {
            let message = format!("{} has no extras or groups", file.name);
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                message,
                "name a pyproject.toml, or leave out --extra and --group",
            ));
        }
        let mut contents = Contents::default();
        match self.file.kind {
            Kind::Conda => conda::read(files, file, &mut contents)?,
            Kind::SetupPy => contents.add(editable_folder(file.folder(), extras)?, &file.name),
            _ => requirements::read(files, file, &mut contents)?,
        }
        Ok(contents)
    }

    /// A folder stands for the package in it too, and for the Pythons that this allows.
    fn add_folder(&self, files: Files, contents: &mut Contents) -> Result<()> {
        if !self.selection.is_folder {
            return Ok(());
        }
        let folder = self.file.folder();
        let manifest = match self.sibling(files, "pyproject.toml")? {
            Some(file) => file.parse_toml::<Manifest>()?,
            None => Manifest::default(),
        };
        let is_listed = contents
            .unnamed
            .iter()
            .any(|package| package.path().as_deref() == Some(folder));
        contents.project.is_package = !is_listed && manifest.is_package(folder);
        if let Some(project) = manifest.project {
            contents.python = contents.python.take().or(project.requires_python);
            if contents.project.is_package {
                contents.project.name = project.name;
            }
        }
        Ok(())
    }

    fn read_settings(&self, files: Files) -> Result<Profile> {
        let toml = match self.file.kind {
            Kind::Script => Some(script::metadata(&files.read(&self.file.path)?)?),
            _ => self.sibling(files, "pyproject.toml")?,
        };
        settings_of(&self.file.path, toml.as_ref(), self.loader)
    }

    fn sibling(&self, files: Files, name: &str) -> Result<Option<File>> {
        let path = self.file.folder().join(name);
        if path.is_file() {
            files.read(&path).map(Some)
        } else {
            Ok(None)
        }
    }

    /// Returns the Python in `.python-version`. A name there, such as a pyenv environment's, is none.
    fn python_pin(&self, files: Files) -> Result<Option<PythonRange>> {
        let Some(file) = self.sibling(files, ".python-version")? else {
            return Ok(None);
        };
        let mut lines = file.text.lines().map(str::trim);
        let line = lines
            .find(|line| !line.is_empty() && !line.starts_with('#'))
            .unwrap_or("");
        let version = line
            .trim_start_matches("cpython")
            .trim_start_matches(['-', '@']);
        // Which patch release a machine has is seldom the user's choice.
        let minor: Vec<&str> = version.split(['.', '-']).take(2).collect();
        Ok(minor.join(".").parse().ok())
    }

    fn markers(
        &self,
        host: &Host,
        python: Option<&PythonRange>,
        files: Files,
    ) -> Result<MarkerEnvironment> {
        let pin = self.python_pin(files)?;
        let minors = pin
            .as_ref()
            .or(python)
            .into_iter()
            .flat_map(PythonRange::minors);
        let minor = minors.min_by_key(|minor| minor.abs_diff(USUAL_MINOR));
        Ok(markers_for(host, minor.unwrap_or(USUAL_MINOR)))
    }

    fn finish(
        &self,
        settings: Profile,
        mut contents: Contents,
        markers: &MarkerEnvironment,
        files: Files,
    ) -> Result<Profile> {
        self.file.folder().clone_into(&mut contents.project.folder);
        contents.project.python_pin = self.python_pin(files)?;
        Ok(assemble(settings, contents, markers, self.loader.settings))
    }

    fn read_pyproject(&self, pyproject: &Pyproject, files: Files, host: &Host) -> Result<Profile> {
        let settings = self.read_settings(files)?;
        let markers = self.markers(host, pyproject.python().as_ref(), files)?;
        let profile_for = |choices: &[Choice]| {
            self.finish(
                settings.clone(),
                pyproject.contents(choices, &markers)?,
                &markers,
                files,
            )
        };

        let mut asked: Vec<Choice> = self
            .selection
            .extras
            .iter()
            .cloned()
            .map(Choice::Extra)
            .collect();
        asked.extend(self.selection.groups.iter().cloned().map(Choice::Group));
        let mut choices = pyproject.default_groups();
        choices.retain(|default| {
            !asked.contains(default)
                && !pyproject
                    .conflicts_of(default)
                    .iter()
                    .any(|other| asked.contains(other))
        });
        let builds = pyproject.build_options(&markers);
        let has_asked_for_build = builds.iter().any(|one| asked.contains(&one.choice));
        choices.extend(asked);
        if builds.is_empty() || has_asked_for_build {
            return profile_for(&choices);
        }

        let mut others = choices.clone();
        others.retain(|choice| builds.iter().all(|one| one.choice != *choice));
        let mut best: Option<(Fit, Profile)> = None;
        for build in &builds {
            if pyproject
                .conflicts_of(&build.choice)
                .iter()
                .any(|other| others.contains(other))
            {
                continue;
            }
            let profile =
                profile_for(&[others.as_slice(), std::slice::from_ref(&build.choice)].concat())?;
            let fit = Fit::new(build, &profile, choices.contains(&build.choice), host);
            if best.as_ref().is_none_or(|(best, _)| fit > *best) {
                best = Some((fit, profile));
            }
        }
        let unchosen = profile_for(&choices)?;
        match best {
            // Where none suits, one is still taken if only they bring torch.
            Some((fit, profile)) if fit.is_for_this_device || unchosen.torch.is_none() => {
                info!(
                    "Of the extras and groups that choose a build of torch, the one for {} suits best.",
                    fit.build
                );
                Ok(profile)
            }
            _ => Ok(unchosen),
        }
    }
}

/// How well an extra or a group suits a machine. The fields are compared in their order.
#[derive(PartialEq, PartialOrd)]
struct Fit {
    is_for_this_device: bool,
    /// Some release of torch runs with its packages.
    has_release: bool,
    /// That release runs in the very build that it names.
    runs_as_named: bool,
    is_default: bool,
    is_for_cpu: bool,
    /// A later name is a newer build.
    build: String,
}

impl Fit {
    fn new(choice: &BuildOption, profile: &Profile, is_default: bool, host: &Host) -> Self {
        let host = profile
            .cluster
            .compute_node(host)
            .unwrap_or_else(|| host.clone());
        let device = match &profile.torch {
            // A Mac's wheels lie among the CPU's.
            _ if host.os == Os::Macos => Device::Cpu,
            Some(torch) => torch.device_on(&host, None),
            None => Device::for_host(&host),
        };
        let built_for = Device::from_build_name(&choice.build);
        let target = Target::new(profile, &host, None).torch;
        let written = profile
            .torch
            .as_ref()
            .and_then(|torch| torch.written_build.as_ref());
        Self {
            is_for_this_device: built_for == Some(device),
            has_release: target.is_some(),
            runs_as_named: target
                .zip(written)
                .is_some_and(|(target, written)| target.build.name == written.name),
            is_default,
            is_for_cpu: built_for == Some(Device::Cpu),
            build: choice.build.clone(),
        }
    }
}
