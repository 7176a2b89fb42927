//! Reads any Python environment for `doctor`, with the audit of `up`. It writes nothing, and imports nothing from it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use pep508_rs::PackageName;
use serde::Deserialize;
use torchup_base::{Error, ErrorKind, Log, Result, files, process};
use torchup_host::Host;
use torchup_host::environment::{Environment, Package, Python, Unmet};
use torchup_profile::{Device, Origin, Profile};

use crate::job::Job;
use crate::python::Interpreter;
use crate::site::{Dist, Gap, Site, record};
use crate::venv::moved;
use crate::{Receipt, Request, Venv};

#[derive(Deserialize)]
struct Folders {
    user: PathBuf,
    own: Vec<PathBuf>,
}

/// `program` is the interpreter as it is started: a venv's is a link.
pub fn survey(program: &Path, host: &Host, deep: bool) -> Result<Environment> {
    let venv = Venv::at(program.parent().and_then(Path::parent))?;
    let is_venv = venv.is_venv();
    if is_venv {
        venv.require_usable()?;
    }
    // By its real path, Python is not the venv's, and so runs none of its files.
    let base = program.canonicalize().unwrap_or_else(|_| program.into());
    let python = Interpreter::query(&base).ok_or_else(|| {
        Error::new(
            ErrorKind::BrokenVenv,
            format!("{} does not run as Python", program.display()),
            "reinstall that Python",
        )
    })?;
    let receipt = Receipt::read(&venv);
    let folders = folders(&base, is_venv.then_some(&venv), &python, receipt.as_ref());
    let sites: Vec<_> = folders.iter().cloned().map(Site::read).collect();
    let visible = visible_dists(&sites);

    let mut profile = Profile::from_toml(
        Origin::File(program.into()),
        None,
        "packages = []",
        torchup_base::Settings::of_process(),
    )?;
    let stored = receipt
        .as_ref()
        .and_then(|receipt| receipt.stored_profile().ok());
    let torch = stored.as_ref().and_then(|stored| stored.torch.as_ref());
    let names = visible
        .iter()
        .map(|dist| dist.name.as_ref())
        .chain(torch.map(|_| "torch"));
    profile.packages = stored
        .iter()
        .flat_map(|stored| stored.packages.clone())
        .chain(names.filter_map(|name| name.parse().ok()))
        .collect();
    let request = Request {
        deep,
        dry_run: true,
        ..Request::new(&profile, host, &venv)
    };
    let (log, events) = (
        Log::new(torchup_base::Settings::of_process(), "doctor"),
        |_: crate::Event| {},
    );
    let mut job = Job::new(request, &log, &events);
    job.read_records();
    job.read_stamps();
    (job.is_survey, job.python) = (true, Some(python.clone()));

    let build = receipt
        .as_ref()
        .and_then(|receipt| receipt.torch_build.as_ref());
    let mut environment = Environment {
        program: program.into(),
        python: Python {
            version: python.version().to_string(),
            machine: python.markers.platform_machine().into(),
            has_headers: python.has_headers(),
        },
        venv_fault: is_venv.then(|| venv_fault(&job)).flatten(),
        is_venv,
        is_all_hashed: deep,
        is_for_cpu: torch.is_some_and(|torch| torch.device_on(host, build) == Device::Cpu),
        torch_build: sites
            .iter()
            .find_map(Site::torch)
            .and_then(|torch| torch.build),
        folders,
        ..Environment::default()
    };
    job.turn_to(Site {
        dists: visible,
        ..Site::default()
    });
    environment.unmet = unmet(&job, sites.first().filter(|_| is_venv));
    for (index, site) in sites.into_iter().enumerate() {
        add_packages(&mut job, site, is_venv && index == 0, &mut environment);
    }
    environment.packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(environment)
}

fn folders(
    base: &Path,
    venv: Option<&Venv>,
    python: &Interpreter,
    receipt: Option<&Receipt>,
) -> Vec<PathBuf> {
    let sees_system = |venv: &Venv| {
        venv.config()
            .unwrap_or_default()
            .get("include-system-site-packages")
            .is_some_and(|value| value == "true")
    };
    let of_base = || {
        let mut command = Command::new(base);
        command.args([
            "-I",
            "-S",
            "-B",
            "-c",
            include_str!("../python/describe_folders.py"),
        ]);
        let Folders { user, own } = serde_json::from_str(&process::capture_stdout(
            &mut command,
            Duration::from_secs(30),
        )?)
        .ok()?;
        Some([vec![user], own].concat())
    };
    let inherited = receipt
        .and_then(|receipt| receipt.inherited.clone())
        .into_iter()
        .flat_map(|inherited| inherited.folders);
    let system = venv
        .is_none_or(sees_system)
        .then(of_base)
        .flatten()
        .into_iter()
        .flatten();
    venv.map(|venv| venv.site_packages(python.minor()))
        .into_iter()
        .chain(inherited)
        .chain(system)
        .filter(|folder| folder.is_dir())
        .collect()
}

