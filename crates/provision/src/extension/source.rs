//! An extension's source: which revision it is, and a clean copy of it to build in.

use std::path::{Path, PathBuf};

use toml::Value;
use torchup_base::{Error, ErrorKind, Result, Scratch, digest};
use torchup_profile::{Extension, Requirement, Source};
use url::Url;

use super::git::{self, Repository};
use super::tree;
use crate::lock::{LockedExtension, LockedFile};
use crate::spec::Spec;
use crate::tools::Tools;
use crate::{address, archive};

/// One revision of a source, and where it is.
pub(crate) struct LocatedSource {
    /// A checksum or a commit, which changes whenever the contents do.
    pub(super) revision: String,
    place: Place,
}

enum Place {
    Archive {
        url: Box<Url>,
        sha256: Option<String>,
    },
    Git {
        address: String,
    },
    /// It is a folder or an archive on this machine.
    Path(PathBuf),
}

/// Returns the name of an extension's archive in a bundle.
pub(crate) fn bundled_name(extension: &Extension) -> String {
    format!("{}.tar.gz", extension.name.normalized)
}

/// Fails if it is known, without any download, that the source cannot be had.
pub(super) fn check_available(spec: &Spec, extension: &Extension) -> Result<()> {
    if spec.lock().is_some_and(|lock| lock.sources.is_some()) {
        return Ok(());
    }
    match &extension.source {
        Source::Path { path } if !path.exists() => {
            let problem = format!("{} does not exist", path.display());
            Err(unavailable(
                extension,
                ErrorKind::NoSource,
                &problem,
                "correct its path",
            ))
        }
        Source::Git { .. } if spec.settings.which("git").is_none() => Err(unavailable(
            extension,
            ErrorKind::NoGit,
            "there is no git on PATH",
            "install git",
        )),
        Source::Git { git, .. } if spec.offline && !git::is_local(git) => {
            let problem = format!("{git} cannot be cloned offline");
            Err(unavailable(
                extension,
                ErrorKind::NoSource,
                &problem,
                "give it a `path` or `package` source",
            ))
        }
        _ => Ok(()),
    }
}

fn unavailable(extension: &Extension, kind: ErrorKind, problem: &str, fix: &str) -> Error {
    let name = &extension.name;
    Error::new(
        kind,
        format!("extension {name}: {problem}"),
        format!("{fix}, or use `--skip {name}`"),
    )
}

/// Finds the revision to build. `python` is any interpreter for uv to resolve with.
pub(crate) fn locate(
    spec: &Spec,
    tools: &Tools,
    extension: &Extension,
    python: &Path,
) -> Result<LocatedSource> {
    if let Some(located) = locate_in_lock(spec, extension) {
        return Ok(located);
    }
    check_available(spec, extension)?;
    match &extension.source {
        Source::Package { package } => locate_package(tools, package, python),
        Source::Git { git, rev } => Ok(LocatedSource {
            revision: repository(git, tools).resolve(rev)?,
            place: Place::Git {
                address: git.clone(),
            },
        }),
        Source::Path { path } => Ok(LocatedSource {
            revision: tree::fingerprint(path, &spec.settings)?,
            place: Place::Path(path.clone()),
        }),
    }
}

/// Returns `None` where the lock leaves the place to its profile, as for a repository or a folder.
fn locate_in_lock(spec: &Spec, extension: &Extension) -> Option<LocatedSource> {
    let lock = spec.lock()?;
    let locked = lock.extension(&extension.name.normalized)?;
    if let Some(folder) = &lock.sources {
        return Some(LocatedSource {
            revision: locked.revision.clone(),
            place: Place::Path(folder.join(bundled_name(extension))),
        });
    }
    let file = locked.sdist.as_ref()?;
    Some(LocatedSource {
        revision: file.sha256().to_owned(),
        place: Place::Archive {
            url: Box::new(lock.address_of(file, spec.wheelhouse.as_ref())?),
            sha256: Some(file.sha256().to_owned()),
        },
    })
}

