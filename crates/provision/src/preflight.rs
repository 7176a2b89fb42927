//! Finds everything that would stop a plan, all at once and before any download.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use torchup_base::text::{human_bytes, shell_word};
use torchup_base::{Error, ErrorKind, Result, files};
use torchup_host::resources::{self, Disk};
use torchup_host::toolchain;
use torchup_profile::{Device, Extension, Source, is_package_folder};
use torchup_venv::Snapshot;
use walkdir::WalkDir;

use crate::extension::{self, HOW_TO_GET_CXX};
use crate::plan::{Action, Plan};
use crate::python::how_to_install;
use crate::spec::{Spec, conflict_with_base};
use crate::state::{State, UvSearch};
use crate::uv::{minimum_version, no_uv, uv_in_wheelhouse};
use crate::{in_use, package_rules};

/// Even the smallest change needs this much space.
const MIN_FREE_BYTES: u64 = 1 << 20;
/// An installation is about this many times as large as its wheels.
const UNPACKED_RATIO: u64 = 2;

pub(crate) struct PreflightSummary {
    pub(crate) text: String,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn check(spec: &Spec, state: &State, plan: &Plan) -> Result<PreflightSummary> {
    let snapshot = &state.snapshot;
    let mut problems = lock_problems(spec);
    problems.extend(spec.problems.iter().cloned());
    let mut summary = PreflightSummary {
        text: describe_machine(spec, snapshot),
        warnings: Vec::new(),
    };

    let device = spec
        .torch_target()
        .map_or(Device::Cpu, |torch| torch.device);
    if device != Device::Cpu {
        for warning in &spec.host.warnings {
            summary
                .warnings
                .push(format!("{}: {}", warning.cause, warning.fix));
        }
    }
    if device == Device::Rocm
        && !spec.is_remote
        && !spec.gpu_is_absent
        && !is_amd_login_node(spec)
        && let Some(finding) = torchup_host::amd_access(&spec.settings)
    {
        problems.push(finding.to_error());
    }
    if plan.installs() && spec.is_remote {
        summary.warnings.extend(
            missing_sources(spec)
                .iter()
                .map(|problem| problem.message.clone()),
        );
    } else if plan.installs() {
        problems.extend(missing_sources(spec));
    }
    if plan.installs() || plan.builds().next().is_some() {
        let objections = package_rules::judge(spec, &snapshot.site);
        problems.extend(objections.problems);
        summary.warnings.extend(objections.warnings);
    }
    for action in plan.actions() {
        problems.extend(action_problems(spec, state, action));
    }

    if !spec.is_remote && plan.has_work() {
        if let Some(format) = snapshot.records.newer_format() {
            // The receipt would otherwise be taken for garbled, and overwritten.
            let file = spec.venv.receipt_file();
            problems.push(Error::new(
                ErrorKind::NewerReceipt,
                format!(
                    "{} has format {format}, from a later torchup",
                    file.display()
                ),
                "update torchup, or delete that file",
            ));
        }
        let cache = uv_cache_dir(spec, state, plan);
        problems.extend(unwritable_folders(spec, plan, &cache));
        problems.extend(full_disks(spec, snapshot, plan, &cache));
        if let Some(disk) = resources::disk(spec.venv.path()) {
            summary.text += &format!(", {} free", human_bytes(disk.free_bytes));
        }
        if plan.changes_files() {
            summary.warnings.extend(in_use::warning(&spec.venv));
        }
        if spec.profile.torch.is_some() && toolchain::cxx(&spec.settings).is_none() {
            let warning =
                format!("there is no C++ compiler, which torch.compile needs: {HOW_TO_GET_CXX}");
            summary.warnings.push(warning);
        }
    }

    // Several folders can be blocked by one and the same parent.
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.message.clone()));
    match Error::all(problems) {
        Some(error) => Err(error),
        None => Ok(summary),
    }
}

