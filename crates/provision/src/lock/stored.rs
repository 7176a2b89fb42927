//! A lock that has been read and validated.

use std::fmt;
use std::path::{Path, PathBuf};

use pep440_rs::Version;
use pep508_rs::PackageName;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use torchup_base::{Error, ErrorKind, Result, Settings, digest, files, text};
use torchup_host::{Host, Os};
use torchup_profile::{Origin, Profile, Requirement};
use torchup_venv::Venv;
use torchup_venv::site::{Dist, Site};
use url::Url;

use super::file::LockedFile;
use super::format::{FORMAT, Facts, LockedExtension, LockedPackage, Pylock};
use crate::indexes::Indexes;
use crate::torch_report::TorchReport;
use crate::wheelhouse::Wheelhouse;

const MAX_BYTES: u64 = 32 << 20;
const WRITE_IT_AGAIN: &str = "write it again with `torchup lock`";

#[derive(Clone)]
pub struct Lock {
    document: Pylock,
    /// The absolute path that the user knows it by. A relative path in it starts from that folder.
    pub(crate) path: PathBuf,
    /// In a bundle, the folder of the extensions' sources.
    pub(crate) sources: Option<PathBuf>,
}

/// What a lock is for, and the packages that it holds.
#[derive(Serialize, JsonSchema)]
pub struct LockSummary {
    track: Option<String>,
    os: Os,
    arch: String,
    python: String,
    torch: Option<TorchReport>,
    packages: Vec<PackageVersion>,
}

/// A locked package. One that comes from a folder may have no version.
#[derive(Serialize, JsonSchema)]
struct PackageVersion {
    name: String,
    version: Option<String>,
}

impl Lock {
    /// Wraps a document that was just resolved, and so has only absolute addresses.
    pub(crate) fn new(document: Pylock) -> Self {
        Self {
            document,
            path: "/pylock.toml".into(),
            sources: None,
        }
    }

    pub fn read(path: &Path, settings: &Settings) -> Result<Self> {
        let source = text::read_input_up_to(path, "lock", ErrorKind::BadLock, MAX_BYTES)?;
        // The format is read first, because a later one may have another shape.
        let Some(format) = format_of(&parse(path, &source)?) else {
            let fix = "write it with `torchup lock`, or install it with `uv pip sync`";
            return Err(bad_lock(path, " has no [tool.torchup] table", fix));
        };
        if format > i64::from(FORMAT) {
            let problem = format!(" has format {format}, from a later torchup");
            return Err(bad_lock(path, &problem, "update torchup"));
        }

        let document: Pylock = parse(path, &source)?;
        if let Err(problem) = document.validate() {
            return Err(bad_lock(path, &format!(": {problem}"), WRITE_IT_AGAIN));
        }
        let lock = Self {
            document,
            path: files::absolute(path),
            sources: None,
        };
        lock.profile(settings)?;
        Ok(lock)
    }

    /// Says whether a text is a lock that torchup has written, even if it has been damaged since.
    pub fn recognise(text: &str) -> bool {
        text.lines()
            .any(|line| line.trim() == "created-by = \"torchup\"")
    }

    /// Reads the copy that `up --lock` has left, by which a plain `up` repairs the venv.
    pub fn read_from_venv(venv: &Venv, settings: &Settings) -> Result<Self> {
        Self::read(&venv.pylock_copy(), settings)
    }

    /// Returns the profile that it was made from, with Python, torch and the extensions pinned.
    pub fn profile(&self, settings: &Settings) -> Result<Profile> {
        let facts = self.facts();
        Profile::from_toml(
            Origin::File(self.path.clone()),
            facts.track.clone(),
            &facts.profile,
            settings,
        )
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(&self.document).map_err(|cause| {
            Error::new(
                ErrorKind::BadLock,
                format!("could not write the lock: {cause}"),
                WRITE_IT_AGAIN,
            )
        })
    }

    pub fn summary(&self) -> LockSummary {
        let facts = self.facts().clone();
        let mut packages = Vec::new();
        for package in self.packages() {
            packages.push(PackageVersion {
                name: package.name.to_string(),
                version: package.version.as_ref().map(ToString::to_string),
            });
        }
        LockSummary {
            track: facts.track,
            os: facts.os,
            arch: facts.arch,
            python: facts.python,
            torch: facts.torch,
            packages,
        }
    }

