//! Compares every installed file with its package's RECORD. A healthy venv takes no Python and no uv to audit.

mod bytecode;
pub(crate) mod files;
mod marshal;
mod stamps;
mod strays;
mod unpacked;

use std::collections::{BTreeMap, HashMap, HashSet};

use pep508_rs::PackageName;
use rayon::prelude::*;
pub(crate) use stamps::Stamps;
use strays::Stray;
pub(crate) use unpacked::Unpacked;

use crate::Damage;
use crate::job::Job;
use crate::site::Dist;
use crate::site::record::{self, Entry};

#[derive(Default)]
pub(crate) struct Audit {
    pub(crate) files: usize,
    /// One for each of the site's dists; empty where RECORD cannot be read.
    pub(crate) records: Vec<Vec<Entry>>,
    pub(crate) damaged: BTreeMap<PackageName, Vec<Damage>>,
    /// Files that two packages own and that are rightly the other one's.
    pub(crate) shared: HashSet<(PackageName, String)>,
    pub(crate) bad_bytecode: Vec<String>,
    pub(crate) strays: Vec<Stray>,
    pub(crate) stamps: Stamps,
}

pub(crate) fn run(job: &Job) -> Audit {
    let site = job.site();
    let mut audit = Audit::default();
    let records: Vec<_> = site
        .dists
        .par_iter()
        .map(|dist| record::read(&dist.folder))
        .collect();
    for (dist, record) in site.dists.iter().zip(records) {
        if let Some((file, problem)) = metadata_fault(job, dist, &record) {
            audit.add(
                &dist.name,
                format!("{}{file}", torchup_base::files::name_of(&dist.folder)),
                problem,
            );
        }
        audit.records.push(record.unwrap_or_default());
    }
    let records = std::mem::take(&mut audit.records);
    let (owners, entries): (Vec<&Dist>, Vec<&Entry>) = site
        .dists
        .iter()
        .zip(&records)
        .flat_map(|(dist, entries)| entries.iter().map(move |entry| (dist, entry)))
        .unzip();
    let (path, known, minor) = (
        &site.path,
        &job.stamps,
        job.python
            .as_ref()
            .map(|python| python.minor())
            .unwrap_or_default(),
    );
    let is_glance = job.is_survey && !job.request.deep;
    let unpacked = if job.request.deep {
        Unpacked::default()
    } else {
        job.unpacked.clone()
    };
    let (checked, (bad_bytecode, bytecode_stamps)) = rayon::join(
        || {
            files::check_since(path, &entries, known, &unpacked, |index| {
                owners[index].installed_ms.filter(|_| is_glance)
            })
        },
        || {
            if is_glance {
                Default::default()
            } else {
                bytecode::check(path, &entries, minor, known)
            }
        },
    );
    audit.judge_files(job, &owners, &entries, &checked.faults);
    audit.find_lost_metadata(job, &entries);
    audit.strays = strays::find(job, &records);
    Audit {
        files: entries.len(),
        stamps: checked.stamps.into_iter().chain(bytecode_stamps).collect(),
        bad_bytecode,
        records,
        ..audit
    }
}

/// The file in the dist-info that is at fault, and how.
fn metadata_fault(
    job: &Job,
    dist: &Dist,
    record: &Result<Vec<Entry>, &str>,
) -> Option<(&'static str, String)> {
    let entries = match record {
        Ok(entries) => entries,
        Err(problem) => return Some(("/RECORD", (*problem).into())),
    };
    let folder = torchup_base::files::name_of(&dist.folder);
    let lists = |file: &str| {
        entries
            .iter()
            .any(|entry| entry.path.strip_prefix(folder) == Some(file))
    };
    let earlier = job
        .receipt
        .as_ref()
        .and_then(|receipt| receipt.packages.get(&dist.name));
    let has_shrunk = earlier.is_some_and(|entry| {
        entry.installed_ms == dist.installed_ms && entries.len() < entry.files
    });
    if job.site().named(&dist.name).len() > 1 {
        Some((
            "",
            "is one of several dist-info folders of this package".into(),
        ))
    } else if !dist.has_metadata() {
        Some(("/METADATA", "is missing or garbled".into()))
    } else if dist.installed_ms.is_none() {
        Some(("/INSTALLER", "is missing: the install was cut off".into()))
    } else if has_shrunk || !lists("/RECORD") || !lists("/INSTALLER") {
        Some(("/RECORD", "is incomplete".into()))
    } else {
        None
    }
}

