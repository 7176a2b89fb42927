//! Clean copies of packages, installed beside the venv's own and checked there.

use std::fmt;
use std::os::unix::fs::PermissionsExt;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::Scratch;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, IoContext, Result, digest};
use torchup_profile::builds::Index;

use crate::audit::{Stamps, files};
use crate::job::Job;
use crate::site::record::{self, Entry};
use crate::site::{Dist, Site};
use crate::uv;
use crate::uv::install::Install;

pub(super) struct Wanted {
    pub(super) name: PackageName,
    pub(super) version: Version,
    /// Its line in a requirements file.
    pub(super) line: String,
    pub(super) torch_index: Option<Index>,
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

/// Laid out like the venv and on its file system, with scripts that start the venv's Python.
pub(super) struct Stage {
    pub(super) site: Site,
    _folder: Scratch,
}

/// Installed files are hard links into uv's cache, so damage done in place is in the cache too.
pub(super) fn clean_copies(job: &Job, packages: &[Wanted]) -> Result<Stage> {
    let stage = Stage::install(job, packages, &[])?;
    let spoiled = stage.spoiled()?;
    if spoiled.is_empty() {
        return Ok(stage);
    }
    drop(stage);
    job.progress(
        &format!(
            "uv's cache holds the damage too: clearing {}",
            some_of(&spoiled, 3, ", ")
        ),
        None,
    );
    let mut clean = uv::command(job, &["cache", "clean"])?;
    // Any running `uv run` holds the cache's lock for as long as it lives.
    uv::attempt(
        job,
        clean
            .args(spoiled.iter().map(ToString::to_string))
            .env("UV_LOCK_TIMEOUT", "5"),
    )?;
    let stage = Stage::install(job, packages, &[])?;
    if stage.spoiled()?.is_empty() {
        return Ok(stage);
    }
    drop(stage);
    let stage = Stage::install(job, packages, &["--no-cache"])?;
    stage
        .site
        .dists
        .iter()
        .try_for_each(|dist| stage.accept_as_shipped(job, dist))?;
    Ok(stage)
}

impl Stage {
    fn install(job: &Job, packages: &[Wanted], flags: &[&str]) -> Result<Self> {
        let folder = Scratch::under(&job.venv().state().join("tmp"))?;
        let is_locked = |package: &&Wanted| {
            job.request
                .lock
                .is_some_and(|lock| lock.has(&package.name, &package.version))
        };
        let (locked, others): (Vec<_>, Vec<_>) = packages.iter().partition(is_locked);
        let (special, plain): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|package| package.torch_index.is_some());
        let named = special
            .iter()
            .map(|package| (package.name.clone(), package.line.clone()))
            .collect();
        let from_indexes = Install {
            requirements: plain.iter().map(|package| package.line.clone()).collect(),
            from_torch_index: special
                .iter()
                .find_map(|package| package.torch_index)
                .map(|index| (index, named)),
            ..Install::default()
        };
        let from_lock = Install {
            locked: locked.iter().map(|package| package.name.clone()).collect(),
            ..Install::default()
        };
        for install in [from_lock, from_indexes.with_flags(["--no-deps"])]
            .into_iter()
            .filter(|install| !install.is_empty())
        {
            let install = install
                .with_flags(["--prefix"])
                .with_flags([folder.path()])
                .with_flags(flags);
            install.run(
                job,
                &format!("get a clean copy of {}", some_of(packages, 3, ", ")),
            )?;
        }
        let site = Site::read(folder.path().join(format!(
            "lib/python3.{}/site-packages",
            job.python()?.minor()
        )));
        match packages
            .iter()
            .find(|package| site.get(&package.name).is_none())
        {
            Some(package) => Err(crate::steps::had_no_effect(&format!(
                "there is no clean copy of {package}"
            ))),
            None => Ok(Self {
                site,
                _folder: folder,
            }),
        }
    }

    fn spoiled(&self) -> Result<Vec<PackageName>> {
        let mut names = Vec::new();
        for dist in &self.site.dists {
            if !self.faults(&entries_of(dist)?).is_empty() {
                names.push(dist.name.clone());
            }
        }
        Ok(names)
    }

    fn faults(&self, entries: &[Entry]) -> Vec<(usize, files::Fault)> {
        files::check(
            &self.site.path,
            &entries.iter().collect::<Vec<_>>(),
            &Stamps::default(),
        )
        .faults
    }

    /// Some wheels are published with a RECORD that is wrong. What a fresh download holds is then the truth.
    fn accept_as_shipped(&self, job: &Job, dist: &Dist) -> Result<()> {
        let mut entries = entries_of(dist)?;
        let faults = self.faults(&entries);
        for &(index, fault) in faults.iter().rev() {
            let path = self.site.path.join(&entries[index].path);
            match fault {
                files::Fault::Missing => drop(entries.remove(index)),
                files::Fault::NotExecutable => {
                    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755))
                        .or_could_not("write", &path)?
                }
                _ => {
                    entries[index].sha256 =
                        Some(digest::of_file(&path).or_could_not("read", &path)?);
                    entries[index].size = path.metadata().ok().map(|file| file.len());
                }
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        job.warn(&format!(
            "the wheel of {} {} does not match its own RECORD; its files are taken as published",
            dist.name, dist.version
        ));
        record::write(&dist.folder, &entries)
    }
}

pub(super) fn entries_of(dist: &Dist) -> Result<Vec<Entry>> {
    record::read(&dist.folder).map_err(|problem| {
        Error::new(
            ErrorKind::BadArchive,
            format!("the RECORD of a fresh {} {problem}", dist.name),
            format!("run `uv cache clean {}`, then this again", dist.name),
        )
    })
}
