//! The machine's own files, or those under `TORCHUP_SYSROOT`.

use std::path::{Path, PathBuf};

use torchup_base::{Settings, files};

pub(crate) struct Sysroot(Option<PathBuf>);

impl Sysroot {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self(settings.path("TORCHUP_SYSROOT"))
    }

    pub(crate) fn is_real(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.as_ref().map_or_else(
            || path.to_owned(),
            |root| root.join(path.strip_prefix("/").unwrap_or(path)),
        )
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        std::fs::read(self.path(path))
            .ok()
            .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    /// A folder's entries, as paths that [`Self::read`] takes.
    pub(crate) fn list(&self, folder: &str) -> Vec<PathBuf> {
        files::list(&self.path(folder))
            .iter()
            .map(|entry| Path::new(folder).join(files::name_of(entry)))
            .collect()
    }

    pub(crate) fn meminfo_bytes(&self, key: &str) -> Option<u64> {
        let meminfo = self.read("/proc/meminfo")?;
        let value = meminfo
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        value
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()?
            .checked_mul(1024)
    }

    pub(crate) fn is_container(&self) -> bool {
        ["/.dockerenv", "/run/.containerenv", "/.singularity.d"]
            .iter()
            .any(|marker| self.path(marker).exists())
    }
}
