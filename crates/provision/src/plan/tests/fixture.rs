//! Builds specs and states in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use torchup_base::Settings;
use torchup_host::Host;
use torchup_profile::{Origin, Profile};
use torchup_venv::audit::OwnedFault;
use torchup_venv::site::record::Entry;
use torchup_venv::site::{Dist, InstalledTorch, Site};
use torchup_venv::{BaseEnv, ConsoleScript, Interpreter, Layout, Problem, Venv, VenvConfig};

use crate::extension::CacheKey;
use crate::plan::{Action, Plan, plan};
use crate::request::Request;
use crate::spec::{Spec, TorchSource};
use crate::state::{RunNotes, State, UvSearch};
use crate::uv::UvProgram;

pub(super) const APP: &str = "packages = [\"app==1.0\"]";
pub(super) const TORCH: &str = "[torch]\nversion = \"2.13.0\"";

pub(super) struct Fixture {
    pub(super) spec: Spec,
    pub(super) state: State,
}

impl Fixture {
    /// Makes a machine with an H100 and nothing else: no uv, no Python and no venv.
    pub(super) fn bare(profile: &str) -> Self {
        let spec = spec_of(profile);
        Self {
            state: State::remote(&spec, RunNotes::default()),
            spec,
        }
    }

    /// Makes a machine with uv, and with a sound but empty venv on Python 3.12.
    pub(super) fn empty_venv(profile: &str) -> Self {
        let mut fixture = Self::bare(profile);
        fixture.state.notes.uv = UvSearch::Found(UvProgram {
            path: "/bin/uv".into(),
            version: "0.13.0".parse().unwrap(),
        });
        let snapshot = &mut fixture.state.snapshot;
        snapshot.python = Some(python(12));
        snapshot.site.path = snapshot.venv.site_packages(12);
        snapshot.layout = Layout {
            exists: true,
            config: Some(VenvConfig {
                minor: Some(12),
                has_home: true,
                ..VenvConfig::default()
            }),
            python: Some(python(12)),
            site_minors: vec![12],
            ..Layout::default()
        };
        fixture
    }

    /// Makes a finished venv with `app`, which needs `lib`.
    pub(super) fn with_app() -> Self {
        let mut fixture = Self::empty_venv(APP);
        fixture.install("app", "1.0", &["lib"]);
        fixture.install("lib", "1.0", &[]);
        fixture.write_records();
        fixture
    }

    pub(super) fn change_profile(&mut self, profile: &str) {
        self.spec = spec_of(profile);
    }

    pub(super) fn install(&mut self, name: &str, version: &str, requires: &[&str]) -> &mut Dist {
        self.uninstall(name);
        let snapshot = &mut self.state.snapshot;
        let mut dist = dist(name, version, requires);
        dist.folder = snapshot
            .site
            .path
            .join(format!("{name}-{version}.dist-info"));
        let index = snapshot
            .site
            .dists
            .partition_point(|other| other.name < dist.name);
        let entry = Entry {
            path: format!("{name}/__init__.py"),
            sha256: None,
            size: None,
        };
        snapshot.audit.records.insert(index, Some(vec![entry]));
        snapshot.audit.files += 1;
        snapshot.site.dists.insert(index, dist);
        &mut snapshot.site.dists[index]
    }

    pub(super) fn install_torch(&mut self, version: &str, build: &str) {
        self.install("torch", version, &[]);
        self.state.snapshot.site.torch = Some(InstalledTorch {
            version: version.parse().unwrap(),
            build: Some(build.into()),
        });
    }

    pub(super) fn uninstall(&mut self, name: &str) {
        let snapshot = &mut self.state.snapshot;
        if let Some(index) = snapshot
            .site
            .dists
            .iter()
            .position(|dist| dist.name.as_ref() == name)
        {
            snapshot.site.dists.remove(index);
            snapshot.audit.records.remove(index);
        }
    }

    /// Marks a file as changed. `matching_owner` is another package whose copy it now holds.
    pub(super) fn damage(&mut self, owner: &str, path: &str, matching_owner: Option<&str>) {
        self.state.snapshot.audit.faults.push(OwnedFault {
            owner: owner.parse().unwrap(),
            path: path.into(),
            problem: Problem::Changed,
            matching_owner: matching_owner.map(|name| name.parse().unwrap()),
        });
    }

