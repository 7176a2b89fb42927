//! What a venv was last built from, and what it held. It never vouches for files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use pep440_rs::Version;
use pep508_rs::PackageName;
use serde::{Deserialize, Serialize};
use torchup_base::{Error, ErrorKind, Result, files};
use torchup_host::Image;
use torchup_profile::{BuildName, Name, Origin, Profile};

use crate::Venv;
use crate::job::Job;
use crate::python::Interpreter;
use crate::site::{Site, modified_ms};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Receipt {
    format: u32,
    /// False from the venv's creation until the first run that reaches its end.
    pub complete: bool,
    pub(crate) venv: PathBuf,
    pub origin: Origin,
    track: Option<String>,
    /// The merged profile as TOML, for when its file is gone.
    profile: String,
    pub torch_build: Option<BuildName>,
    /// The extensions that `--skip` left out.
    pub skipped: Vec<Name>,
    pub(crate) python: Option<Interpreter>,
    pub(crate) packages: BTreeMap<PackageName, Entry>,
    /// For each extension that torchup found installed and kept, the key that it would have built it with.
    pub(crate) adopted: BTreeMap<PackageName, String>,
    pub(crate) tolerated: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inherited>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerRecord>,
    /// The digest of the lock that it was built from, of which a copy lies beside this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<String>,
}

/// Where the venv's torch comes from.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Inherited {
    pub(crate) python: PathBuf,
    pub folders: Vec<PathBuf>,
}

/// The container in which a venv was built, and so the one in which it runs.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ContainerRecord {
    #[serde(flatten)]
    pub image: Image,
    /// `--container` asked for it, not the profile.
    pub by_flag: bool,
    /// That flag named the image too.
    pub is_named: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Entry {
    pub(crate) version: Version,
    /// Its line in a requirements file, where it does not come from an index.
    pub(crate) direct: Option<String>,
    /// Only a package that torchup put there is removed when the profile no longer needs it.
    pub(crate) by_torchup: bool,
    /// The rows in its RECORD, and when its INSTALLER was written: fewer rows from the same install mean a cut.
    pub(crate) files: usize,
    pub(crate) installed_ms: Option<i64>,
    /// One of its files, which tells a lost dist-info from an uninstall.
    pub(crate) witness: Option<String>,
}

impl Receipt {
    /// What was asked for, with nothing done yet.
    pub(crate) fn begun(job: &Job) -> Self {
        let profile = job.profile();
        Self {
            format: FORMAT,
            complete: false,
            venv: job.venv().path().to_owned(),
            origin: profile.origin.clone(),
            track: profile.track.clone(),
            profile: profile.to_toml().unwrap_or_default(),
            torch_build: job.request.torch_build.clone(),
            skipped: job.request.skip.clone(),
            python: job.python.clone(),
            packages: BTreeMap::new(),
            adopted: BTreeMap::new(),
            tolerated: BTreeSet::new(),
            inherited: job.base.as_ref().map(|base| Inherited {
                python: base.program.clone(),
                folders: base.folders.clone(),
            }),
            container: job.request.container.clone(),
            lock: job.request.lock.map(|lock| lock.anchored().digest()),
        }
    }

    /// `None` where it is missing or garbled.
    pub fn read(venv: &Venv) -> Option<Self> {
        serde_json::from_slice::<Self>(&std::fs::read(venv.receipt_file()).ok()?)
            .ok()
            .filter(|receipt| receipt.format == FORMAT)
    }

    /// Refuses a receipt from a later torchup, which would otherwise be overwritten as garbled.
    pub(crate) fn refuse_newer(venv: &Venv) -> Option<Error> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let head: Head = serde_json::from_slice(&std::fs::read(venv.receipt_file()).ok()?).ok()?;
        let message = format!(
            "{} has format {}, from a later torchup",
            venv.receipt_file().display(),
            head.format
        );
        (head.format > FORMAT).then(|| {
            Error::new(
                ErrorKind::NewerReceipt,
                message,
                "update torchup, or delete that file",
            )
        })
    }

    /// On FUSE, a file's time moves to when it was flushed once the kernel forgets it. That is no reinstall,
    /// which would be later than this receipt.
    pub(crate) fn undo_drift(&self, venv: &Venv, site: &mut Site) {
        const MOST_DRIFT_MS: i64 = 1000;
        let Some(written) = modified_ms(&venv.receipt_file()) else {
            return;
        };
        for dist in &mut site.dists {
            let entry = self
                .packages
                .get(&dist.name)
                .filter(|entry| entry.version == dist.version);
            if let Some((recorded, now)) = entry
                .and_then(|entry| entry.installed_ms)
                .zip(dist.installed_ms)
                && (recorded..=written.min(recorded.saturating_add(MOST_DRIFT_MS))).contains(&now)
            {
                dist.installed_ms = Some(recorded);
            }
        }
    }

    /// The profile as it was when the venv was built.
    pub fn stored_profile(&self) -> Result<Profile> {
        Profile::from_toml(
            self.origin.clone(),
            self.track.clone(),
            &self.profile,
            torchup_base::Settings::of_process(),
        )
    }

    /// Whether this run asks for something else than the last one did.
    pub(crate) fn is_of_another_request(&self, job: &Job) -> bool {
        let build = |name: &Option<BuildName>| name.as_ref().map(ToString::to_string);
        self.lock != job.request.lock.map(|lock| lock.anchored().digest())
            || self.inherited.is_some() != job.inherits()
            || self.profile != job.profile().to_toml().unwrap_or_default()
            || build(&self.torch_build) != build(&job.request.torch_build)
    }

    pub(crate) fn to_json(&self) -> Result<String> {
        let json = serde_json::to_string_pretty(self).map_err(|cause| {
            Error::new(
                ErrorKind::Io,
                format!("could not make the receipt: {cause}"),
                "use paths that are UTF-8",
            )
        })?;
        Ok(json + "\n")
    }

    pub(crate) fn write(&self, job: &Job) -> Result<()> {
        let venv = job.venv();
        if let Some(lock) = job.request.lock {
            files::write_atomically(&venv.lock_copy(), lock.anchored().to_toml().as_bytes())?;
        }
        files::write_atomically(&venv.receipt_file(), self.to_json()?.as_bytes())
    }
}
