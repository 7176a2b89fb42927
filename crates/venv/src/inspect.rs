//! Reads any Python environment for `doctor`, with the same snapshot and audit that `up` uses.
//! It runs none of the environment's own code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use torchup_base::{Error, ErrorKind, Result, Settings, files, process};
use torchup_host::Host;
use torchup_profile::{Device, Profile, Requirement};

use crate::audit::{Arrivals, Audit, AuditOptions, Depth, KnownPrograms, Stamps, Trust};
use crate::environment::{InspectedEnvironment, LooseFile, Package, Python};
use crate::findings::{Findings, SharedFiles};
use crate::graph::{DependencyGraph, ImportPath, Roots, TorchRoot, Unsatisfied};
use crate::interpreter::Interpreter;
use crate::layout::Layout;
use crate::overrides::{self, Basis};
use crate::receipt::{Receipt, Records};
use crate::site::{Dist, Site, record};
use crate::snapshot::Snapshot;
use crate::venv::Venv;

const DEADLINE: Duration = Duration::from_secs(30);

/// One folder that the interpreter imports from.
struct Folder {
    /// All of its packages, the newest of each name.
    packages: Vec<Dist>,
    /// The packages that were audited.
    site: Site,
    audit: Audit,
}

/// Inspects the environment of `program`, which is the interpreter as it is started: a venv's is
/// a link. At [`Depth::Full`], every file is hashed.
pub fn inspect_environment(
    program: &Path,
    host: &Host,
    settings: &Settings,
    depth: Depth,
) -> Result<InspectedEnvironment> {
    let venv = Venv::at(program.ancestors().nth(2), settings)?;
    let is_venv = venv.is_venv();
    if is_venv {
        venv.require_usable()?;
    }
    // Started by its real path, Python is not the venv's, and so runs none of the venv's files.
    let real_program = program.canonicalize().unwrap_or_else(|_| program.into());
    let Some(python) = Interpreter::query(&real_program) else {
        return Err(Error::new(
            ErrorKind::BrokenVenv,
            format!("{} does not run as Python", program.display()),
            "reinstall that Python",
        ));
    };
    let known = match depth {
        Depth::Glance => Stamps::read(&venv, settings),
        Depth::Full => Stamps::default(),
    };
    let options = AuditOptions {
        depth,
        trust: Trust::RunNothing,
        known: &known,
        arrivals: &Arrivals::default(),
    };
    let snapshot = if is_venv {
        let records = Records::read(&venv);
        let layout = Layout::read(&venv, records.receipt.as_ref(), &[&python]);
        Snapshot::take(&venv, records, layout, Some(python.clone()), options)
    } else {
        Snapshot::absent(&venv)
    };

    let outside_folders = outside_folders(&snapshot, &real_program);
    let venv_fault = venv_fault(&snapshot, &python);
    let receipt = snapshot.records.receipt;
    // A stored profile that cannot be read only leaves fewer requirements to check.
    let profile = receipt
        .as_ref()
        .and_then(|receipt| receipt.stored_profile(settings).ok());

    let mut folders = Vec::new();
    let has_own_folder = snapshot.site.path.is_dir();
    if has_own_folder {
        folders.push(Folder {
            packages: newest_of_each(&snapshot.site),
            site: snapshot.site,
            audit: snapshot.audit,
        });
    }
    for path in outside_folders {
        folders.push(read_outside_folder(path, &python, options));
    }

    let accepted = match &receipt {
        Some(receipt) => {
            let is_project = profile
                .as_ref()
                .is_some_and(|profile| profile.project.is_some());
            Basis::new(settings, receipt.lock.is_some() || is_project)
                .still_accepted(&receipt.overrides)
        }
        None => BTreeSet::new(),
    };
    let mut graph = graph_of_all(&folders, &python, profile.as_ref(), &accepted);
    if is_venv && receipt.is_none() && !graph.unsatisfied.is_empty() {
        let overridden = overrides::named_by_project(&venv);
        graph
            .unsatisfied
            .retain(|one| !overridden.contains(&one.name));
    }
    let own_site = if has_own_folder {
        Some(&folders[0].site)
    } else {
        None
    };
    graph
        .unsatisfied
        .retain(|one| is_worth_reporting(one, own_site));

    let torch = folders.iter().find_map(|folder| folder.site.torch.as_ref());
    let mut environment = InspectedEnvironment {
        program: program.into(),
        python: Python {
            version: python.version().to_string(),
            machine: python.markers.platform_machine().into(),
            has_headers: python.has_headers(),
        },
        venv_fault,
        is_venv,
        is_all_hashed: depth == Depth::Full,
        is_for_cpu: is_for_cpu(profile.as_ref(), receipt.as_ref(), host),
        torch_build: torch.and_then(|torch| torch.build.clone()),
        ..InspectedEnvironment::default()
    };
    for folder in &folders {
        add_folder(&mut environment, folder, &graph);
    }
    environment.packages.sort_by(|a, b| a.name.cmp(&b.name));
    environment.unsatisfied = graph.unsatisfied;
    Ok(environment)
}

