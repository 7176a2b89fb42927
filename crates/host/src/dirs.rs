//! Where torchup keeps things.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::{IoContext, Result, files};

/// A variable's value, with an empty one counted as unset.
pub fn env_text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn env_path(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Whether a switch such as `UV_OFFLINE` is on.
pub fn env_flag(name: &str) -> bool {
    env_text(name)
        .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on"))
}

pub fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/".into())
}

/// An XDG base folder. The specification says to ignore a relative one.
pub fn xdg(variable: &str, under_home: &str) -> PathBuf {
    env_path(variable)
        .filter(|path| path.is_absolute())
        .unwrap_or_else(|| home().join(under_home))
}

pub fn cache() -> PathBuf {
    xdg("XDG_CACHE_HOME", ".cache").join("torchup")
}

/// The uv that torchup has fetched. A home folder can be shared by machines of several kinds.
pub fn cached_uv() -> PathBuf {
    cache().join(format!("uv/{}-{}/uv", env::consts::OS, env::consts::ARCH))
}

/// `~` and `~/x` as a shell would expand them, which it does not in `--venv=~/x` or inside a file.
pub fn expand_home(path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .map_or_else(|_| path.to_owned(), |rest| home().join(rest))
}

/// As it was where the working folder is gone. Links are not followed.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

pub fn default_venv() -> PathBuf {
    home().join("venvs/train")
}

/// A private working folder, removed on drop. One that a killed run left is removed by a later run.
pub struct Scratch {
    // Closed first: NFS cannot remove an open file.
    _in_use: File,
    folder: TempDir,
}

impl Scratch {
    const IN_USE: &str = ".in-use";

    /// In the cache, since `/tmp` is often small, or memory, or mounted `noexec`.
    pub fn new() -> Result<Self> {
        Self::under(&cache().join("tmp"))
    }

    pub fn under(parent: &Path) -> Result<Self> {
        files::create_dir(parent)?;
        Self::remove_abandoned(parent);
        let create = || {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let folder = tempfile::Builder::new()
                .prefix("torchup-")
                .permissions(private)
                .tempdir_in(parent)?;
            let in_use = File::create(folder.path().join(Self::IN_USE))?;
            // Where locks are unsupported, `is_abandoned` cannot take one either.
            let _ = in_use.try_lock();
            Ok(Self {
                _in_use: in_use,
                folder,
            })
        };
        create().or_could_not("create a folder in", parent)
    }

    pub(crate) fn remove_abandoned(parent: &Path) {
        files::list(parent)
            .iter()
            .filter(|folder| Self::is_abandoned(folder))
            .for_each(|folder| drop(files::remove(folder)));
    }

    fn is_abandoned(folder: &Path) -> bool {
        let Ok(marker) = File::options().write(true).open(folder.join(Self::IN_USE)) else {
            return false;
        };
        // A new folder is unlocked for an instant after it is made.
        let age = marker
            .metadata()
            .and_then(|found| found.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        files::name_of(folder).starts_with("torchup-")
            && age > Some(Duration::from_secs(5))
            && marker.try_lock().is_ok()
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file into the folder and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        std::fs::write(&path, contents).or_could_not("write", &path)?;
        Ok(path)
    }
}

/// The value of PATH with `folder` in front.
pub fn path_with(folder: &Path) -> std::ffi::OsString {
    let mut path = folder.as_os_str().to_owned();
    path.push(":");
    path.push(env_path("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into()));
    path
}
