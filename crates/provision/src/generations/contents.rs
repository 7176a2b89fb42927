//! What a venv holds now, read from its RECORDs alone.

use rayon::prelude::*;
use torchup_base::digest;
use torchup_venv::Venv;
use torchup_venv::site::record::{self, Entry, SCRIPT_PREFIX};
use torchup_venv::site::{Dist, Site};

use super::model::{Installed, InstalledPackage};
use crate::prefix;

pub(crate) struct Contents {
    pub(crate) installed: Installed,
    pub(crate) site: Site,
    /// The rows of each of the site's packages. A RECORD that cannot be read has none.
    pub(crate) records: Vec<Vec<Entry>>,
}

impl Contents {
    /// Returns `None` for a venv without a site-packages.
    pub(crate) fn read(venv: &Venv) -> Option<Self> {
        let python_minor = *venv.site_minors().first()?;
        let site = Site::read(venv.site_packages(python_minor));
        let (keys, records): (Vec<String>, Vec<Vec<Entry>>) = site
            .dists
            .par_iter()
            .map(|dist| {
                let entries = record::read(&dist.folder).unwrap_or_default();
                (package_key(dist, &entries), entries)
            })
            .unzip();

        let mut installed = Installed {
            python_minor,
            ..Installed::default()
        };
        for (dist, key) in site.dists.iter().zip(keys) {
            let package = InstalledPackage {
                version: dist.version.clone(),
                direct: dist.direct.clone(),
                key,
            };
            installed.packages.insert(dist.name.clone(), package);
        }
        Some(Self {
            installed,
            site,
            records,
        })
    }
}

/// Returns a name that is the same for every install of one wheel for one version of Python.
///
/// Scripts and the dist-info do not count, because each installer writes them in its own way.
pub(crate) fn package_key(dist: &Dist, entries: &[Entry]) -> String {
    let mut rows: Vec<&Entry> = entries.iter().collect();
    rows.retain(|entry| !prefix::is_metadata(entry) && !entry.path.starts_with(SCRIPT_PREFIX));
    rows.sort_by_key(|entry| &entry.path);

    // The folder above site-packages is named after the Python.
    let library = dist
        .folder
        .ancestors()
        .nth(2)
        .and_then(|folder| folder.file_name());
    let mut words = vec![library.unwrap_or_default().as_encoded_bytes()];
    for row in rows {
        words.push(row.path.as_bytes());
        if let Some(hash) = &row.sha256 {
            words.push(hash);
        }
    }
    format!("{}-{}-{}", dist.name, dist.version, digest::key(words))
}
