//! Everything that would stop the plan, found at once and before any download.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use torchup_base::text::{human_bytes, shell_word};
use torchup_base::{Error, ErrorKind, Result, dirs, files};
use torchup_host::resources;
use torchup_profile::Device;

use super::Step;
use crate::extension::toolchain;
use crate::job::Job;
use crate::site::torch_name;
use crate::uv::wheelhouse;
use crate::{Receipt, uv};

const LEAST_BYTES: u64 = 1 << 20;
/// How much larger than its wheels an installation is.
const UNPACKED_RATIO: u64 = 2;

pub(crate) struct Summary {
    pub(crate) text: String,
    pub(crate) warnings: Vec<String>,
    pub(crate) seconds: f64,
}

/// `work` is the steps that have something to do.
pub(crate) fn check(job: &Job, work: &[&dyn Step]) -> Result<Summary> {
    let started = Instant::now();
    let mut problems = job
        .request
        .lock
        .map(|lock| lock.obstacles(job))
        .unwrap_or_default();
    problems.extend(job.target.problems.clone());
    let device = job
        .target
        .torch
        .as_ref()
        .map(|torch| torch.device)
        .filter(|&device| device != Device::Cpu);
    let of_host = job
        .request
        .host
        .warnings
        .iter()
        .filter(|_| device.is_some());
    let mut warnings: Vec<_> = of_host
        .map(|warning| format!("{}: {}", warning.cause, warning.fix))
        .collect();
    if device == Some(Device::Rocm) && !job.request.host_is_remote && !is_login_node(job) {
        problems.extend(
            torchup_host::amd_access(torchup_base::Settings::of_process())
                .map(|finding| finding.to_error()),
        );
    }
    let mut facts = vec![machine(job)];
    problems.extend(work.iter().flat_map(|step| step.obstacles(job)));
    if !job.request.host_is_remote && !work.is_empty() {
        problems.extend(Receipt::refuse_newer(job.venv()));
        problems.extend(unwritable(job, work.iter().any(|step| step.uses_uv())));
        problems.extend(too_little_space(job));
        facts.extend(
            resources::disk(job.venv().path())
                .map(|disk| format!("{} free", human_bytes(disk.free_bytes))),
        );
        if job.profile().torch.is_some()
            && torchup_host::toolchain::cxx(torchup_base::Settings::of_process()).is_none()
        {
            warnings.push(format!(
                "there is no C++ compiler, which torch.compile needs: {}",
                toolchain::GET_CXX
            ));
        }
    }
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.message.clone()));
    match Error::all(problems) {
        Some(error) => Err(error),
        None => Ok(Summary {
            text: facts.join(", "),
            warnings,
            seconds: started.elapsed().as_secs_f64(),
        }),
    }
}

fn is_login_node(job: &Job) -> bool {
    job.profile().cluster.gpu_arch.is_some()
        && !torchup_host::system_path(torchup_base::Settings::of_process(), "/dev/kfd").exists()
}

fn machine(job: &Job) -> String {
    let host = job.request.host;
    match (
        job.target.torch.as_ref().map(|torch| torch.device),
        &host.driver,
    ) {
        (Some(Device::Cuda), Some(driver)) if job.inherits() => format!("driver {driver}"),
        (Some(Device::Rocm), _) if !job.inherits() => {
            format!(
                "{} has kernels for {}",
                job.torch().map(|torch| torch.build).unwrap_or_default(),
                host.gfx_targets().join(", ")
            )
        }
        (Some(Device::Cuda), Some(driver)) => {
            format!(
                "driver {driver} runs {}",
                job.torch().map(|torch| torch.build).unwrap_or_default()
            )
        }
        _ => format!("{} {}", host.os, host.arch),
    }
}

