//! Everything that one look at a venv shows.

use std::path::Path;

use crate::audit::{Audit, AuditOptions, KnownPrograms};
use crate::interpreter::Interpreter;
use crate::layout::Layout;
use crate::links::Links;
use crate::receipt::{Receipt, Records};
use crate::site::Site;
use crate::venv::Venv;

/// A venv at one moment. It is never updated: after a change, the caller takes a new one.
#[derive(Clone)]
pub struct Snapshot {
    pub venv: Venv,
    pub records: Records,
    pub layout: Layout,
    /// The Python whose packages were read. It differs from the layout's when the venv is about
    /// to get another one.
    pub python: Option<Interpreter>,
    /// That Python's site-packages, which is empty where there is none.
    pub site: Site,
    pub audit: Audit,
    /// The site-packages that other Pythons have left in the venv, the fullest first.
    pub other_sites: Vec<(u64, Site)>,
    pub links: Links,
}

impl Snapshot {
    /// Describes a venv that does not exist, or whose disk is out of sight.
    pub fn absent(venv: &Venv) -> Self {
        Self {
            venv: venv.clone(),
            records: Records::default(),
            layout: Layout::default(),
            python: None,
            site: Site::default(),
            audit: Audit::default(),
            other_sites: Vec::new(),
            links: Links::default(),
        }
    }

    /// Reads and audits the packages that `python` would see in the venv.
    ///
    /// The caller reads `records` and `layout` first, because they decide which Python that is.
    pub fn take(
        venv: &Venv,
        records: Records,
        layout: Layout,
        python: Option<Interpreter>,
        options: AuditOptions,
    ) -> Self {
        let mut snapshot = Self::absent(venv);
        let own_site = python
            .as_ref()
            .map(|python| python.site_packages_under(venv.path()));
        for (minor, path) in venv.sites() {
            if !own_site
                .as_ref()
                .is_some_and(|own| is_same_folder(own, &path))
            {
                snapshot.other_sites.push((minor, Site::read(path)));
            }
        }
        if let (Some(python), Some(own_site)) = (&python, own_site) {
            let mut site = Site::read(own_site);
            if let Some(receipt) = &records.receipt {
                receipt.undo_drift(venv, &mut site);
            }
            let programs = KnownPrograms::read(venv);
            let receipt = records.receipt.as_ref();
            snapshot.audit = Audit::run(&site, python, receipt, &programs, options);
            snapshot.links = Links::read(venv, Some(&site));
            snapshot.site = site;
        } else {
            snapshot.links = Links::read(venv, None);
        }
        Self {
            records,
            layout,
            python,
            ..snapshot
        }
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        self.records.receipt.as_ref()
    }
}

fn is_same_folder(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().ok() == other.canonicalize().ok()
}
