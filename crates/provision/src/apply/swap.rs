//! Exchanges installed packages for others that lie ready, all in one journal.
//!
//! Where the same build comes back, only the files that differ are exchanged.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use pep508_rs::PackageName;
use torchup_base::{Result, files};
use torchup_venv::Problem;
use torchup_venv::site::record::Entry;
use torchup_venv::site::{Dist, Site};

use super::clean_copies::{CleanCopies, read_fresh_record};
use super::context::ApplyContext;
use super::stage::point_scripts_at_venv;
use crate::generations::package_key;
use crate::package_set::PinnedPackage;
use crate::prefix;
use crate::transaction::{Departure, Exchange, take_out_package, take_out_remains};

/// For each package, the files that another package's copies rightly occupy.
pub(super) type Ceded = BTreeMap<PackageName, BTreeSet<String>>;

/// A package that is about to come in, with the rows of its RECORD.
struct Incoming<'a> {
    dist: &'a Dist,
    entries: Vec<Entry>,
}

pub(super) fn in_clean_copies(
    context: &ApplyContext,
    packages: &[PinnedPackage],
    ceded: &Ceded,
) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let copies = CleanCopies::gather(context, packages)?;
    swap(context, &copies.sites, &[], ceded)
}

/// Brings in the prefixes of `sites`, in place of any packages of the same names, and takes the
/// packages `remove` out. The prefixes are used up.
pub(super) fn swap(
    context: &ApplyContext,
    sites: &[Site],
    remove: &[PackageName],
    ceded: &Ceded,
) -> Result<()> {
    for site in sites {
        point_scripts_at_venv(context, site)?;
        // uv leaves its lock in every prefix.
        files::remove(&prefix::root_of(&site.path).join(".lock"))?;
        for path in site
            .dists
            .iter()
            .filter_map(|dist| ceded.get(&dist.name))
            .flatten()
        {
            files::remove(&site.path.join(path))?;
        }
    }

    let mut exchange = context.exchange()?;
    take_out_predecessors(context, &mut exchange, sites, remove)?;
    for site in sites {
        exchange.place(prefix::root_of(&site.path))?;
    }
    exchange.commit()?;
    for site in sites {
        files::remove(prefix::root_of(&site.path))?;
    }
    Ok(())
}

fn take_out_predecessors(
    context: &ApplyContext,
    exchange: &mut Exchange,
    sites: &[Site],
    remove: &[PackageName],
) -> Result<()> {
    let snapshot = context.snapshot;
    let site = &snapshot.site;
    let mut incoming = BTreeMap::new();
    for dist in sites.iter().flat_map(|site| &site.dists) {
        if site.get(&dist.name).is_some() || snapshot.records.package(&dist.name).is_some() {
            let entries = read_fresh_record(dist)?;
            exchange.trust(&entries);
            incoming.insert(&dist.name, Incoming { dist, entries });
        }
    }
    if incoming.is_empty() && remove.is_empty() {
        return Ok(());
    }

    let mut staying = HashSet::new();
    let mut leaving = Vec::new();
    for (dist, entries) in snapshot.audit.entries(site) {
        let successor = incoming.get(&dist.name);
        let is_leaving = successor.is_some() || remove.contains(&dist.name);
        let is_repair = successor
            .is_some_and(|new| package_key(new.dist, &new.entries) == package_key(dist, entries));
        for entry in entries {
            if !is_leaving
                || (is_repair && !prefix::is_metadata(entry) && !is_dropped(entry, successor))
            {
                staying.extend(prefix::file_of(&site.path, entry));
            }
        }
        if is_leaving {
            leaving.push((dist, entries, is_repair));
        }
    }
    for (dist, entries, is_repair) in leaving {
        take_out_package(
            exchange,
            &Departure {
                dist,
                entries,
                staying: &staying,
                is_repair,
            },
        )?;
    }
    for new in incoming.values() {
        if has_unlisted_predecessor(context, new.dist) {
            for top in top_levels(site, new) {
                take_out_remains(exchange, &top, &staying)?;
            }
        }
    }
    Ok(())
}

/// Says whether a row is of a script that the clean copy does not have, as pip's `pip3.11` is.
fn is_dropped(entry: &Entry, successor: Option<&Incoming>) -> bool {
    entry.top_level() == ".."
        && successor.is_some_and(|new| new.entries.iter().all(|row| row.path != entry.path))
}

/// Says whether another version was installed whose RECORD no longer lists all of its files.
fn has_unlisted_predecessor(context: &ApplyContext, new: &Dist) -> bool {
    let snapshot = context.snapshot;
    let Some(old) = snapshot.site.get(&new.name) else {
        // The whole dist-info is gone, and only the receipt knows of it.
        let record = snapshot.records.package(&new.name);
        return record.is_some_and(|record| record.version != new.version);
    };
    let has_bad_record = snapshot.audit.metadata_damage.iter().any(|damage| {
        damage.package.as_ref() == Some(&new.name)
            && matches!(
                damage.problem,
                Problem::Missing | Problem::RecordGarbled | Problem::RecordIncomplete
            )
    });
    has_bad_record && old.version != new.version
}

/// Returns the places in site-packages at which a package's old files are likely to be.
fn top_levels(site: &Site, new: &Incoming) -> BTreeSet<PathBuf> {
    let mut modules = BTreeSet::new();
    for entry in &new.entries {
        if !prefix::is_metadata(entry) && entry.top_level() != ".." {
            modules.insert(entry.top_level().trim_end_matches(".py"));
        }
    }
    let mut places = BTreeSet::new();
    for module in modules {
        places.insert(site.path.join(module));
        places.insert(site.path.join(format!("{module}.py")));
    }
    places
}
