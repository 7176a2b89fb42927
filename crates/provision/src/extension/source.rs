//! An extension's source: which revision it is, and a clean copy of it to build in.

use std::path::{Path, PathBuf};
use std::process::Command;

use toml::Value;
use torchup_host::dirs::Scratch;
use torchup_host::{Error, IoContext, Result, digest, files};
use torchup_profile::{Extension, Requirement, Source};
use url::Url;
use walkdir::{DirEntry, WalkDir};

use crate::job::Job;
use crate::{archive, download, lock, uv};

pub(crate) struct Located {
    /// Changes whenever the content does: a checksum or a commit.
    pub(super) revision: String,
    place: Place,
}

enum Place {
    Archive { url: Box<Url>, sha256: Option<String> },
    Git(String),
    Path(PathBuf),
}

pub(crate) fn obstacle(job: &Job, extension: &Extension) -> Option<Error> {
    let Extension { name, source, .. } = extension;
    if job.request.lock.is_some_and(|lock| lock.sources.is_some()) {
        return None;
    }
    let (kind, problem, fix) = match source {
        Source::Path { path } if !path.exists() => {
            ("no-source", format!("{} does not exist", path.display()), "correct its path")
        }
        Source::Git { .. } if which::which("git").is_err() => {
            ("no-git", "there is no git on PATH".into(), "install git")
        }
        Source::Git { git, .. } if job.request.offline && !is_local(git) => {
            ("no-source", format!("{git} cannot be cloned offline"), "give it a `path` or `package` source")
        }
        _ => return None,
    };
    Some(Error::new(kind, format!("extension {name}: {problem}"), format!("{fix}, or use `--skip {name}`")))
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
    let revision = if let Place::Archive { sha256: Some(sha256), .. } = &place { sha256 } else { &locked.revision };
    Some(Located { revision: revision.clone(), place })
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
        Source::Git { git, rev } => Ok(Located { revision: commit_of(job, git, rev)?, place: Place::Git(git.clone()) }),
        Source::Path { path } => Ok(Located { revision: fingerprint(path)?, place: Place::Path(path.clone()) }),
    }
}

impl Located {
    /// Its whole revision, and its file where it is one. `tree` is what [`Self::fetch`] gave.
    pub(crate) fn exactly(&self, job: &Job, tree: &Path) -> Result<(String, Option<lock::File>)> {
        Ok(match &self.place {
            Place::Archive { url, sha256 } => {
                let fetched =
                    tree.ancestors().map(|folder| folder.join(download::file_name(url))).find(|file| file.is_file());
                let sha256 = sha256.clone().or_else(|| digest::of_file(&fetched?).ok().map(hex::encode));
                (sha256.clone().unwrap_or_default(), Some(lock::File::new(url, sha256)))
            }
            Place::Git(address) => (git(job, address, Some(tree), &["rev-parse", "HEAD"])?.trim().into(), None),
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
            Place::Git(address) => clone(job, address, &self.revision, &tree).map(|()| tree),
            Place::Path(file) if file.is_file() => archive::unpack(file, &tree),
            Place::Path(original) => copy_tree(original, &tree).map(|()| tree),
        }
    }
}

/// uv finds the file, so that every index setting holds, and names it in a lock file.
fn locate_package(job: &Job, package: &Requirement, python: &Path) -> Result<Located> {
    let scratch = Scratch::new()?;
    let mut command = uv::pip(job, "compile", python)?;
    command
        .args(["--no-deps", "--no-binary=:all:", "--no-header", "--format=pylock.toml"])
        .arg(scratch.write("source.in", package.to_string())?);
    let doing = format!("find the source package of {package}");
    let lock: Option<Value> = toml::from_str(&uv::run(job, uv::impatient(&mut command), &doing)?.stdout).ok();
    let located = || {
        let sdist = lock.as_ref()?.get("packages")?.get(0)?.get("sdist")?;
        let url = match sdist.get("url") {
            Some(url) => Url::parse(url.as_str()?).ok()?,
            None => Url::from_file_path(Path::new(sdist.get("path")?.as_str()?).canonicalize().ok()?).ok()?,
        };
        let listed = sdist.get("hashes").and_then(|hashes| hashes.get("sha256")?.as_str()).map(str::to_owned);
        let local =
            || Some(hex::encode(digest::of_file(&url.to_file_path().ok().filter(|_| url.scheme() == "file")?).ok()?));
        let sha256 = local().or(listed);
        let revision = sha256.clone().unwrap_or_else(|| download::file_name(&url).into());
        Some(Located { revision, place: Place::Archive { url: Box::new(url), sha256 } })
    };
    located().ok_or_else(|| {
        Error::new(
            "package-not-found",
            format!("could not {doing}: there are only wheels"),
            "use a `git` or `path` source",
        )
    })
}

fn is_local(address: &str) -> bool {
    address.starts_with('/') || address.starts_with("file:")
}

fn git(job: &Job, address: &str, folder: Option<&Path>, args: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.env("GIT_TERMINAL_PROMPT", "0").args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=30"]);
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    if is_local(address) {
        // git refuses submodules on the local disk, which is right only for a stranger's repository.
        command.args(["-c", "protocol.file.allow=always"]);
    }
    if let Some(folder) = folder {
        command.current_dir(folder);
    }
    Ok(uv::run(job, command.args(args), &format!("get {address}"))?.stdout)
}

/// A commit's name needs no network. A branch or a tag is looked up.
fn commit_of(job: &Job, address: &str, rev: &str) -> Result<String> {
    if rev.len() >= 7 && rev.chars().all(|c| c.is_ascii_hexdigit()) {
        return Ok(rev.into());
    }
    let refs = git(job, address, None, &["ls-remote", "--", address])?;
    let wanted = [format!("refs/tags/{rev}^{{}}"), format!("refs/tags/{rev}"), format!("refs/heads/{rev}"), rev.into()];
    let commit =
        wanted.iter().find_map(|name| refs.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix('\t')));
    commit.map(Into::into).ok_or_else(|| {
        Error::new(
            "no-source",
            format!("{address} has no branch or tag `{rev}`"),
            "correct `rev`; a commit needs 7 digits or more",
        )
    })
}