    /// Makes the spec inherit a torch that comes with `torchrun`.
    pub(super) fn inherit(&mut self) {
        let torch = InstalledTorch {
            version: "2.8.0".parse().unwrap(),
            build: Some("cu130".into()),
        };
        let script = ConsoleScript {
            package: "torch".parse().unwrap(),
            entry_point: "torch.distributed.run:main".into(),
        };
        let base = BaseEnv {
            program: "/opt/bin/python".into(),
            python: python(12),
            folders: vec!["/opt/site".into()],
            site: Site {
                dists: vec![dist("torch", "2.8.0", &[])],
                ..Site::default()
            },
            torch,
            protected: BTreeSet::from(["torch".parse().unwrap()]),
            scripts: BTreeMap::from([("torchrun".into(), script)]),
        };
        self.spec.torch = TorchSource::Inherit {
            target: self.spec.torch_target().unwrap().clone(),
            base: Some(Box::new(base)),
        };
    }

    /// Works the extensions' keys out again, as a new look at the venv would.
    pub(super) fn update_keys(&mut self) {
        for extension in &self.spec.profile.extensions {
            let state = self
                .state
                .extensions
                .get_mut(&extension.name.normalized)
                .unwrap();
            state.key = CacheKey::new(&self.spec, &self.state.snapshot, extension);
        }
    }

    /// Stores the freeze file and the receipt that the plan asks for.
    pub(super) fn write_records(&mut self) {
        let plan = self.plan();
        let records = &mut self.state.snapshot.records;
        for action in plan.actions() {
            match action {
                Action::WriteFreeze { text, .. } => {
                    records.freeze_bytes = Some(text.clone().into())
                }
                Action::WriteReceipt { receipt, .. } => {
                    records.receipt_bytes = Some(receipt.to_json().unwrap().into());
                    records.receipt = Some(*receipt.clone());
                }
                _ => {}
            }
        }
    }

    pub(super) fn plan(&self) -> Plan {
        plan(&self.spec, &self.state)
    }

    pub(super) fn plan_as_json(&self) -> Vec<Value> {
        let list = self.plan().to_list();
        list.iter()
            .map(|action| serde_json::to_value(action).unwrap())
            .collect()
    }

    /// Returns the names of the planned actions, in order.
    pub(super) fn action_names(&self) -> Vec<String> {
        let actions = self.plan_as_json();
        actions
            .iter()
            .map(|action| action["action"].as_str().unwrap().into())
            .collect()
    }

    /// Returns the planned action of this name, as `--json` shows it.
    #[track_caller]
    pub(super) fn action(&self, name: &str) -> Value {
        let actions = self.plan_as_json();
        match actions.iter().find(|action| action["action"] == name) {
            Some(action) => action.clone(),
            None => panic!("{name} is not among {:?}", self.action_names()),
        }
    }

    pub(super) fn plans(&self, name: &str) -> bool {
        self.action_names().iter().any(|planned| planned == name)
    }

    pub(super) fn in_site(&self, path: &str) -> PathBuf {
        self.state.snapshot.site.path.join(path)
    }
}

fn spec_of(profile: &str) -> Spec {
    let settings = Settings::from_variables(&[
        ("HOME", "/nonexistent"),
        ("TORCHUP_TORCH_INDEX", "https://me:secret@mirror.example"),
    ]);
    let host: Host = serde_json::from_value(json!({
        "os": "linux", "arch": "x86_64", "glibc": "2.39", "driver": "580.65",
        "gpus": [{"vendor": "nvidia", "name": "NVIDIA H100", "arch": "sm_90"}],
    }))
    .unwrap();
    let profile =
        Profile::from_toml(Origin::File("/p.toml".into()), None, profile, &settings).unwrap();
    let venv = Venv::at(Some(Path::new("/nonexistent/venv")), &settings).unwrap();
    Spec::new(&Request::new(&settings, &profile, &host, &venv)).unwrap()
}

pub(super) fn dist(name: &str, version: &str, requires: &[&str]) -> Dist {
    let requires = requires.iter().map(|&line| line.to_owned()).collect();
    let mut dist = Dist::from_metadata(name.parse().unwrap(), version.parse().unwrap(), requires);
    dist.installed_ms = Some(1_000_000);
    dist
}

pub(super) fn python(minor: u64) -> Interpreter {
    serde_json::from_value(json!({
        "executable": format!("/usr/bin/python3.{minor}"),
        "include": "/usr/include",
        "free_threaded": false,
        "markers": {
            "implementation_name": "cpython",
            "implementation_version": format!("3.{minor}.1"),
            "os_name": "posix",
            "platform_machine": "x86_64",
            "platform_python_implementation": "CPython",
            "platform_release": "6.8",
            "platform_system": "Linux",
            "platform_version": "1",
            "python_full_version": format!("3.{minor}.1"),
            "python_version": format!("3.{minor}"),
            "sys_platform": "linux",
        },
    }))
    .unwrap()
}
