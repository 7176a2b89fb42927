//! Audits one site-packages folder.

use std::collections::{BTreeSet, HashMap, HashSet};

use pep508_rs::PackageName;
use rayon::prelude::*;
use torchup_base::files::name_of;

use super::arrivals::Arrivals;
use super::bundled;
use super::bytecode::{self, CheckedBytecode};
use super::dead_paths::{self, DeadPath};
use super::files::{self, FileFault, RecordedFile};
use super::inner_strays;
use super::options::{AuditOptions, Depth};
use super::programs::{self, KnownPrograms};
use super::stamps::{SharedStamps, Stamps};
use super::strays::{self, StrayFile};
use crate::damage::{Damage, Problem};
use crate::interpreter::Interpreter;
use crate::receipt::Receipt;
use crate::site::record::{self, Entry};
use crate::site::{Dist, Site};

#[derive(Clone, Default)]
pub struct Audit {
    /// The number of files that the RECORDs list.
    pub files: usize,
    /// The rows of each RECORD, in the order of the site's packages. `None` stands for a RECORD
    /// that cannot be read.
    pub records: Vec<Option<Vec<Entry>>>,
    /// What is wrong with the dist-info folders themselves.
    pub metadata_damage: Vec<Damage>,
    /// The files that do not match their rows.
    pub faults: Vec<OwnedFault>,
    /// The corrupt `.pyc` files, relative to site-packages.
    pub corrupt_bytecode: Vec<String>,
    /// The programs among `faults` that lie inside the venv and have lost their run bit.
    pub lost_run_bits: BTreeSet<String>,
    pub strays: Vec<StrayFile>,
    pub dead_paths: Vec<DeadPath>,
    /// The stamps of all sound files, for the next audit.
    pub stamps: Stamps,
}

/// A file that does not match the RECORD of one of its owners.
#[derive(Clone)]
pub struct OwnedFault {
    pub owner: PackageName,
    pub path: String,
    pub problem: Problem,
    /// A package that also owns the file, and whose RECORD it does match.
    pub matching_owner: Option<PackageName>,
}

impl Audit {
    pub(crate) fn run(
        site: &Site,
        python: &Interpreter,
        receipt: Option<&Receipt>,
        programs: &KnownPrograms,
        options: AuditOptions,
    ) -> Self {
        let read: Vec<_> = site
            .dists
            .par_iter()
            .map(|dist| record::read(&dist.folder))
            .collect();
        let mut metadata_damage = Vec::new();
        let mut records = Vec::new();
        for (dist, record) in site.dists.iter().zip(read) {
            if let Some(damage) = check_dist_info(site, dist, &record, receipt) {
                metadata_damage.push(damage);
            }
            records.push(record.ok());
        }

        let mut owners = Vec::new();
        let mut recorded = Vec::new();
        for (dist, entries) in site.dists.iter().zip(&records) {
            let unwritten_since_ms = match options.depth {
                Depth::Glance => dist.installed_ms,
                Depth::Full => None,
            };
            for entry in entries.iter().flatten() {
                owners.push(&dist.name);
                recorded.push(RecordedFile {
                    entry,
                    unwritten_since_ms,
                });
            }
        }

        let (checked, bytecode) = rayon::join(
            || files::check(&site.path, &recorded, options.known, options.arrivals),
            || match options.depth {
                Depth::Glance => CheckedBytecode::default(),
                Depth::Full => {
                    bytecode::check(&site.path, &recorded, python.minor(), options.known)
                }
            },
        );
        if let Some(receipt) = receipt {
            metadata_damage.extend(lost_dist_infos(site, receipt, &recorded));
        }
        let (folders, without_run_bit) = rayon::join(
            || inner_strays::check(site, &records, python, options.known),
            || programs_without_run_bit(site, &records, programs),
        );
        let mut faults = attach_owners(checked.faults, &recorded, &owners);
        faults.retain(|fault| {
            !site
                .get(&fault.owner)
                .is_some_and(|dist| bundled::is_as_bundled(python, site, dist, &fault.path))
        });
        let mut lost_run_bits = BTreeSet::new();
        for fault in without_run_bit {
            lost_run_bits.insert(fault.path.clone());
            if faults.iter().all(|other| other.path != fault.path) {
                faults.push(fault);
            }
        }
        let mut strays = strays::find(site, &records, python, options.trust);
        strays.extend(folders.strays);
        let other_stamps = [bytecode.stamps, folders.stamps].concat();
        Self {
            files: recorded.len(),
            metadata_damage,
            faults,
            corrupt_bytecode: bytecode.corrupt,
            lost_run_bits,
            strays,
            dead_paths: dead_paths::find(site, &records),
            stamps: Stamps::new(checked.stamps, other_stamps),
            records,
        }
    }