fn clone(job: &Job, address: &str, commit: &str, tree: &Path) -> Result<()> {
    job.progress(&format!("cloning {address}"), None);
    git(job, address, None, &["clone", "--quiet", "--no-checkout", "--", address, &tree.to_string_lossy()])?;
    if git(job, address, Some(tree), &["cat-file", "-e", commit]).is_err() {
        // Such as a pull request's commit, which is on no branch. If this fails too, the checkout says why.
        let _ = git(job, address, Some(tree), &["fetch", "--quiet", "origin", commit]);
    }
    git(job, address, Some(tree), &["checkout", "--quiet", "--detach", &format!("{commit}^{{commit}}")])?;
    job.progress("cloning its submodules", None);
    git(job, address, Some(tree), &["submodule", "update", "--quiet", "--init", "--recursive"]).map(drop)
}

/// The tree without what builds, venvs and caches have left in it.
fn sources(root: &Path) -> impl Iterator<Item = Result<DirEntry>> {
    let caches = [torchup_host::dirs::cache(), uv::cache_dir()];
    let is_product = move |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_product_folder = || {
            (entry.depth() == 1 && matches!(&*name, "build" | "dist"))
                || name == "__pycache__"
                || name.ends_with(".egg-info")
                || entry.path().join("pyvenv.cfg").exists()
                || caches.iter().any(|cache| cache == entry.path())
        };
        if entry.file_type().is_dir() {
            is_product_folder()
        } else {
            name.contains(".cpython-") || name.ends_with(".freeze.txt")
        }
    };
    let entries = WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(move |entry| entry.depth() == 0 || !is_product(entry));
    entries.map(|entry| entry.map_err(io_error))
}

fn io_error(cause: walkdir::Error) -> Error {
    let path = cause.path().map(Path::to_owned).unwrap_or_default();
    Error::io("read", &path, &cause.into())
}

pub(crate) fn fingerprint(root: &Path) -> Result<String> {
    let mut words = Vec::new();
    for entry in sources(root) {
        let entry = entry?;
        let relative = entry.path().strip_prefix(root).unwrap_or(entry.path());
        if entry.path().is_file() && !relative.components().any(|part| part.as_os_str() == ".git") {
            words.push(relative.as_os_str().as_encoded_bytes().to_vec());
            words.push(digest::of_file(entry.path()).or_could_not("read", entry.path())?.to_vec());
        }
    }
    Ok(digest::key(words))
}

fn copy_tree(original: &Path, copy: &Path) -> Result<()> {
    for entry in sources(original) {
        let entry = entry?;
        let (from, kind) = (entry.path(), entry.file_type());
        let to = copy.join(from.strip_prefix(original).unwrap_or(from));
        if kind.is_dir() {
            files::create_dir(&to)?;
        } else if kind.is_file() {
            std::fs::copy(from, &to).or_could_not("copy", from)?;
        } else if let Ok(target) = from.canonicalize() {
            // A link within the tree stays within the copy.
            let target = target.strip_prefix(original).map_or_else(|_| target.clone(), |inside| copy.join(inside));
            std::os::unix::fs::symlink(target, &to).or_could_not("write", &to)?;
        }
    }
    Ok(())
}

pub(crate) fn has_cuda_files(tree: &Path) -> bool {
    sources(tree).flatten().any(|entry| entry.path().extension().is_some_and(|extension| extension == "cu"))
}
