//! Installs clean copies of packages beside the venv's own, and checks them there.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use pep508_rs::PackageName;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, IoContext, Result, Scratch, digest};
use torchup_venv::Problem;
use torchup_venv::audit::hash_all;
use torchup_venv::site::record::{self, Entry};
use torchup_venv::site::{Dist, Site};

use super::context::ApplyContext;
use super::records::write_record;
use crate::package_set::{FromTorchIndex, NamedRequirement, PackageSet, PinnedPackage};
use crate::step::had_no_effect;
use crate::uv::{Destination, InstallRequest};

/// A stage is laid out like the venv and lies on its file system, so that its files can be renamed
/// into place. Its scripts start the venv's Python.
pub(super) struct StagedCopies {
    pub(super) site: Site,
    _folder: Scratch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum UvCache {
    Use,
    Bypass,
}

impl StagedCopies {
    /// Installed files are hard links into uv's cache, so damage that was done in place is in the
    /// cache too. This clears the cache if it must, and bypasses it if that does not help.
    pub(super) fn with_clean_copies(
        context: &ApplyContext,
        packages: &[PinnedPackage],
    ) -> Result<Self> {
        let stage = Self::install(context, packages, UvCache::Use)?;
        let spoiled = stage.spoiled_packages()?;
        if spoiled.is_empty() {
            return Ok(stage);
        }
        drop(stage);

        let text = format!(
            "uv's cache holds the damage too: clearing {}",
            some_of(&spoiled, 3, ", ")
        );
        context.tools.reporter().progress(&text, None);
        context.tools.uv()?.try_to_clean_cache(&spoiled)?;
        let stage = Self::install(context, packages, UvCache::Use)?;
        if stage.spoiled_packages()?.is_empty() {
            return Ok(stage);
        }
        drop(stage);

        let stage = Self::install(context, packages, UvCache::Bypass)?;
        for dist in &stage.site.dists {
            stage.accept_as_published(context, dist)?;
        }
        Ok(stage)
    }

    fn install(context: &ApplyContext, packages: &[PinnedPackage], cache: UvCache) -> Result<Self> {
        let folder = Scratch::under(&context.spec.venv.state_dir().join("tmp"))?;
        let doing = format!("get a clean copy of {}", some_of(packages, 3, ", "));
        for set in package_sets(context, packages) {
            let request = InstallRequest {
                destination: Destination::Prefix(folder.path().to_owned()),
                no_deps: set.locked.is_empty(),
                no_cache: cache == UvCache::Bypass,
                ..context.install_request(set)?
            };
            context.tools.uv()?.install(request, &doing)?;
        }

        let minor = context.python()?.minor();
        let site = Site::read(
            folder
                .path()
                .join(format!("lib/python3.{minor}/site-packages")),
        );
        for package in packages {
            if site.get(&package.name).is_none() {
                return Err(had_no_effect(&format!(
                    "there is no clean copy of {package}"
                )));
            }
        }
        Ok(Self {
            site,
            _folder: folder,
        })
    }

    fn spoiled_packages(&self) -> Result<Vec<PackageName>> {
        let mut names = Vec::new();
        for dist in &self.site.dists {
            if !hash_all(&self.site.path, &read_fresh_record(dist)?).is_empty() {
                names.push(dist.name.clone());
            }
        }
        Ok(names)
    }

    /// Some wheels are published with a RECORD that is wrong. What a fresh download holds is then
    /// the truth, and RECORD is corrected.
    fn accept_as_published(&self, context: &ApplyContext, dist: &Dist) -> Result<()> {
        let mut entries = read_fresh_record(dist)?;
        let faults = hash_all(&self.site.path, &entries);
        if faults.is_empty() {
            return Ok(());
        }
        // Going backwards keeps the indexes valid while rows are removed.
        for fault in faults.iter().rev() {
            let entry = &mut entries[fault.index];
            let path = self.site.path.join(&entry.path);
            match fault.problem {
                Problem::Missing => {
                    entries.remove(fault.index);
                }
                Problem::NotExecutable => {
                    fs::set_permissions(&path, Permissions::from_mode(0o755))
                        .or_could_not("write", &path)?;
                }
                _ => {
                    entry.sha256 = Some(digest::of_file(&path).or_could_not("read", &path)?);
                    entry.size = Some(path.metadata().or_could_not("read", &path)?.len());
                }
            }
        }
        context.warn(&format!(
            "the wheel of {} {} does not match its own RECORD; its files are taken as published",
            dist.name, dist.version
        ));
        write_record(&dist.folder, &entries)
    }
}

/// uv takes a lock alone, so the packages that come from it are a set of their own.
fn package_sets(context: &ApplyContext, packages: &[PinnedPackage]) -> Vec<PackageSet> {
    let mut from_lock = PackageSet::default();
    let mut from_indexes = PackageSet::default();
    for package in packages {
        let lock = context.spec.lock();
        if lock.is_some_and(|lock| lock.has(&package.name, &package.version)) {
            from_lock.locked.push(package.name.clone());
        } else if let Some(index) = &package.torch_index {
            let from_index = from_indexes
                .from_torch_index
                .get_or_insert_with(|| FromTorchIndex {
                    index: index.clone(),
                    packages: Vec::new(),
                });
            from_index.packages.push(NamedRequirement {
                name: package.name.clone(),
                requirement: package.requirement.clone(),
            });
        } else {
            from_indexes.requirements.push(package.requirement.clone());
        }
    }
    let mut sets = vec![from_lock, from_indexes];
    sets.retain(|set| !set.is_empty());
    sets
}

pub(super) fn read_fresh_record(dist: &Dist) -> Result<Vec<Entry>> {
    record::read(&dist.folder).map_err(|problem| {
        Error::new(
            ErrorKind::BadArchive,
            format!("the RECORD of a fresh {} {problem}", dist.name),
            format!("run `uv cache clean {}`, then this again", dist.name),
        )
    })
}