    /// Returns a hash that is the same wherever the lock is stored.
    pub(crate) fn digest(&self) -> Result<String> {
        Ok(digest::key([self.with_absolute_paths().to_toml()?]))
    }

    pub(super) fn facts(&self) -> &Facts {
        &self.document.tool.torchup
    }

    pub(crate) fn packages(&self) -> &[LockedPackage] {
        &self.document.packages
    }

    pub(crate) fn package(&self, name: &PackageName) -> Option<&LockedPackage> {
        self.packages().iter().find(|package| package.name == *name)
    }

    pub(crate) fn has(&self, name: &PackageName, version: &Version) -> bool {
        let mut packages = self.packages().iter();
        packages.any(|package| &package.name == name && package.version.as_ref() == Some(version))
    }

    pub(crate) fn extension(&self, name: &PackageName) -> Option<&LockedExtension> {
        self.facts()
            .extensions
            .iter()
            .find(|extension| &extension.name == name)
    }

    /// Returns a requirement for each package, at its locked version if it has one.
    pub(crate) fn pins(&self) -> Vec<Requirement> {
        let mut pins = Vec::new();
        for package in self.packages() {
            let line = match &package.version {
                Some(version) => format!("{}=={version}", package.name),
                None => package.name.to_string(),
            };
            if let Ok(pin) = line.parse() {
                pins.push(pin);
            }
        }
        pins
    }

    /// Returns a lock of only these packages for uv, with each file's address as this machine
    /// reaches it. The text can hold credentials.
    pub(crate) fn subset(
        &self,
        names: &[PackageName],
        wheelhouse: Option<&Wheelhouse>,
        indexes: &Indexes,
    ) -> Result<String> {
        let mut subset = self.clone();
        subset
            .document
            .packages
            .retain(|package| names.contains(&package.name));
        for package in &mut subset.document.packages {
            // If the wheelhouse has one of its wheels, uv must not pick another and download it.
            if package
                .wheels
                .iter()
                .any(|wheel| wheel.in_wheelhouse(wheelhouse).is_some())
            {
                package
                    .wheels
                    .retain(|wheel| wheel.in_wheelhouse(wheelhouse).is_some());
            }
            package.make_directory_absolute(self.folder());
            for file in package.files_mut() {
                file.localise(self.folder(), wheelhouse, indexes);
            }
        }
        subset.to_toml()
    }

    /// Returns where this machine finds a file of the lock.
    pub(crate) fn address_of(
        &self,
        file: &LockedFile,
        wheelhouse: Option<&Wheelhouse>,
    ) -> Option<Url> {
        file.address(self.folder(), wheelhouse)
    }

    pub(crate) fn with_absolute_paths(&self) -> Self {
        let mut lock = self.clone();
        for file in lock.document.files_mut() {
            file.make_absolute(self.folder());
        }
        for package in &mut lock.document.packages {
            package.make_directory_absolute(self.folder());
        }
        lock
    }

    /// Returns the lock as it is to be stored in `folder`, with relative paths for what lies inside.
    pub fn with_paths_relative_to(&self, folder: &Path) -> Self {
        let mut lock = self.clone();
        for package in &mut lock.document.packages {
            package.make_relative(folder);
        }
        lock
    }

    pub(crate) fn packages_mut(&mut self) -> &mut [LockedPackage] {
        &mut self.document.packages
    }

    /// Returns the machine that it was made for. A lock from an earlier release does not say.
    pub fn machine(&self) -> Option<&Host> {
        self.facts().machine.as_ref()
    }

    /// Returns a version such as "3.12".
    pub fn python(&self) -> &str {
        &self.facts().python
    }

    pub(crate) fn python_minor(&self) -> Option<u64> {
        self.python().strip_prefix("3.")?.parse().ok()
    }

    pub(crate) fn version_of(&self, name: &PackageName) -> Option<&Version> {
        self.packages()
            .iter()
            .find(|package| package.name == *name)?
            .version
            .as_ref()
    }