/// Finds the folders and files that a project's packages come from, and that are not there.
pub(crate) fn missing_sources(spec: &Spec) -> Vec<Error> {
    if spec.project().is_none() && spec.profile.unnamed.is_empty() {
        return Vec::new();
    }
    let mut problems = Vec::new();
    for path in spec.profile.local_sources() {
        if path.is_file() || is_package_folder(&path) {
            continue;
        }
        let mut problem = "has no pyproject.toml or setup.py";
        let mut fix = "run `git submodule update --init --recursive` if it is a submodule";
        if !path.exists() {
            problem = "does not exist";
            fix = "correct the path, give only the package's name, or run `git submodule update --init --recursive`";
        }
        problems.push(Error::new(
            ErrorKind::NoSource,
            format!("a package comes from {}, which {problem}", path.display()),
            fix,
        ));
    }
    problems
}

fn is_amd_login_node(spec: &Spec) -> bool {
    spec.profile.cluster.gpu_arch.is_some()
        && !torchup_host::system_path(&spec.settings, "/dev/kfd").exists()
}

fn describe_machine(spec: &Spec, snapshot: &Snapshot) -> String {
    let host = &spec.host;
    if let Some(torch) = spec.expected_torch(&snapshot.site) {
        match (torch.device, &host.driver) {
            (Device::Cuda, Some(driver)) if spec.inherits() => return format!("driver {driver}"),
            (Device::Cuda, Some(driver)) => return format!("driver {driver} runs {}", torch.build),
            (Device::Rocm, _) if !spec.inherits() => {
                return format!(
                    "{} has kernels for {}",
                    torch.build,
                    host.gfx_targets().join(", ")
                );
            }
            _ => {}
        }
    }
    format!("{} {}", host.os, host.arch)
}

fn lock_problems(spec: &Spec) -> Vec<Error> {
    let Some(lock) = spec.lock() else {
        return Vec::new();
    };
    if let Some(problem) = lock.wrong_platform(&spec.host) {
        return vec![problem];
    }
    let mut problems = lock.incompatibilities(&spec.host, spec.torch_target());
    // A bundle brings its own copies of the sources, and a rollback builds nothing.
    if lock.sources.is_some() || spec.generation().is_some() {
        return problems;
    }
    for extension in &spec.profile.extensions {
        if !spec.is_skipped(extension)
            && !extension.editable
            && let Source::Path { path } = &extension.source
            && let Some(locked) = lock.extension(&extension.name.normalized)
            && let Ok(revision) = extension::fingerprint(path, &spec.settings)
            && revision != locked.revision
        {
            problems.push(Error::new(
                ErrorKind::ChecksumMismatch,
                format!("{} has changed since it was locked", path.display()),
                "restore it, or run `torchup lock` again",
            ));
        }
    }
    problems
}

/// Returns what an action would lack on this machine.
fn action_problems(spec: &Spec, state: &State, action: &Action) -> Vec<Error> {
    match action {
        Action::FetchUv if !spec.is_remote => Vec::from_iter(cannot_fetch_uv(spec)),
        Action::InstallPython { .. } => Vec::from_iter(cannot_fetch_python(spec, state)),
        Action::Install(_) | Action::Remove { .. } => conflicts_with_base(spec),
        Action::Build(build) => {
            let extension = spec
                .extension(&build.name)
                .expect("the plan was made from this spec");
            let mut problems = Vec::from_iter(wrong_torch_for(spec, &state.snapshot, extension));
            if !spec.is_remote && !build.cached {
                problems.extend(extension::build_problems(spec, &state.snapshot, extension));
            }
            problems
        }
        _ => Vec::new(),
    }
}

fn cannot_fetch_uv(spec: &Spec) -> Option<Error> {
    if !spec.offline || uv_in_wheelhouse(spec.wheelhouse.as_ref(), &spec.host).is_some() {
        return None;
    }
    let minimum = minimum_version();
    Some(no_uv(&format!(
        "offline, and neither PATH nor a wheelhouse has uv {minimum} or later"
    )))
}

