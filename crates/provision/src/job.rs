//! What the steps of one run share: the request, and what is known of the disk so far.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::{Error, ErrorKind, Log, Result, redact};
use torchup_host::Host;
use torchup_profile::{BuildName, Extension, Name, Profile, Requirement, Target};

use crate::audit::{self, Audit, Stamps, Unpacked};
use crate::inherit::{self, Base};
use crate::python::Interpreter;
use crate::site::{Dist, Needs, Site};
use crate::uv::{Indexes, Uv};
use crate::{ContainerRecord, Damage, Event, Lock, Receipt, Report, TorchReport, Venv};

pub struct Request<'a> {
    pub profile: &'a Profile,
    pub host: &'a Host,
    /// The host is another machine, so nothing on this one's disk counts. Implies `dry_run`.
    pub host_is_remote: bool,
    pub venv: &'a Venv,
    pub torch_build: Option<BuildName>,
    pub skip: Vec<Name>,
    pub offline: bool,
    /// An absolute path.
    pub wheelhouse: Option<PathBuf>,
    pub dry_run: bool,
    /// The checks come next, and will import torch.
    pub will_verify: bool,
    /// Hash every file, not only those that look touched.
    pub deep: bool,
    /// The container that this runs in, or would. Its torch is inherited, unless a build is named.
    pub container: Option<ContainerRecord>,
    /// Every package comes from this. The profile must be its own.
    pub lock: Option<&'a Lock>,
}

impl<'a> Request<'a> {
    /// With no flag given.
    pub fn new(profile: &'a Profile, host: &'a Host, venv: &'a Venv) -> Self {
        Self {
            profile,
            host,
            host_is_remote: false,
            venv,
            torch_build: None,
            skip: Vec::new(),
            offline: false,
            wheelhouse: None,
            dry_run: false,
            will_verify: false,
            deep: false,
            container: None,
            lock: None,
        }
    }

    pub(crate) fn has_only_a_wheelhouse(&self) -> bool {
        self.offline && self.wheelhouse.is_some()
    }
}

pub(crate) struct Job<'a> {
    pub(crate) request: Request<'a>,
    pub(crate) target: Target,
    /// The environment whose torch is inherited. `None` too where that is on another machine.
    pub(crate) base: Option<Base>,
    pub(crate) log: &'a Log,
    pub(crate) events: &'a dyn Fn(Event),
    pub(crate) report: RefCell<Report>,
    /// As it was when the run began.
    pub(crate) receipt: Option<Receipt>,
    pub(crate) uv: Option<Uv>,
    pub(crate) indexes: OnceCell<Indexes>,
    /// The interpreter that the venv has or will get. `None` until one is installed.
    pub(crate) python: Option<Interpreter>,
    /// The packages that were in the venv when the run began.
    pub(crate) found_at_start: BTreeSet<PackageName>,
    /// There was a site-packages when the run began.
    pub(crate) was_in_use: bool,
    /// This run has put in a torch that the venv did not have.
    pub(crate) has_installed_torch: bool,
    /// Unmet requirements that uv itself accepts, as under a user's override.
    pub(crate) tolerated: BTreeSet<String>,
    /// The user's own damaged packages, of which there is no clean copy.
    pub(crate) beyond_repair: BTreeSet<PackageName>,
    /// What the checks said, when this is the second look after they failed.
    pub(crate) failed_checks: Option<String>,
    /// Nothing may be run or stored, so a file is hashed only if it is newer than its package.
    pub(crate) is_survey: bool,
    pub(crate) stamps: Stamps,
    pub(crate) unpacked: Unpacked,
    site: OnceCell<Site>,
    needs: OnceCell<Needs>,
    audit: OnceCell<Audit>,
}

impl<'a> Job<'a> {
    pub(crate) fn new(request: Request<'a>, log: &'a Log, events: &'a dyn Fn(Event)) -> Self {
        let (target, base) = inherit::target(&request);
        Self {
            target,
            base,
            stamps: Stamps::default(),
            unpacked: Unpacked::default(),
            request,
            log,
            events,
            report: RefCell::default(),
            receipt: None,
            uv: None,
            indexes: OnceCell::new(),
            python: None,
            found_at_start: BTreeSet::new(),
            was_in_use: false,
            has_installed_torch: false,
            tolerated: BTreeSet::new(),
            beyond_repair: BTreeSet::new(),
            failed_checks: None,
            is_survey: false,
            site: OnceCell::new(),
            needs: OnceCell::new(),
            audit: OnceCell::new(),
        }
    }

    /// Looks at `site` in place of the venv's own packages.
    pub(crate) fn turn_to(&mut self, site: Site) {
        self.forget_disk();
        self.site = self.steadied(site).into();
    }

    /// Starts afresh from what earlier runs have left.
    pub(crate) fn read_records(&mut self) {
        self.forget_disk();
        self.python = None;
        if !self.request.host_is_remote {
            self.receipt = Receipt::read(self.venv());
            self.tolerated = self
                .receipt
                .as_ref()
                .map(|receipt| receipt.tolerated.clone())
                .unwrap_or_default();
        }
    }

    /// A deep run trusts nothing that was hashed before it.
    pub(crate) fn read_stamps(&mut self) {
        self.forget_disk();
        self.stamps = if self.request.deep {
            Stamps::default()
        } else {
            Stamps::read(self.venv())
        };
    }

    /// To be called after anything in the venv has changed.
    pub(crate) fn forget_disk(&mut self) {
        self.site.take();
        self.needs.take();
        if let Some(audit) = self.audit.take() {
            self.stamps = audit.stamps;
        }
    }