/// Returns the folders outside the venv that the interpreter imports from, in order.
fn outside_folders(snapshot: &Snapshot, real_program: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if let Some(receipt) = snapshot.receipt()
        && let Some(inherited) = &receipt.inherited
    {
        folders.extend(inherited.folders.iter().cloned());
    }
    let config = snapshot.layout.config.as_ref();
    if config.is_none_or(|config| config.sees_system_packages)
        && let Some(system) = query_system_folders(real_program)
    {
        folders.push(system.user);
        folders.extend(system.own);
    }
    folders.retain(|folder| folder.is_dir());
    folders
}

/// The answer of `describe_folders.py`.
#[derive(Deserialize)]
struct SystemFolders {
    user: PathBuf,
    own: Vec<PathBuf>,
}

fn query_system_folders(program: &Path) -> Option<SystemFolders> {
    let mut command = Command::new(program);
    command.args([
        "-I",
        "-S",
        "-B",
        "-c",
        include_str!("../python/describe_folders.py"),
    ]);
    serde_json::from_str(&process::capture_stdout(&mut command, DEADLINE)?).ok()
}

/// conda and system package managers rewrite files and leave RECORD as it was. So outside a venv,
/// only what pip or uv installed is audited, and no file counts as stray.
fn read_outside_folder(path: PathBuf, python: &Interpreter, options: AuditOptions) -> Folder {
    let mut site = Site::read(path);
    let packages = newest_of_each(&site);
    site.entries.clear();
    site.dists.retain(
        |dist| match fs::read_to_string(dist.folder.join("INSTALLER")) {
            Ok(installer) => matches!(installer.trim(), "pip" | "uv"),
            Err(_) => false,
        },
    );
    Folder {
        packages,
        audit: Audit::run(&site, python, None, &KnownPrograms::default(), options),
        site,
    }
}

fn newest_of_each(site: &Site) -> Vec<Dist> {
    let mut by_name = BTreeMap::new();
    for dist in &site.dists {
        by_name.insert(dist.name.clone(), dist.clone());
    }
    for entry in &site.entries {
        if let Some(dist) = Dist::from_egg_info(&site.path.join(entry)) {
            by_name.entry(dist.name.clone()).or_insert(dist);
        }
    }
    by_name.into_values().collect()
}

/// Follows the requirements of the profile, and of every package that can be imported.
fn graph_of_all(
    folders: &[Folder],
    python: &Interpreter,
    profile: Option<&Profile>,
    overrides: &BTreeSet<String>,
) -> DependencyGraph {
    let mut importable = BTreeMap::new();
    for dist in folders.iter().flat_map(|folder| &folder.packages) {
        importable.entry(&dist.name).or_insert(dist);
    }

    let mut packages: Vec<Requirement> = Vec::new();
    let mut names: Vec<&str> = importable.keys().map(|name| name.as_ref()).collect();
    if let Some(profile) = profile {
        packages.clone_from(&profile.packages);
        // Those that are there are among the importable ones.
        packages.retain(|package| !profile.may_lack(&package.name));
        if profile.torch.is_some() {
            names.push("torch");
        }
    }
    packages.extend(names.iter().filter_map(|name| name.parse().ok()));

    let site = Site {
        dists: importable.into_values().cloned().collect(),
        ..Site::default()
    };
    let roots = Roots {
        torch: TorchRoot::None,
        packages: &packages,
        extensions: &BTreeSet::new(),
        project: profile.and_then(|profile| site.project_name(profile)),
        overrides,
    };
    let path = ImportPath {
        site: &site,
        base: None,
        markers: Some(&python.markers),
    };
    DependencyGraph::new(&roots, path)
}

