//! Finds the files inside packages that no package owns and that hide one of their modules.
//!
//! Listing every folder would slow down a run that has nothing to do. So a folder that was found
//! clean gets a stamp, which any new name in it makes worthless.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use pep508_rs::PackageName;
use rayon::prelude::*;
use rustix::fs::{AtFlags, statat};
use torchup_base::{digest, files};

use super::file_state::FileState;
use super::modules::{form_of, module_name};
use super::stamps::Stamps;
use super::strays::{StrayFile, StrayKind};
use crate::interpreter::Interpreter;
use crate::site::Site;
use crate::site::record::Entry;

#[derive(Default)]
pub(super) struct CheckedFolders {
    pub(super) strays: Vec<StrayFile>,
    pub(super) stamps: Vec<u64>,
}

/// A module's file, or a folder with modules, that a package has put into a folder.
struct OwnedName<'a> {
    name: &'a str,
    owner: &'a PackageName,
}

/// `records` has the rows of each of the site's packages.
pub(super) fn check(
    site: &Site,
    records: &[Option<Vec<Entry>>],
    python: &Interpreter,
    known: &Stamps,
) -> CheckedFolders {
    let mut checked = CheckedFolders::default();
    // If one RECORD cannot be read, all of that package's files would look stray. A site without
    // entries is one that conda or the system also installs into.
    if site.entries.is_empty() || records.iter().any(Option::is_none) {
        return checked;
    }
    let Ok(site_folder) = File::open(&site.path) else {
        return checked;
    };
    let results: Vec<CheckedFolders> = owned_names(site, records)
        .par_iter()
        .filter_map(|(folder, owned)| {
            let stat = statat(&site_folder, *folder, AtFlags::empty()).ok()?;
            let state = FileState::from_stat(&stat);
            // A file also becomes stray when its row goes, which leaves the folder as it was.
            let stamp = state.stamp(&digest::of_bytes(&owned.len().to_le_bytes()));
            if known.contains(stamp) {
                return Some(CheckedFolders {
                    strays: Vec::new(),
                    stamps: vec![stamp],
                });
            }
            state.wait_until_settled();
            Some(check_folder(&site.path, folder, owned, python, stamp))
        })
        .collect();
    for result in results {
        checked.strays.extend(result.strays);
        checked.stamps.extend(result.stamps);
    }
    checked.strays.sort_by(|a, b| a.name.cmp(&b.name));
    checked
}

/// Returns what the packages own in each folder below site-packages that leads to a module.
fn owned_names<'a>(
    site: &'a Site,
    records: &'a [Option<Vec<Entry>>],
) -> HashMap<&'a str, Vec<OwnedName<'a>>> {
    let mut folders: HashMap<&str, Vec<OwnedName>> = HashMap::new();
    for (dist, entries) in site.dists.iter().zip(records) {
        for entry in entries.iter().flatten() {
            let mut path = entry.path.as_str();
            let is_module =
                path.ends_with(".py") || path.ends_with(".so") || path.ends_with(".pyc");
            if !is_module || path.starts_with(['.', '/']) {
                continue;
            }
            // A folder that is seen for the first time is entered in its parent too.
            while let Some((folder, name)) = path.rsplit_once('/') {
                let names = folders.entry(folder).or_default();
                names.push(OwnedName {
                    name,
                    owner: &dist.name,
                });
                if names.len() > 1 {
                    break;
                }
                path = folder;
            }
        }
    }
    folders
}

/// Lists one folder. It gets `stamp` if nothing unowned in it has the name of a module.
fn check_folder(
    site: &Path,
    folder: &str,
    owned: &[OwnedName],
    python: &Interpreter,
    stamp: u64,
) -> CheckedFolders {
    let path = site.join(folder);
    let mut by_module: HashMap<&str, Vec<&OwnedName>> = HashMap::new();
    for one in owned {
        by_module
            .entry(module_name(one.name))
            .or_default()
            .push(one);
    }

    let mut checked = CheckedFolders {
        strays: Vec::new(),
        stamps: vec![stamp],
    };
    for file in files::list(&path) {
        let name = files::name_of(&file);
        let Some(namesakes) = by_module.get(module_name(name)) else {
            continue;
        };
        if namesakes.iter().any(|one| one.name == name) {
            continue;
        }
        let Some(form) = form_of(&path, name, python) else {
            continue;
        };
        // A harmless folder starts to hide the module when it gets an `__init__.py`, and the
        // stamp of its parent would not show that.
        checked.stamps.clear();
        let rightful_form = namesakes
            .iter()
            .filter_map(|one| form_of(&path, one.name, python))
            .min();
        if rightful_form.is_some_and(|rightful| form < rightful) && is_inside(site, &path) {
            checked.strays.push(StrayFile {
                name: format!("{folder}/{name}"),
                kind: StrayKind::Module {
                    module: format!("{}.{}", folder.replace('/', "."), module_name(name)),
                    owners: namesakes.iter().map(|one| one.owner.clone()).collect(),
                    is_found_first: true,
                },
            });
        }
    }
    checked
}

/// A package can be a link to the user's checkout, and what they build there is no stray.
fn is_inside(site: &Path, folder: &Path) -> bool {
    match (folder.canonicalize(), site.canonicalize()) {
        (Ok(folder), Ok(site)) => folder.starts_with(site),
        _ => false,
    }
}