impl Audit {
    /// Everything that is wrong, for the report.
    pub(crate) fn findings(&self) -> Vec<Damage> {
        let loose = |path: &String, problem: &str| Damage {
            package: None,
            path: path.clone(),
            problem: problem.into(),
        };
        let bytecode = self
            .bad_bytecode
            .iter()
            .map(|path| loose(path, "is corrupt"));
        let strays = self
            .strays
            .iter()
            .filter(|stray| stray.breaks)
            .map(|stray| loose(&stray.name, &stray.effect));
        self.damaged
            .values()
            .flatten()
            .cloned()
            .chain(bytecode)
            .chain(strays)
            .collect()
    }

    fn add(&mut self, package: &PackageName, path: String, problem: String) {
        self.damaged
            .entry(package.clone())
            .or_default()
            .push(Damage {
                package: Some(package.to_string()),
                path,
                problem,
            });
    }

    /// A file that two packages own can match only one of them, which is usually no fault.
    fn judge_files(
        &mut self,
        job: &Job,
        owners: &[&Dist],
        entries: &[&Entry],
        faults: &[(usize, files::Fault)],
    ) {
        if faults.is_empty() {
            return;
        }
        let faulty: HashSet<usize> = faults.iter().map(|&(index, _)| index).collect();
        let paths: HashSet<&str> = faulty
            .iter()
            .map(|&index| entries[index].path.as_str())
            .collect();
        let sound = (0..entries.len()).filter(|index| {
            !faulty.contains(index) && paths.contains(entries[*index].path.as_str())
        });
        let matching_owner: HashMap<&str, &Dist> = sound
            .map(|index| (entries[index].path.as_str(), owners[index]))
            .collect();
        let managed_owners: HashSet<&str> = faulty
            .iter()
            .filter(|&&index| job.needs().managed.contains(&owners[index].name))
            .map(|&index| entries[index].path.as_str())
            .collect();
        for &(index, fault) in faults {
            let (name, path) = (&owners[index].name, &entries[index].path);
            match matching_owner.get(path.as_str()) {
                Some(other) if &other.name == name => {}
                Some(other) if must_win(job, name, &other.name) => self.add(
                    name,
                    path.clone(),
                    format!("was overwritten by {}", other.name),
                ),
                // Where neither copy is intact, the profile's is the one to restore.
                None if job.needs().managed.contains(name)
                    || !managed_owners.contains(path.as_str()) =>
                {
                    self.add(name, path.clone(), fault.to_string())
                }
                _ => drop(self.shared.insert((name.clone(), path.clone()))),
            }
        }
    }

    /// A package whose dist-info is gone while its code is still there was not uninstalled.
    fn find_lost_metadata(&mut self, job: &Job, entries: &[&Entry]) {
        let recorded = job.receipt.iter().flat_map(|receipt| &receipt.packages);
        for (name, entry) in
            recorded.filter(|(name, _)| job.site().get(name).is_none() && job.python.is_some())
        {
            let is_orphan = |file: &String| {
                job.site().path.join(file).is_file()
                    && entries.iter().all(|entry| &entry.path != file)
            };
            if entry.witness.as_ref().is_some_and(is_orphan) {
                self.add(
                    name,
                    format!("{}-{}.dist-info", name.as_dist_info_name(), entry.version),
                    "is missing".into(),
                );
            }
        }
    }
}

/// Whether the profile's package must get its file back from one that the user installed over it.
/// That is so for torch's libraries and for another CUDA's twin of a package, and for any once a check has failed.
fn must_win(job: &Job, overwritten: &PackageName, other: &PackageName) -> bool {
    fn family(name: &PackageName) -> &str {
        let name: &str = name.as_ref();
        name.rsplit_once("-cu")
            .filter(|(_, major)| major.parse::<u8>().is_ok())
            .map_or(name, |(family, _)| family)
    }
    let needs = job.needs();
    let is_critical = needs.of_torch.contains(overwritten)
        || family(overwritten) == family(other)
        || job.failed_checks.is_some();
    needs.managed.contains(overwritten) && !needs.managed.contains(other) && is_critical
}