    pub(crate) fn venv(&self) -> &'a Venv {
        self.request.venv
    }

    pub(crate) fn profile(&self) -> &'a Profile {
        self.request.profile
    }

    pub(crate) fn site(&self) -> &Site {
        let python = self.python.as_ref();
        self.site.get_or_init(|| {
            python
                .map(|python| self.steadied(Site::read(self.venv().site_packages(python.minor()))))
                .unwrap_or_default()
        })
    }

    fn steadied(&self, mut site: Site) -> Site {
        if let Some(receipt) = &self.receipt {
            receipt.undo_drift(self.venv(), &mut site);
        }
        site
    }

    pub(crate) fn inherits(&self) -> bool {
        self.target
            .torch
            .as_ref()
            .is_some_and(|torch| torch.build.is_inherited())
    }

    /// The venv's own copies of a package, else the inherited one.
    pub(crate) fn importable(&self, name: &PackageName) -> &[Dist] {
        let own = self.site().named(name);
        self.base
            .as_ref()
            .filter(|base| own.is_empty() || base.kept.contains(name))
            .map_or(own, |base| base.site.named(name))
    }

    /// The site-packages that holds torch.
    pub(crate) fn site_of_torch(&self) -> &Site {
        self.base
            .as_ref()
            .map_or_else(|| self.site(), |base| &base.site)
    }

    pub(crate) fn needs(&self) -> &Needs {
        self.needs.get_or_init(|| Needs::of(self))
    }

    pub(crate) fn audit(&self) -> &Audit {
        self.audit.get_or_init(|| audit::run(self))
    }

    /// Keeps what the audit has learnt, so that the next run need not hash it again.
    pub(crate) fn store_stamps(&self) {
        self.audit
            .get()
            .map_or(&self.stamps, |audit| &audit.stamps)
            .write(self.venv());
    }

    pub(crate) fn uv(&self) -> Result<&Uv> {
        self.uv.as_ref().ok_or_else(|| changed_meanwhile("uv"))
    }

    pub(crate) fn python(&self) -> Result<&Interpreter> {
        self.python
            .as_ref()
            .ok_or_else(|| changed_meanwhile("Python"))
    }

    pub(crate) fn indexes(&self) -> &Indexes {
        self.indexes.get_or_init(Indexes::from_settings)
    }

    pub(crate) fn is_skipped(&self, extension: &Extension) -> bool {
        self.request.skip.contains(&extension.name)
    }

    pub(crate) fn is_extension(&self, name: &PackageName) -> bool {
        self.profile()
            .extensions
            .iter()
            .any(|extension| &extension.name.normalized == name)
    }

    /// The profile's packages, and what its installed extensions need besides torch.
    pub(crate) fn requirements(&self) -> Vec<Requirement> {
        let extensions = self
            .profile()
            .extensions
            .iter()
            .filter_map(|extension| self.site().get(&extension.name.normalized));
        let theirs = extensions
            .flat_map(|dist| dist.requirements(&[]))
            .filter(|need| need.name.as_ref() != "torch");
        let pins = self.request.lock.into_iter().flat_map(Lock::pins);
        pins.chain(self.profile().packages.iter().cloned())
            .chain(theirs)
            .filter(|need| !self.is_extension(&need.name))
            .collect()
    }

    /// The torch that the venv has if it will do, else the one that it will get.
    pub(crate) fn torch(&self) -> Option<TorchReport> {
        let wanted = self.target.torch.as_ref()?;
        let installed = self
            .site()
            .torch()
            .filter(|torch| !self.inherits() && torch.objection(wanted).is_none());
        let found = self.base.as_ref().map(|base| base.torch.version.clone());
        let found = found.or(installed
            .as_ref()
            .map(|torch| torch.version.clone().without_local()));
        let build = installed
            .and_then(|torch| torch.build)
            .filter(|_| wanted.build.macos.is_none());
        Some(TorchReport {
            version: wanted
                .version
                .as_ref()
                .map(ToString::to_string)
                .or(found.map(|version| version.to_string())),
            build: build.unwrap_or_else(|| wanted.build.name.clone()),
            device: wanted.device,
        })
    }

    /// The versions of the last good run: the receipt's, else the freeze file's.
    pub(crate) fn remembered_versions(&self) -> BTreeMap<PackageName, Version> {
        match self.receipt.as_ref().filter(|receipt| receipt.complete) {
            Some(receipt) => receipt
                .packages
                .iter()
                .map(|(name, entry)| (name.clone(), entry.version.clone()))
                .collect(),
            None => std::fs::read_to_string(self.venv().freeze_file())
                .unwrap_or_default()
                .lines()
                .filter_map(|line| line.split_once("=="))
                .filter_map(|(name, version)| {
                    Some((name.parse().ok()?, version.trim().parse().ok()?))
                })
                .collect(),
        }
    }

    pub(crate) fn progress(&self, text: &str, done: Option<f64>) {
        (self.events)(Event::Progress {
            text: &redact(text),
            done,
        });
    }

    pub(crate) fn warn(&self, text: &str) {
        let text = redact(text);
        if !self.report.borrow().warnings.contains(&text) {
            (self.events)(Event::Warning(&text));
            self.report.borrow_mut().warnings.push(text);
        }
    }

    pub(crate) fn report_damage(&self, mut found: Vec<Damage>) {
        let known: BTreeSet<_> = self
            .report
            .borrow()
            .damage
            .iter()
            .map(|old| (old.package.clone(), old.path.clone()))
            .collect();
        found.retain(|new| !known.contains(&(new.package.clone(), new.path.clone())));
        (self.events)(Event::Damage(&found));
        self.report.borrow_mut().damage.extend(found);
    }
}

fn changed_meanwhile(what: &str) -> Error {
    Error::new(
        ErrorKind::ChangedMeanwhile,
        format!("{what} is needed after all: the venv changed during this run"),
        "run the command again",
    )
}
