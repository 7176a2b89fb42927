//! One file in a lock: its address and its hash.

use std::path::Path;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use torchup_base::{digest, files, strip_credentials};
use url::Url;

use crate::address::local_path;
use crate::indexes::Indexes;
use crate::wheelhouse::Wheelhouse;

/// In each method, `folder` is the one from which a relative path starts.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct LockedFile {
    name: Option<String>,
    url: Option<String>,
    path: Option<String>,
    subdirectory: Option<String>,
    pub(crate) size: Option<u64>,
    #[serde(default)]
    hashes: Hashes,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Hashes {
    sha256: Option<String>,
}

impl LockedFile {
    pub(crate) fn new(url: &Url, sha256: String) -> Self {
        Self {
            url: Some(strip_credentials(url.as_str())),
            hashes: Hashes {
                sha256: Some(sha256),
            },
            ..Self::default()
        }
    }

    /// Returns the file's name. It is empty only in a lock that has not been validated.
    pub(crate) fn name(&self) -> String {
        if let Some(name) = &self.name {
            return name.clone();
        }
        if let Some(url) = &self.url {
            let path = url
                .split_once(['?', '#'])
                .map_or(url.as_str(), |(path, _)| path);
            let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
            return percent_decode_str(name).decode_utf8_lossy().into_owned();
        }
        match &self.path {
            Some(path) => files::name_of(Path::new(path)).to_owned(),
            None => String::new(),
        }
    }

    /// Returns the file's hash. It is empty only in a lock that has not been validated.
    pub(crate) fn sha256(&self) -> &str {
        self.hashes.sha256.as_deref().unwrap_or("")
    }

    /// Returns the file's address, unless it is on this machine.
    pub(crate) fn remote_url(&self) -> Option<&str> {
        self.url.as_deref().filter(|url| !url.starts_with("file:"))
    }

    /// Fails for what would let a file in unchecked, or lead outside a folder.
    pub(super) fn validate(&self) -> Result<(), String> {
        let name = self.name();
        if name.is_empty() || files::name_of(Path::new(&name)) != name {
            return Err(format!("{name:?} is not the name of a file"));
        }
        let hash = self.sha256();
        if hash.len() != 64 || !hash.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(format!("{name} has no SHA-256 hash"));
        }
        Ok(())
    }

    pub(super) fn in_wheelhouse(&self, wheelhouse: Option<&Wheelhouse>) -> Option<Url> {
        let file = wheelhouse?.folder.join(self.name());
        if file.is_file() {
            Url::from_file_path(file).ok()
        } else {
            None
        }
    }

    /// Returns where this machine finds the file: in the wheelhouse, else at its own address.
    pub(super) fn address(&self, folder: &Path, wheelhouse: Option<&Wheelhouse>) -> Option<Url> {
        self.in_wheelhouse(wheelhouse)
            .or_else(|| self.own_address(folder))
    }

    fn own_address(&self, folder: &Path) -> Option<Url> {
        if let Some(path) = &self.path
            && let Ok(url) = Url::from_file_path(folder.join(path))
        {
            return Some(url);
        }
        Url::parse(self.url.as_ref()?).ok()
    }

    /// Replaces the address with the one by which uv reaches the file from this machine.
    pub(super) fn localise(
        &mut self,
        folder: &Path,
        wheelhouse: Option<&Wheelhouse>,
        indexes: &Indexes,
    ) {
        let Some(url) = self.address(folder, wheelhouse) else {
            return;
        };
        match local_path(&url) {
            Some(path) => {
                self.path = Some(path.display().to_string());
                self.url = None;
            }
            None => {
                self.path = None;
                self.url = Some(indexes.with_any_login(&url).into());
            }
        }
    }

    /// Turns a path into a `file:` address, which holds wherever the lock is stored.
    pub(super) fn make_absolute(&mut self, folder: &Path) {
        if self.path.is_some() {
            self.url = self.own_address(folder).map(Into::into);
            self.path = None;
        }
    }

    pub(super) fn make_relative(&mut self, folder: &Path) {
        if let Some(path) = self.own_address(folder).as_ref().and_then(local_path)
            && let Ok(inside) = path.strip_prefix(folder)
        {
            self.path = Some(inside.display().to_string());
            self.url = None;
        }
    }

    /// Says whether it lies on this machine, and is given by an absolute path.
    pub(super) fn is_outside_folder(&self) -> bool {
        self.url
            .as_ref()
            .is_some_and(|url| url.starts_with("file:"))
    }

    pub(super) fn is_inside_folder(&self) -> bool {
        self.path.is_some()
    }

    /// Makes what uv has written fit to be stored: absolute, hashed, and without credentials.
    pub(super) fn tidy(&mut self, folder: &Path) {
        let address = self.own_address(folder);
        // A file that cannot be hashed is left without a hash, which validation then refuses.
        if self.hashes.sha256.is_none()
            && let Some(path) = address.as_ref().and_then(local_path)
        {
            self.hashes.sha256 = digest::hex_of_file(&path).ok();
        }
        self.url = address.map(|url| strip_credentials(url.as_str()));
        self.path = None;
    }
}
