//! `pylock.toml` (PEP 751): every package's file and hash for one kind of machine, with torchup's facts in its tool table.

mod fit;
mod format;
pub(crate) mod resolve;

use std::path::{Path, PathBuf};

use format::{FORMAT, Pylock};
pub(crate) use format::{File, LockedExtension, Package};
use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::{Error, ErrorKind, Result, digest, dirs, text};
use torchup_profile::{Origin, Profile, Requirement};

use crate::Venv;
use crate::job::Job;

const MAX_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct Lock {
    document: Pylock,
    /// Where it was read: a relative path in it starts from that folder.
    path: PathBuf,
    /// The folder of the extensions' sources, in a bundle.
    pub(crate) sources: Option<PathBuf>,
}

/// The machine that a lock is for, and what it installs there.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct LockContents {
    track: Option<String>,
    os: torchup_host::Os,
    arch: String,
    python: String,
    torch: Option<crate::report::TorchReport>,
    packages: Vec<PackageVersion>,
}

#[derive(serde::Serialize, schemars::JsonSchema)]
struct PackageVersion {
    name: String,
    version: Option<String>,
}

impl Lock {
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |problem: String, fix: &str| {
            Error::bad_input(
                ErrorKind::BadLock,
                format!("{}{problem}", path.display()),
                fix,
            )
        };
        let source = text::read_input_up_to(path, "lock", ErrorKind::BadLock, MAX_BYTES)?;
        let at_line = |error: toml::de::Error| {
            let line = text::line_at(source.as_bytes(), error.span().map_or(0, |span| span.start));
            refuse(
                format!(":{line}: {}", error.message().trim()),
                "write it again with `torchup lock`",
            )
        };
        let head: toml::Table = toml::from_str(&source).map_err(at_line)?;
        match head
            .get("tool")
            .and_then(|tool| tool.get("torchup")?.get("format")?.as_integer())
        {
            Some(format) if format > FORMAT.into() => {
                return Err(refuse(
                    format!(" has format {format}, from a later torchup"),
                    "update torchup",
                ));
            }
            Some(_) => {}
            None => {
                return Err(refuse(
                    " has no [tool.torchup] table".into(),
                    "write it with `torchup lock`, or install it with `uv pip sync`",
                ));
            }
        }
        let lock = Self {
            document: toml::from_str(&source).map_err(at_line)?,
            path: dirs::absolute(path),
            sources: None,
        };
        let flaw = lock
            .document
            .flaw()
            .map(|flaw| refuse(format!(": {flaw}"), "write it again with `torchup lock`"));
        flaw.map_or(Ok(()), Err)?;
        lock.profile().map(|_| lock)
    }

    /// The copy that `up --lock` has left, by which a plain `up` repairs.
    pub fn of_venv(venv: &Venv) -> Result<Self> {
        Self::read(&venv.lock_copy())
    }

    /// The profile that it was made from, with Python, torch and the extensions pinned.
    pub fn profile(&self) -> Result<Profile> {
        let facts = &self.document.tool.torchup;
        Profile::from_toml(
            Origin::File(self.path.clone()),
            facts.track.clone(),
            &facts.profile,
            torchup_base::Settings::of_process(),
        )
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(&self.document).unwrap_or_default()
    }

    pub(crate) fn digest(&self) -> String {
        digest::key([self.to_toml()])
    }

    /// As in "59 packages for linux aarch64, Python 3.12, torch 2.13.0 (cu130)".
    pub fn summary(&self) -> String {
        let facts = &self.document.tool.torchup;
        let torch = facts
            .torch
            .as_ref()
            .map(|torch| format!(", {torch}"))
            .unwrap_or_default();
        format!(
            "{} for {} {}, Python {}{torch}",
            text::count(self.packages().len(), "package"),
            facts.os,
            facts.arch,
            facts.python
        )
    }

    pub fn contents(&self) -> LockContents {
        let facts = &self.document.tool.torchup;
        let mut packages = Vec::new();
        for package in self.packages() {
            packages.push(PackageVersion {
                name: package.name.to_string(),
                version: package.version.as_ref().map(ToString::to_string),
            });
        }
        LockContents {
            track: facts.track.clone(),
            os: facts.os,
            arch: facts.arch.clone(),
            python: facts.python.clone(),
            torch: facts.torch.clone(),
            packages,
        }
    }

    pub(crate) fn packages(&self) -> &[Package] {
        &self.document.packages
    }

    pub(crate) fn has(&self, name: &PackageName, version: &Version) -> bool {
        self.packages()
            .iter()
            .any(|package| &package.name == name && package.version.as_ref() == Some(version))
    }

    pub(crate) fn extension(&self, name: &PackageName) -> Option<&LockedExtension> {
        self.document
            .tool
            .torchup
            .extensions
            .iter()
            .find(|extension| &extension.name == name)
    }

    pub(crate) fn pins(&self) -> impl Iterator<Item = Requirement> {
        let pin = |package: &Package| {
            package
                .version
                .as_ref()
                .map_or(package.name.to_string(), |version| {
                    format!("{}=={version}", package.name)
                })
        };
        self.packages()
            .iter()
            .filter_map(move |package| pin(package).parse().ok())
    }

    /// A lock of only these packages, for uv, with each file's address as this machine reaches it.
    pub(crate) fn part(&self, job: &Job, names: &[PackageName]) -> String {
        let mut part = self.document.clone();
        part.packages
            .retain(|package| names.contains(&package.name));
        for package in &mut part.packages {
            package.localise(job, &self.path);
        }
        toml::to_string(&part).unwrap_or_default()
    }

    /// Where this machine finds a file of the lock.
    pub(crate) fn address_of(&self, job: &Job, file: &File) -> Option<url::Url> {
        file.address(job, &self.path)
    }

    /// Under the name by which the user knows it.
    pub(crate) fn named(self, path: &Path) -> Self {
        Self {
            path: dirs::absolute(path),
            ..self
        }
    }

    /// With absolute paths, which hold wherever it is stored.
    pub(crate) fn anchored(&self) -> Self {
        let mut lock = self.clone();
        lock.document
            .files_mut()
            .for_each(|file| file.anchor(&self.path));
        lock
    }
}