fn unwritable(job: &Job, uses_caches: bool) -> Vec<Error> {
    let venv = job.venv().path();
    let mut places: Vec<(PathBuf, &str)> = vec![(venv.into(), "choose another --venv")];
    // The freeze file lies beside the venv.
    places.extend(
        venv.parent()
            .map(|parent| (parent.into(), "choose another --venv")),
    );
    if uses_caches {
        places.extend([
            (dirs::cache(), "set XDG_CACHE_HOME"),
            (uv::cache_dir(), "set UV_CACHE_DIR"),
        ]);
    }
    let refuse = |(path, other): (PathBuf, &str)| {
        let blocker = files::nearest_existing(&path);
        let (problem, fix) = if blocker.is_dir() {
            (
                "is not writable",
                format!("{other}, or get write access to {}", shell_word(blocker)),
            )
        } else {
            ("is a file where a folder is needed", other.to_owned())
        };
        Error::new(
            ErrorKind::NoWriteAccess,
            format!("{} {problem}", blocker.display()),
            fix,
        )
    };
    places
        .into_iter()
        .filter(|(path, _)| !resources::can_write_into(path))
        .map(refuse)
        .collect()
}

/// uv unpacks into its cache and links from there, so one file system needs the space only once.
fn too_little_space(job: &Job) -> Vec<Error> {
    let (venv, cache) = (job.venv().path(), uv::cache_dir());
    let (venv_disk, cache_disk) = (resources::disk(venv), resources::disk(&cache));
    let size = torch_bytes(job);
    let for_cache = if size == 0 || cache_has_torch(job, &cache) {
        0
    } else {
        size
    };
    let is_shared = venv_disk.map(|disk| disk.device) == cache_disk.map(|disk| disk.device);
    let mut needs = vec![(
        venv,
        venv_disk,
        if is_shared { for_cache } else { size }.max(LEAST_BYTES),
        "choose another --venv",
    )];
    if !is_shared {
        needs.push((
            &cache,
            cache_disk,
            for_cache,
            "set XDG_CACHE_HOME or UV_CACHE_DIR to a larger disk",
        ));
    }
    let refuse = |(path, disk, needed, other): (&Path, Option<resources::Disk>, u64, &str)| {
        let free = disk?.free_bytes;
        let message = format!(
            "{} needs about {}, and {} is free",
            path.display(),
            human_bytes(needed),
            human_bytes(free)
        );
        (free < needed).then(|| {
            Error::new(
                ErrorKind::DiskFull,
                message,
                format!("free some space there, or {other}"),
            )
        })
    };
    needs.into_iter().filter_map(refuse).collect()
}

/// The size of the installation if torch is yet to be installed, else 0.
fn torch_bytes(job: &Job) -> u64 {
    let Some(torch) = job
        .target
        .torch
        .as_ref()
        .filter(|_| job.needs().gaps.iter().any(|gap| gap.name == torch_name()))
    else {
        return 0;
    };
    let usual = torch.build.gib() << 30;
    match &job.request.wheelhouse {
        Some(folder) if !wheelhouse::wheels_of(job, "torch").is_empty() => {
            let wheels: u64 = files::list(folder)
                .iter()
                .filter_map(|wheel| wheel.metadata().ok())
                .map(|wheel| wheel.len())
                .sum();
            usual.min(wheels.saturating_mul(UNPACKED_RATIO))
        }
        _ => usual,
    }
}

fn cache_has_torch(job: &Job, cache: &Path) -> bool {
    let version = job.torch().and_then(|torch| torch.version);
    let Some(version) = version else { return false };
    let buckets = files::list(cache)
        .into_iter()
        .filter(|bucket| files::name_of(bucket).starts_with("wheels-"));
    let mut entries = buckets
        .flat_map(|bucket| walkdir::WalkDir::new(bucket).max_depth(4))
        .flatten();
    entries.any(|entry| {
        let path = entry.path();
        path.parent()
            .is_some_and(|parent| parent.ends_with("torch"))
            && files::name_of(path).starts_with(&version)
            && path.is_dir()
    })
}