fn cannot_fetch_python(spec: &Spec, state: &State) -> Option<Error> {
    let no_python = state.no_python.as_ref()?;
    let mirror = spec.settings.text("UV_PYTHON_INSTALL_MIRROR");
    let barrier = if matches!(
        spec.settings.text("UV_PYTHON_DOWNLOADS"),
        Some("never" | "false" | "0")
    ) {
        "UV_PYTHON_DOWNLOADS forbids a download"
    } else if spec.offline && !mirror.is_some_and(|url| url.starts_with("file:")) {
        "offline, none can be downloaded"
    } else {
        return None;
    };
    let kind = if no_python.lacks_only_headers() {
        ErrorKind::PythonHeadersMissing
    } else {
        ErrorKind::NoPython
    };
    let fix = how_to_install(spec, &state.snapshot.records, &state.snapshot.layout);
    Some(Error::new(
        kind,
        format!("{}; {barrier}", no_python.describe(spec)),
        fix,
    ))
}

/// Finds the profile's packages that cannot be had beside the inherited torch, as far as that is
/// known without resolving.
fn conflicts_with_base(spec: &Spec) -> Vec<Error> {
    let Some(base) = spec.base() else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    for requirement in &spec.profile.packages {
        let name = &requirement.name;
        if base.protected.contains(name)
            && requirement.evaluate_markers(&base.python.markers, &[])
            && let Some(dist) = base.site.get(name)
            && (requirement.url().is_some() || !requirement.allows(&dist.version))
        {
            problems.push(conflict_with_base(
                base,
                &format!("the profile asks for {requirement}"),
                name,
            ));
        }
    }
    problems
}

fn wrong_torch_for(spec: &Spec, snapshot: &Snapshot, extension: &Extension) -> Option<Error> {
    let range = extension.torch.as_ref()?;
    let version = match spec.expected_torch(&snapshot.site) {
        Some(torch) => torch.version?.parse().ok()?,
        // No build fits the machine. The profile's version stands in, so that this problem is
        // reported along with that one.
        None => spec
            .profile
            .torch
            .as_ref()?
            .pinned_version(spec.torch_build.as_ref())?
            .version
            .clone(),
    };
    if range.contains(&version) {
        return None;
    }
    let name = &extension.name;
    let mut fix = "use such a torch".to_owned();
    if let Some(torch) = &spec.profile.torch
        && let Some(place) = &torch.version_place
    {
        fix += &format!(" in place of the one in {place}");
    }
    Some(Error::new(
        ErrorKind::ExtensionTorchMismatch,
        format!("{name} builds only with torch {range}, not {version}"),
        format!("{fix}, or `--skip {name}`"),
    ))
}

fn unwritable_folders(spec: &Spec, plan: &Plan, uv_cache: &Path) -> Vec<Error> {
    let venv = spec.venv.path();
    let mut folders = vec![(venv.to_owned(), "choose another --venv")];
    // The freeze file lies beside the venv.
    if let Some(parent) = venv.parent()
        && !spec.venv.is_in_project()
    {
        folders.push((parent.to_owned(), "choose another --venv"));
    }
    if plan.needs_uv() {
        folders.push((spec.settings.cache_dir(), "set XDG_CACHE_HOME"));
        folders.push((uv_cache.to_owned(), "set UV_CACHE_DIR"));
    }

    let mut problems = Vec::new();
    for (folder, way_around) in folders {
        if resources::can_write_into(&folder) {
            continue;
        }
        let blocker = files::nearest_existing(&folder);
        problems.push(if blocker.is_dir() {
            Error::new(
                ErrorKind::NoWriteAccess,
                format!("{} is not writable", blocker.display()),
                format!(
                    "{way_around}, or get write access to {}",
                    shell_word(blocker)
                ),
            )
        } else {
            let message = format!("{} is a file where a folder is needed", blocker.display());
            Error::new(ErrorKind::NoWriteAccess, message, way_around)
        });
    }
    problems
}