    /// A new hard link changes a file's stamp. This returns the audit's stamps, together with the new
    /// ones for the files of the packages `linked`.
    pub fn stamps_after_linking(&self, site: &Site, linked: &[PackageName]) -> Stamps {
        let mut recorded = Vec::new();
        for (dist, entries) in self.entries(site) {
            if linked.contains(&dist.name) {
                recorded.extend(entries.iter().map(|entry| RecordedFile {
                    entry,
                    unwritten_since_ms: None,
                }));
            }
        }
        let mut shared = SharedStamps::default();
        shared.add(&self.stamps);
        let checked = files::check(&site.path, &recorded, &self.stamps, &Arrivals::new(shared));
        self.stamps.extended_with(&checked.stamps)
    }

    /// Returns each package of `site` with the rows of its RECORD. An unreadable one has no rows.
    pub fn entries<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (&'a Dist, &'a [Entry])> {
        let rows = self
            .records
            .iter()
            .map(|rows| rows.as_deref().unwrap_or_default());
        site.dists.iter().zip(rows)
    }
}

fn programs_without_run_bit(
    site: &Site,
    records: &[Option<Vec<Entry>>],
    known: &KnownPrograms,
) -> Vec<OwnedFault> {
    let mut faults = Vec::new();
    for (dist, entries) in site.dists.iter().zip(records) {
        for entry in entries.iter().flatten() {
            if programs::has_lost_run_bit(&site.path, dist, entry, known) {
                faults.push(OwnedFault {
                    owner: dist.name.clone(),
                    path: entry.path.clone(),
                    problem: Problem::NotExecutable,
                    matching_owner: None,
                });
            }
        }
    }
    faults
}

fn check_dist_info(
    site: &Site,
    dist: &Dist,
    record: &Result<Vec<Entry>, Problem>,
    receipt: Option<&Receipt>,
) -> Option<Damage> {
    let (file, problem) = match record {
        Err(problem) => ("/RECORD", problem.clone()),
        Ok(_) if site.named(&dist.name).len() > 1 => ("", Problem::DistInfoDoubled),
        Ok(_) if !dist.has_metadata() => ("/METADATA", Problem::MetadataGarbled),
        Ok(_) if dist.installed_ms.is_none() => ("/INSTALLER", Problem::InstallCutOff),
        Ok(entries) if is_incomplete(dist, entries, receipt) => {
            ("/RECORD", Problem::RecordIncomplete)
        }
        Ok(_) => return None,
    };
    Some(Damage {
        package: Some(dist.name.clone()),
        path: format!("{}{file}", name_of(&dist.folder)),
        problem,
    })
}

/// A RECORD that was cut at the end of a row still parses. It shows by lacking the rows that every
/// RECORD has, or by having fewer than the same install had last time.
fn is_incomplete(dist: &Dist, entries: &[Entry], receipt: Option<&Receipt>) -> bool {
    for file in ["RECORD", "INSTALLER"] {
        let path = format!("{}/{file}", name_of(&dist.folder));
        if entries.iter().all(|entry| entry.path != path) {
            return true;
        }
    }
    match receipt.and_then(|receipt| receipt.packages.get(&dist.name)) {
        Some(last) => last.installed_ms == dist.installed_ms && entries.len() < last.files,
        None => false,
    }
}

/// A package whose dist-info is gone while its code is still there was not uninstalled.
fn lost_dist_infos(site: &Site, receipt: &Receipt, recorded: &[RecordedFile]) -> Vec<Damage> {
    let mut damage = Vec::new();
    for (name, last) in &receipt.packages {
        if site.get(name).is_none()
            && let Some(witness) = &last.witness
            && site.path.join(witness).is_file()
            && recorded.iter().all(|file| &file.entry.path != witness)
        {
            damage.push(Damage {
                package: Some(name.clone()),
                path: format!("{}-{}.dist-info", name.as_dist_info_name(), last.version),
                problem: Problem::Missing,
            });
        }
    }
    damage
}

/// `owners` has the package of each file in `recorded`.
fn attach_owners(
    faults: Vec<FileFault>,
    recorded: &[RecordedFile],
    owners: &[&PackageName],
) -> Vec<OwnedFault> {
    if faults.is_empty() {
        return Vec::new();
    }
    let faulty_rows: HashSet<usize> = faults.iter().map(|fault| fault.index).collect();
    let faulty_paths: HashSet<&String> = faults
        .iter()
        .map(|fault| &recorded[fault.index].entry.path)
        .collect();
    let mut matching_owners = HashMap::new();
    for (index, file) in recorded.iter().enumerate() {
        if faulty_paths.contains(&file.entry.path) && !faulty_rows.contains(&index) {
            matching_owners.insert(&file.entry.path, owners[index]);
        }
    }

    let mut owned = Vec::new();
    for FileFault { index, problem } in faults {
        let path = &recorded[index].entry.path;
        owned.push(OwnedFault {
            owner: owners[index].clone(),
            path: path.clone(),
            problem,
            matching_owner: matching_owners.get(path).map(|&name| name.clone()),
        });
    }
    owned
}