/// uv finds the file and names it in a lock, so that every setting for indexes holds.
fn locate_package(tools: &Tools, package: &Requirement, python: &Path) -> Result<LocatedSource> {
    let uv = tools.uv()?;
    let scratch = Scratch::new(uv.settings())?;
    let mut command = uv.pip("compile", python);
    command
        .args([
            "--no-deps",
            "--no-binary=:all:",
            "--no-header",
            "--format=pylock.toml",
        ])
        .arg(scratch.write("source.in", package.to_string())?);
    let doing = format!("find the source package of {package}");
    let finished = tools
        .runner
        .run(uv.with_short_timeout(&mut command), &doing)?;
    source_package_in(&finished.stdout).ok_or_else(|| {
        Error::new(
            ErrorKind::PackageNotFound,
            format!("could not {doing}: there are only wheels"),
            "use a `git` or `path` source",
        )
    })
}

fn source_package_in(pylock: &str) -> Option<LocatedSource> {
    let lock: Value = toml::from_str(pylock).ok()?;
    let sdist = lock.get("packages")?.get(0)?.get("sdist")?;
    let url = match sdist.get("url") {
        Some(url) => Url::parse(url.as_str()?).ok()?,
        None => {
            let path = Path::new(sdist.get("path")?.as_str()?);
            Url::from_file_path(path.canonicalize().ok()?).ok()?
        }
    };

    // A local file can have changed since uv noted its hash.
    let mut sha256 = address::local_path(&url).and_then(|path| digest::hex_of_file(&path).ok());
    if sha256.is_none()
        && let Some(hashes) = sdist.get("hashes")
    {
        sha256 = hashes
            .get("sha256")
            .and_then(Value::as_str)
            .map(str::to_owned);
    }
    Some(LocatedSource {
        revision: sha256
            .clone()
            .unwrap_or_else(|| address::file_name(&url).into()),
        place: Place::Archive {
            url: Box::new(url),
            sha256,
        },
    })
}

impl LocatedSource {
    /// Puts a copy inside `folder` and returns its root. Building in the user's own tree would
    /// reuse a stale `build/`.
    pub(crate) fn fetch(&self, spec: &Spec, tools: &Tools, folder: &Path) -> Result<PathBuf> {
        let tree = folder.join("source");
        match &self.place {
            Place::Archive { url, sha256 } => {
                let file = folder.join(address::file_name(url));
                tools.downloader.fetch(url, sha256.as_deref(), &file)?;
                return archive::unpack(&file, &tree);
            }
            Place::Path(file) if file.is_file() => return archive::unpack(file, &tree),
            Place::Path(original) => tree::copy(original, &tree, &spec.settings)?,
            Place::Git { address } => {
                repository(address, tools).clone_into(&self.revision, &tree)?
            }
        }
        Ok(tree)
    }

    /// Returns the entry of a lock for this source, once it has been fetched into `folder`.
    pub(crate) fn to_locked(
        &self,
        extension: &Extension,
        tools: &Tools,
        folder: &Path,
    ) -> Result<LockedExtension> {
        let mut locked = LockedExtension {
            name: extension.name.normalized.clone(),
            revision: self.revision.clone(),
            sdist: None,
        };
        match &self.place {
            Place::Archive { url, sha256 } => {
                locked.revision = match sha256 {
                    Some(sha256) => sha256.clone(),
                    None => digest::hex_of_file(&folder.join(address::file_name(url)))?,
                };
                locked.sdist = Some(LockedFile::new(url, locked.revision.clone()));
            }
            Place::Git { address } => {
                locked.revision = repository(address, tools).head(&folder.join("source"))?;
            }
            Place::Path(_) => {}
        }
        Ok(locked)
    }
}

fn repository<'a>(address: &'a str, tools: &Tools<'a>) -> Repository<'a> {
    Repository {
        address,
        runner: tools.runner,
    }
}