/// A `uv.toml` can move the cache, as it often does on a cluster, so uv is asked before it fills it.
fn uv_cache_dir(spec: &Spec, state: &State, plan: &Plan) -> PathBuf {
    if plan.installs()
        && let UvSearch::Found(uv) = &state.notes.uv
        && let Some(folder) = uv.cache_dir()
    {
        return folder;
    }
    spec.settings.uv_cache_dir()
}

/// uv unpacks into its cache and links from there, so one file system needs the space only once.
fn full_disks(spec: &Spec, snapshot: &Snapshot, plan: &Plan, cache: &Path) -> Vec<Error> {
    let venv = spec.venv.path();
    let venv_disk = resources::disk(venv);
    let cache_disk = resources::disk(cache);
    let install_bytes = torch_bytes(spec, plan);
    let cache_bytes = if install_bytes == 0 || cache_has_torch(spec, snapshot, cache) {
        0
    } else {
        install_bytes
    };

    let is_one_disk = venv_disk.map(|disk| disk.device) == cache_disk.map(|disk| disk.device);
    let venv_bytes = if is_one_disk {
        cache_bytes
    } else {
        install_bytes
    };
    let mut problems = Vec::new();
    problems.extend(too_full(
        venv,
        venv_disk,
        venv_bytes.max(MIN_FREE_BYTES),
        "choose another --venv",
    ));
    if !is_one_disk {
        let way_around = "set XDG_CACHE_HOME or UV_CACHE_DIR to a larger disk";
        problems.extend(too_full(cache, cache_disk, cache_bytes, way_around));
    }
    problems
}

fn too_full(path: &Path, disk: Option<Disk>, needed: u64, way_around: &str) -> Option<Error> {
    let free = disk?.free_bytes;
    if free >= needed {
        return None;
    }
    Some(Error::new(
        ErrorKind::DiskFull,
        format!(
            "{} needs about {}, and {} is free",
            path.display(),
            human_bytes(needed),
            human_bytes(free)
        ),
        format!("free some space there, or {way_around}"),
    ))
}

/// Returns the size of the installation if the plan installs torch, and 0 otherwise.
fn torch_bytes(spec: &Spec, plan: &Plan) -> u64 {
    let brings_torch = plan
        .actions()
        .any(|action| matches!(action, Action::Install(install) if install.brings_torch));
    let Some(torch) = spec.torch_target() else {
        return 0;
    };
    if !brings_torch {
        return 0;
    }
    let usual = torch.build.gib() << 30;
    match &spec.wheelhouse {
        Some(wheelhouse) if !wheelhouse.wheels_of("torch", &spec.host).is_empty() => {
            let sizes = wheelhouse
                .files
                .iter()
                .filter_map(|file| Some(file.metadata().ok()?.len()));
            usual.min(sizes.sum::<u64>().saturating_mul(UNPACKED_RATIO))
        }
        _ => usual,
    }
}

/// uv keeps an unpacked wheel in a folder such as `wheels-v5/pypi/torch/2.13.0-cp312-…`.
fn cache_has_torch(spec: &Spec, snapshot: &Snapshot, cache: &Path) -> bool {
    let Some(version) = spec
        .expected_torch(&snapshot.site)
        .and_then(|torch| torch.version)
    else {
        return false;
    };
    for bucket in files::list(cache) {
        if !files::name_of(&bucket).starts_with("wheels-") {
            continue;
        }
        for entry in WalkDir::new(bucket).max_depth(4).into_iter().flatten() {
            let path = entry.path();
            let is_of_torch = path
                .parent()
                .is_some_and(|parent| parent.ends_with("torch"));
            if is_of_torch && files::name_of(path).starts_with(&version) && path.is_dir() {
                return true;
            }
        }
    }
    false
}
