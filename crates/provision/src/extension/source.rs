//! An extension's source: which revision it is, and a clean copy of it to build in.

use std::path::{Path, PathBuf};

use toml::Value;
use torchup_base::Scratch;
use torchup_base::{Error, ErrorKind, Result, digest};
use torchup_profile::{Extension, Requirement, Source};
use url::Url;

use super::{git, tree};
use crate::job::Job;
use crate::{archive, download, lock, uv};

pub(crate) struct Located {
    /// Changes whenever the content does: a checksum or a commit.
    pub(super) revision: String,
    place: Place,
}

enum Place {
    Archive {
        url: Box<Url>,
        sha256: Option<String>,
    },
    Git(String),
    Path(PathBuf),
}

pub(crate) fn obstacle(job: &Job, extension: &Extension) -> Option<Error> {
    let Extension { name, source, .. } = extension;
    if job.request.lock.is_some_and(|lock| lock.sources.is_some()) {
        return None;
    }
    let (kind, problem, fix) = match source {
        Source::Path { path } if !path.exists() => (
            "no-source",
            format!("{} does not exist", path.display()),
            "correct its path",
        ),
        Source::Git { .. } if which::which("git").is_err() => {
            ("no-git", "there is no git on PATH".into(), "install git")
        }
        Source::Git { git, .. } if job.request.offline && !git::is_local(git) => (
            "no-source",
            format!("{git} cannot be cloned offline"),
            "give it a `path` or `package` source",
        ),
        _ => return None,
    };
    Some(Error::new(
        kind,
        format!("extension {name}: {problem}"),
        format!("{fix}, or use `--skip {name}`"),
    ))
}

/// Its archive's name in a bundle.
pub(crate) fn bundled_name(extension: &Extension) -> String {
    format!("{}.tar.gz", extension.name.normalized)
}

/// As the lock has it, unless that leaves the place to the profile.
fn locked(job: &Job, extension: &Extension) -> Option<Located> {
    let lock = job.request.lock?;
    let locked = lock.extension(&extension.name.normalized)?;
    let place = match (&lock.sources, &locked.sdist) {
        (Some(folder), _) => Place::Path(folder.join(bundled_name(extension))),
        (None, file) => Place::Archive {
            url: Box::new(lock.address_of(job, file.as_ref()?)?),
            sha256: Some(file.as_ref()?.sha256().into()),
        },
    };
    let revision = if let Place::Archive {
        sha256: Some(sha256),
        ..
    } = &place
    {
        sha256
    } else {
        &locked.revision
    };
    Some(Located {
        revision: revision.clone(),
        place,
    })
}

/// `python` is for uv.
pub(crate) fn locate(job: &Job, extension: &Extension, python: &Path) -> Result<Located> {
    if let Some(located) = locked(job, extension) {
        return Ok(located);
    }
    if let Some(error) = obstacle(job, extension) {
        return Err(error);
    }
    match &extension.source {
        Source::Package { package } => locate_package(job, package, python),
        Source::Git { git, rev } => Ok(Located {
            revision: git::commit_of(job, git, rev)?,
            place: Place::Git(git.clone()),
        }),
        Source::Path { path } => Ok(Located {
            revision: tree::fingerprint(path)?,
            place: Place::Path(path.clone()),
        }),
    }
}

impl Located {
    /// Its whole revision, and its file where it is one. `tree` is what [`Self::fetch`] gave.
    pub(crate) fn exactly(&self, job: &Job, tree: &Path) -> Result<(String, Option<lock::File>)> {
        Ok(match &self.place {
            Place::Archive { url, sha256 } => {
                let fetched = tree
                    .ancestors()
                    .map(|folder| folder.join(download::file_name(url)))
                    .find(|file| file.is_file());
                let sha256 = sha256
                    .clone()
                    .or_else(|| digest::hex_of_file(&fetched?).ok());
                (
                    sha256.clone().unwrap_or_default(),
                    Some(lock::File::new(url, sha256)),
                )
            }
            Place::Git(address) => (git::head(job, address, tree)?, None),
            Place::Path(_) => (self.revision.clone(), None),
        })
    }

    /// Puts a copy inside `folder` and gives its root. A stale `build/` in the user's own tree would be reused.
    pub(crate) fn fetch(&self, job: &Job, folder: &Path) -> Result<PathBuf> {
        let tree = folder.join("source");
        match &self.place {
            Place::Archive { url, sha256 } => {
                let file = folder.join(download::file_name(url));
                download::to_file(job, url, sha256.as_deref(), &file)?;
                archive::unpack(&file, &tree)
            }
            Place::Git(address) => git::clone(job, address, &self.revision, &tree).map(|()| tree),
            Place::Path(file) if file.is_file() => archive::unpack(file, &tree),
            Place::Path(original) => tree::copy(original, &tree).map(|()| tree),
        }
    }
}

/// uv finds the file, so that every index setting holds, and names it in a lock file.
fn locate_package(job: &Job, package: &Requirement, python: &Path) -> Result<Located> {
    let scratch = Scratch::new(torchup_base::Settings::of_process())?;
    let mut command = uv::pip(job, "compile", python)?;
    command
        .args([
            "--no-deps",
            "--no-binary=:all:",
            "--no-header",
            "--format=pylock.toml",
        ])
        .arg(scratch.write("source.in", package.to_string())?);
    let doing = format!("find the source package of {package}");
    let lock: Option<Value> =
        toml::from_str(&uv::run(job, uv::impatient(&mut command), &doing)?.stdout).ok();
    let located = || {
        let sdist = lock.as_ref()?.get("packages")?.get(0)?.get("sdist")?;
        let url = match sdist.get("url") {
            Some(url) => Url::parse(url.as_str()?).ok()?,
            None => Url::from_file_path(
                Path::new(sdist.get("path")?.as_str()?)
                    .canonicalize()
                    .ok()?,
            )
            .ok()?,
        };
        let listed = sdist
            .get("hashes")
            .and_then(|hashes| hashes.get("sha256")?.as_str())
            .map(str::to_owned);
        let local = || {
            digest::hex_of_file(&url.to_file_path().ok().filter(|_| url.scheme() == "file")?).ok()
        };
        let sha256 = local().or(listed);
        let revision = sha256
            .clone()
            .unwrap_or_else(|| download::file_name(&url).into());
        Some(Located {
            revision,
            place: Place::Archive {
                url: Box::new(url),
                sha256,
            },
        })
    };
    located().ok_or_else(|| {
        Error::new(
            ErrorKind::PackageNotFound,
            format!("could not {doing}: there are only wheels"),
            "use a `git` or `path` source",
        )
    })
}