    /// Returns its packages from indexes as if a venv had them.
    pub(crate) fn to_site(&self) -> Site {
        let mut site = Site::default();
        for package in self
            .packages()
            .iter()
            .filter(|package| !package.is_source_tree())
        {
            if let Some(version) = &package.version {
                site.dists.push(Dist::from_metadata(
                    package.name.clone(),
                    version.clone(),
                    Vec::new(),
                ));
            }
        }
        site.dists.sort_by(|a, b| a.name.cmp(&b.name));
        site
    }

    /// Returns the absolute path of each file and folder of this machine that it installs from.
    pub fn local_paths(&self) -> Vec<PathBuf> {
        let mut lock = self.with_absolute_paths();
        let mut paths = Vec::new();
        for package in lock.packages() {
            paths.extend(package.directory().map(Path::to_owned));
        }
        for file in lock.document.files_mut() {
            let address = file.address(self.folder(), None);
            paths.extend(address.as_ref().and_then(crate::address::local_path));
        }
        paths
    }

    /// Says whether installing it takes files from the folder that it lies in.
    pub fn needs_its_folder(&self) -> bool {
        let mut packages = self.packages().iter();
        packages.any(|package| {
            package.directory().is_some_and(Path::is_relative)
                || package.files().any(LockedFile::is_inside_folder)
        })
    }

    /// Returns the packages that come from elsewhere on the machine that made it.
    pub fn packages_outside_its_folder(&self) -> Vec<&PackageName> {
        let mut names = Vec::new();
        for package in self.packages() {
            if package.directory().is_some_and(Path::is_absolute)
                || package.files().any(LockedFile::is_outside_folder)
            {
                names.push(&package.name);
            }
        }
        names
    }

    /// Returns the version to which this lock's profile pins an extension, if it does.
    pub(crate) fn pinned_extension(&self, name: &PackageName) -> Option<Version> {
        let (_, rest) = self
            .facts()
            .profile
            .split_once(&format!("package = \"{name}=="))?;
        rest.split('"').next()?.parse().ok()
    }

    /// Says how this lock falls short of `current`, which was just resolved at its versions.
    ///
    /// A package that only this one has is no fault, since a lock also holds what the user had added.
    pub fn differences_from(&self, current: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        for package in current.packages() {
            let name = &package.name;
            match self.packages().iter().find(|own| own.name == *name) {
                None => differences.push(format!("it lacks {name}")),
                Some(own) => {
                    if let (Some(old), Some(new)) = (&own.version, &package.version)
                        && old != new
                    {
                        differences.push(format!("{name} must move from {old} to {new}"));
                    }
                }
            }
        }
        let (old, new) = (self.facts(), current.facts());
        if (old.os, &old.arch) != (new.os, &new.arch) {
            differences.insert(0, format!("it is for {} {}", old.os, old.arch));
        } else if differences.is_empty() && old.profile != new.profile {
            differences.push("it was made from other requirements or settings".into());
        }
        differences
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// Writes words such as "59 packages for linux aarch64, Python 3.12, torch 2.13.0 (cu130)".
impl fmt::Display for LockSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let packages = text::count(self.packages.len(), "package");
        write!(
            f,
            "{packages} for {} {}, Python {}",
            self.os, self.arch, self.python
        )?;
        if let Some(torch) = &self.torch {
            write!(f, ", {torch}")?;
        }
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(path: &Path, source: &str) -> Result<T> {
    toml::from_str(source).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text::line_at(source.as_bytes(), offset);
        bad_lock(
            path,
            &format!(":{line}: {}", error.message().trim()),
            WRITE_IT_AGAIN,
        )
    })
}

fn format_of(document: &toml::Table) -> Option<i64> {
    document
        .get("tool")?
        .get("torchup")?
        .get("format")?
        .as_integer()
}

/// `problem` follows the path directly.
fn bad_lock(path: &Path, problem: &str, fix: &str) -> Error {
    Error::bad_input(
        ErrorKind::BadLock,
        format!("{}{problem}", path.display()),
        fix,
    )
}