/// In a venv, only what its profile and its own packages ask for is reported.
fn is_worth_reporting(unsatisfied: &Unsatisfied, own_site: Option<&Site>) -> bool {
    match &unsatisfied.demand {
        Some(demand) => own_site.is_none_or(|site| site.get(&demand.by).is_some()),
        // The profile asks for a URL, which cannot be compared without uv.
        None => !unsatisfied.may_be_overridden,
    }
}

fn venv_fault(snapshot: &Snapshot, python: &Interpreter) -> Option<String> {
    let layout = &snapshot.layout;
    let own = python.minor();
    if let Some(minor) = layout.site_minors.first()
        && !layout.site_minors.contains(&own)
    {
        return Some(format!(
            "its packages are for Python 3.{minor}, and its Python is now 3.{own}"
        ));
    }
    match &layout.former_place {
        Some(place) => Some(format!(
            "it was moved or copied from {}, which its scripts still start",
            place.display()
        )),
        // Other tools can make a venv without activation scripts, and it works all the same.
        None if snapshot.records.receipt.is_none() && layout.lacks_only_activate() => None,
        None => layout.describe_faulty_parts(),
    }
}

fn is_for_cpu(profile: Option<&Profile>, receipt: Option<&Receipt>, host: &Host) -> bool {
    let Some(torch) = profile.and_then(|profile| profile.torch.as_ref()) else {
        return false;
    };
    let build = receipt.and_then(|receipt| receipt.torch_build.as_ref());
    torch.device_on(host, build) == Device::Cpu
}

/// Adds the packages of `folder` that no earlier folder hides.
fn add_folder(environment: &mut InspectedEnvironment, folder: &Folder, graph: &DependencyGraph) {
    let site = &folder.site.path;
    let findings = Findings::new(&folder.audit, graph, SharedFiles::RestoreCritical);
    environment.folders.push(site.clone());
    environment.files += folder.audit.files;
    environment
        .dead_paths
        .extend_from_slice(&folder.audit.dead_paths);
    for damage in findings.unowned_damage() {
        environment.loose_files.push(LooseFile {
            path: site.join(damage.path),
            problem: damage.problem,
        });
    }
    for dist in &folder.packages {
        if environment.get(dist.name.as_ref()).is_some() {
            continue;
        }
        let mut damage = findings
            .damaged
            .get(&dist.name)
            .cloned()
            .unwrap_or_default();
        // Many sites add their own certificates to each package's bundle.
        damage.retain(|damage| !damage.path.ends_with("cacert.pem"));
        environment.packages.push(Package {
            name: dist.name.to_string(),
            version: dist.version.clone(),
            site: site.clone(),
            libraries: shared_libraries(folder, dist),
            damage,
            is_overwritten: findings.ceded.contains_key(&dist.name),
        });
    }
}

fn shared_libraries(folder: &Folder, dist: &Dist) -> Vec<PathBuf> {
    let mut audited = folder.audit.entries(&folder.site);
    let unaudited;
    let entries = match audited.find(|(other, _)| other.folder == dist.folder) {
        Some((_, entries)) => entries,
        None => {
            // A package from conda or the system need not have a RECORD.
            unaudited = record::read(&dist.folder).unwrap_or_default();
            &unaudited
        }
    };
    let mut libraries = Vec::new();
    for entry in entries {
        let name = files::name_of(Path::new(&entry.path));
        if name.ends_with(".so") || name.contains(".so.") {
            libraries.push(folder.site.path.join(&entry.path));
        }
    }
    libraries
}