/// Of each name, the one that an import finds.
fn visible_dists(sites: &[Site]) -> Vec<Dist> {
    let mut visible = BTreeMap::new();
    for site in sites {
        let eggs = site
            .entries
            .iter()
            .filter_map(|name| Dist::of_egg_info(&site.path.join(name)));
        for dist in site.dists.iter().rev().cloned().chain(eggs) {
            visible.entry(dist.name.clone()).or_insert(dist);
        }
    }
    visible.into_values().collect()
}

fn venv_fault(job: &Job) -> Option<String> {
    let (minors, own) = (job.venv().site_minors(), job.python.as_ref()?.minor());
    let of_another = minors.first().filter(|_| !minors.contains(&own));
    let exchanged = of_another.map(|minor| {
        format!("its packages are for Python 3.{minor}, and its Python is now 3.{own}")
    });
    exchanged.or_else(|| {
        Some(format!(
            "it was moved or copied from {}, which its scripts still start",
            moved::former_place(job)?.display()
        ))
    })
}

/// In a venv, only what its profile and its own packages ask for.
fn unmet(job: &Job, own: Option<&Site>) -> Vec<Unmet> {
    let is_own = |asker: &PackageName| own.is_none_or(|site| site.get(asker).is_some());
    // An address cannot be compared without uv.
    let gaps = job.needs().gaps.iter().filter(|gap| {
        gap.demand
            .as_ref()
            .map_or(!gap.is_debatable, |(asker, _)| is_own(asker))
    });
    let demand = |gap: &Gap| {
        gap.demand
            .clone()
            .map(|(asker, requirement)| (asker.to_string(), requirement))
    };
    gaps.map(|gap| Unmet {
        name: gap.name.to_string(),
        demand: demand(gap),
        text: gap.text.clone(),
    })
    .collect()
}

/// conda and a system's package manager rewrite files and leave RECORD as it was, so theirs are not audited.
fn add_packages(job: &mut Job, mut site: Site, is_the_venvs: bool, environment: &mut Environment) {
    let is_audited = |dist: &Dist| match std::fs::read_to_string(dist.folder.join("INSTALLER")) {
        Ok(installer) => is_the_venvs || ["pip", "uv"].contains(&installer.trim()),
        Err(_) => is_the_venvs,
    };
    let all = visible_dists(std::slice::from_ref(&site));
    site.dists.retain(is_audited);
    if !is_the_venvs {
        site.entries.clear();
        job.receipt = None;
    }
    job.turn_to(site);
    let (site, audit) = (job.site(), job.audit());
    environment.files += audit.files;
    let strays = audit
        .strays
        .iter()
        .filter(|stray| stray.breaks)
        .map(|stray| (site.path.join(&stray.name), stray.effect.clone()));
    let bytecode = audit
        .bad_bytecode
        .iter()
        .map(|file| (site.path.join(file), "is corrupt".into()));
    environment.strays.extend(strays.chain(bytecode));
    for dist in all {
        if environment.get(dist.name.as_ref()).is_some() {
            continue;
        }
        let audited = site
            .dists
            .iter()
            .position(|other| other.folder == dist.folder)
            .map(|index| &audit.records[index]);
        let unaudited = audited
            .is_none()
            .then(|| record::read(&dist.folder).unwrap_or_default());
        let paths = audited
            .or(unaudited.as_ref())
            .into_iter()
            .flatten()
            .map(|entry| Path::new(&entry.path));
        let is_library = |path: &&Path| {
            files::name_of(path).ends_with(".so") || files::name_of(path).contains(".so.")
        };
        // Many sites add their own certificates to each package's bundle.
        let damage = audit
            .damaged
            .get(&dist.name)
            .into_iter()
            .flatten()
            .filter(|damage| !damage.path.ends_with("cacert.pem"));
        environment.packages.push(Package {
            name: dist.name.to_string(),
            site: site.path.clone(),
            libraries: paths
                .filter(is_library)
                .map(|path| site.path.join(path))
                .collect(),
            damage: damage
                .map(|damage| (damage.path.clone(), damage.problem.clone()))
                .collect(),
            is_overwritten: audit.shared.iter().any(|(name, _)| *name == dist.name),
            version: dist.version,
        });
    }
}
