//! Turns an extension's source into a wheel for this environment, compiling only what the cache lacks.

pub(crate) mod cache;
mod git;
pub(crate) mod source;
pub(crate) mod toolchain;
pub(crate) mod tools;
pub(crate) mod tree;

use std::path::{Path, PathBuf};

use cache::Key;
use torchup_base::text::count;
use torchup_base::{Error, Result, files};
use torchup_base::{ErrorKind, Scratch, dirs};
use torchup_host::resources;
use torchup_profile::Extension;

use crate::job::Job;
use crate::uv;

/// nvcc on heavily templated kernels peaks at about this for each job.
const BYTES_PER_JOB: u64 = 4 << 30;

/// The wheel, and how it was had.
pub(crate) fn wheel(job: &Job, extension: &Extension) -> Result<(PathBuf, String)> {
    let key = Key::of(job, extension);
    let cached = |wheel| {
        (
            wheel,
            format!("installed the cached wheel{}", key.purpose()),
        )
    };
    let located = match source::locate(job, extension, &job.venv().python()) {
        Ok(located) => located,
        // Without a network, or with its folder gone, the last build still serves.
        Err(error) => return key.newest_wheel().map(cached).ok_or(error),
    };
    if let Some(wheel) = key.wheel(&located.revision) {
        return Ok(cached(wheel));
    }
    let scratch = Scratch::new(torchup_base::Settings::of_process())?;
    let tree = located.fetch(job, scratch.path())?;
    let (built, how) = compile(job, extension, &tree, &scratch)?;
    Ok((
        key.store(&located.revision, &built)?,
        format!("compiled{} {how}", key.purpose()),
    ))
}

fn compile(
    job: &Job,
    extension: &Extension,
    tree: &Path,
    scratch: &Scratch,
) -> Result<(PathBuf, String)> {
    let output = scratch.path().join("wheel");
    let mut command = uv::command(
        job,
        &["build", "--wheel", "--no-build-isolation", "--python"],
    )?;
    command
        .arg(job.venv().python())
        .arg("--out-dir")
        .arg(&output)
        .arg(tree);

    let tools = tools::install(job, tree, &scratch.path().join("tools"))?;
    let mut environment = toolchain::Environment::default();
    environment.prepend("PYTHONPATH", [tools.clone()]);
    environment.prepend("PATH", [tools.join("bin"), job.venv().bin()]);
    let compiler = toolchain::set_up(job, extension, tree, scratch, &mut environment)?;
    environment.set(
        "MAX_JOBS",
        dirs::env_text("MAX_JOBS").unwrap_or_else(|| {
            jobs(
                resources::cores(),
                resources::available_memory(torchup_base::Settings::of_process()),
            )
            .to_string()
        }),
    );
    environment.set("PYTHONUNBUFFERED", "1");
    for (name, value) in &extension.env {
        environment.set(name, value);
    }
    let jobs = environment
        .get("MAX_JOBS")
        .and_then(|jobs| jobs.parse().ok())
        .unwrap_or(1);
    let how = format!("with {compiler}, {}", count(jobs, "job"));
    environment.apply(job, &mut command);

    job.progress(&format!("compiling {how}"), None);
    uv::run(job, &mut command, &format!("compile {}", extension.name))?;
    let wheel = files::list(&output)
        .into_iter()
        .find(|file| files::name_of(file).ends_with(".whl"));
    let wheel = wheel.ok_or_else(|| crate::steps::had_no_effect("it made no wheel"))?;
    let package = files::name_of(&wheel).split('-').next().unwrap_or_default();
    if package.parse().ok().as_ref() != Some(&extension.name.normalized) {
        let message = format!(
            "the source of extension `{}` builds the package `{package}`",
            extension.name
        );
        return Err(Error::new(
            ErrorKind::ExtensionNameMismatch,
            message,
            format!("write name = \"{package}\" in the profile"),
        ));
    }
    Ok((wheel, how))
}

fn jobs(cores: usize, memory: Option<u64>) -> usize {
    let by_memory = memory.map_or(usize::MAX, |bytes| {
        usize::try_from(bytes / BYTES_PER_JOB).unwrap_or(usize::MAX)
    });
    cores.min(by_memory).max(1)
}

#[cfg(test)]
mod tests {
    use super::jobs;

    #[test]
    fn jobs_are_bounded_by_cores_and_by_memory() {
        assert_eq!(jobs(72, Some(480 << 30)), 72);
        assert_eq!(jobs(64, Some(32 << 30)), 8);
        assert_eq!(jobs(8, Some(1 << 30)), 1);
        assert_eq!(jobs(8, None), 8);
    }
}
