//! Everything that one look at a venv shows.

use crate::audit::{Audit, AuditOptions};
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
        let minor = python.as_ref().map(Interpreter::minor);
        for &other in &layout.site_minors {
            if Some(other) != minor {
                let site = Site::read(venv.site_packages(other));
                snapshot.other_sites.push((other, site));
            }
        }
        if let Some(python) = &python {
            let mut site = Site::read(venv.site_packages(python.minor()));
            if let Some(receipt) = &records.receipt {
                receipt.undo_drift(venv, &mut site);
            }
            snapshot.audit = Audit::run(&site, python, records.receipt.as_ref(), options);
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
