//! The keys of a lock that torchup reads. All others are kept as they are.

use std::path::Path;

use pep440_rs::Version;
use pep508_rs::PackageName;
use serde::{Deserialize, Serialize};
use torchup_base::{files, redact};
use torchup_host::Os;
use url::Url;

use crate::TorchReport;
use crate::job::Job;

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Pylock {
    pub(super) lock_version: String,
    pub(super) created_by: String,
    pub(super) requires_python: Option<String>,
    #[serde(default)]
    pub(super) environments: Vec<String>,
    #[serde(default)]
    pub(super) packages: Vec<Package>,
    pub(super) tool: Tool,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Tool {
    pub(super) torchup: Facts,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Facts {
    pub(super) format: u32,
    pub(super) os: Os,
    pub(super) arch: String,
    /// As in "3.12".
    pub(super) python: String,
    pub(super) track: Option<String>,
    /// The merged profile as TOML.
    pub(super) profile: String,
    pub(super) torch: Option<TorchReport>,
    #[serde(default, rename = "extension", skip_serializing_if = "Vec::is_empty")]
    pub(super) extensions: Vec<LockedExtension>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct LockedExtension {
    pub(crate) name: PackageName,
    /// Its source package's checksum, its commit, or a hash of its folder.
    pub(crate) revision: String,
    pub(crate) sdist: Option<File>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Package {
    pub(crate) name: PackageName,
    pub(crate) version: Option<Version>,
    pub(crate) sdist: Option<File>,
    pub(crate) archive: Option<File>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) wheels: Vec<File>,
    #[serde(flatten)]
    rest: toml::Table,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct File {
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

impl Pylock {
    pub(super) fn files_mut(&mut self) -> impl Iterator<Item = &mut File> {
        let of_extensions = self
            .tool
            .torchup
            .extensions
            .iter_mut()
            .filter_map(|extension| extension.sdist.as_mut());
        self.packages
            .iter_mut()
            .flat_map(Package::files_mut)
            .chain(of_extensions)
    }

    /// What would let a file in unchecked, or lead outside a folder.
    pub(super) fn flaw(&self) -> Option<String> {
        let of_extensions = self
            .tool
            .torchup
            .extensions
            .iter()
            .filter_map(|extension| extension.sdist.as_ref());
        let is_checksum =
            |text: &str| text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit());
        let is_a_name = |name: &str| !name.is_empty() && files::name_of(Path::new(name)) == name;
        let odd = self
            .packages
            .iter()
            .flat_map(Package::files)
            .chain(of_extensions)
            .find_map(|file| match file.name() {
                name if !is_a_name(&name) => Some(format!("{name:?} is not the name of a file")),
                name => {
                    (!is_checksum(file.sha256())).then(|| format!("{name} has no SHA-256 hash"))
                }
            });
        let is_empty =
            |package: &&Package| package.files().next().is_none() && !package.is_a_source_tree();
        let empty = || {
            Some(format!(
                "{} has no file",
                self.packages.iter().find(is_empty)?.name
            ))
        };
        let version = || {
            (!self.lock_version.starts_with("1."))
                .then(|| format!("lock-version {} is not 1", self.lock_version))
        };
        odd.or_else(empty).or_else(version)
    }
}

impl Package {
    pub(crate) fn files(&self) -> impl Iterator<Item = &File> {
        self.wheels.iter().chain(&self.archive).chain(&self.sdist)
    }

    fn files_mut(&mut self) -> impl Iterator<Item = &mut File> {
        self.wheels
            .iter_mut()
            .chain(&mut self.archive)
            .chain(&mut self.sdist)
    }

    /// A repository or a folder, which has no file to hash.
    pub(crate) fn is_a_source_tree(&self) -> bool {
        self.rest.contains_key("vcs") || self.rest.contains_key("directory")
    }

    /// Leaves only what installs it, with hashes and without credentials. `folder` is where uv ran.
    pub(super) fn tidy(&mut self, folder: &Path) {
        self.sdist.take_if(|_| !self.wheels.is_empty());
        self.files_mut().for_each(|file| file.tidy(folder));
        self.rest.remove("index");
        if let Some(toml::Value::String(url)) =
            self.rest.get_mut("vcs").and_then(|vcs| vcs.get_mut("url"))
        {
            *url = without_credentials(url);
        }
        if let Some(toml::Value::String(path)) = self
            .rest
            .get_mut("directory")
            .and_then(|directory| directory.get_mut("path"))
        {
            *path = folder.join(&path).display().to_string();
        }
    }

    pub(super) fn localise(&mut self, job: &Job, lock: &Path) {
        // One that the wheelhouse has is taken, and not another that would have to be fetched.
        if self
            .wheels
            .iter()
            .any(|wheel| wheel.in_wheelhouse(job).is_some())
        {
            self.wheels
                .retain(|wheel| wheel.in_wheelhouse(job).is_some());
        }
        for file in self.files_mut() {
            let address = file.address(job, lock);
            file.path = address
                .as_ref()
                .filter(|url| url.scheme() == "file")
                .and_then(|url| Some(url.to_file_path().ok()?.display().to_string()));
            file.url = address
                .filter(|_| file.path.is_none())
                .map(|url| job.indexes().with_login(&url).into());
        }
    }
}

impl File {
    pub(crate) fn new(url: &Url, sha256: Option<String>) -> Self {
        Self {
            url: Some(without_credentials(url.as_str())),
            hashes: Hashes { sha256 },
            ..Self::default()
        }
    }

    pub(crate) fn name(&self) -> String {
        let of_url = || {
            let last = self
                .url
                .as_ref()?
                .split(['?', '#'])
                .next()?
                .rsplit('/')
                .next()?;
            Some(
                percent_encoding::percent_decode_str(last)
                    .decode_utf8_lossy()
                    .into_owned(),
            )
        };
        let of_path = || Some(files::name_of(Path::new(self.path.as_ref()?)).to_owned());
        self.name
            .clone()
            .or_else(of_url)
            .or_else(of_path)
            .unwrap_or_default()
    }

    pub(crate) fn sha256(&self) -> &str {
        self.hashes.sha256.as_deref().unwrap_or_default()
    }

    fn in_wheelhouse(&self, job: &Job) -> Option<Url> {
        Url::from_file_path(
            Some(job.request.wheelhouse.as_ref()?.join(self.name()))
                .filter(|file| file.is_file())?,
        )
        .ok()
    }

    fn own_address(&self, folder: &Path) -> Option<Url> {
        let of_path = self
            .path
            .as_ref()
            .and_then(|path| Url::from_file_path(folder.join(path)).ok());
        of_path.or_else(|| Url::parse(self.url.as_ref()?).ok())
    }

    pub(super) fn address(&self, job: &Job, lock: &Path) -> Option<Url> {
        self.in_wheelhouse(job)
            .or_else(|| self.own_address(lock.parent()?))
    }

    pub(super) fn anchor(&mut self, lock: &Path) {
        if self.path.is_some() {
            (self.url, self.path) = (
                lock.parent()
                    .and_then(|folder| self.own_address(folder))
                    .map(Into::into),
                None,
            );
        }
    }

    fn tidy(&mut self, folder: &Path) {
        let address = self.own_address(folder);
        let local = address
            .as_ref()
            .filter(|url| url.scheme() == "file")
            .and_then(|url| url.to_file_path().ok());
        let of_local = || torchup_base::digest::hex_of_file(local.as_ref()?).ok();
        self.hashes.sha256 = self.hashes.sha256.take().or_else(of_local);
        (self.url, self.path) = (address.map(|url| without_credentials(url.as_str())), None);
    }
}

/// A signed query is a credential too. `git@` is how every ssh address begins.
fn without_credentials(address: &str) -> String {
    let Ok(mut url) = Url::parse(address) else {
        return redact(address);
    };
    if !url.scheme().contains("ssh") {
        let _ = url.set_username("");
    }
    let _ = url.set_password(None);
    if redact(url.as_str()) != url.as_str() {
        url.set_query(None);
    }
    redact(url.as_str())
}
