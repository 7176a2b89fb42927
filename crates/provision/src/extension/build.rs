//! Gets an extension's wheel from the cache, or compiles it.

use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use torchup_base::text::count;
use torchup_base::{Error, ErrorKind, Result, Scratch, files};
use torchup_host::resources;
use torchup_profile::Extension;
use torchup_venv::Snapshot;

use super::cache::CacheKey;
use super::variables::BuildVariables;
use super::{build_tools, source, toolchain};
use crate::spec::Spec;
use crate::step::had_no_effect;
use crate::tools::Tools;

/// nvcc peaks at about this much memory for each job on heavily templated kernels.
const BYTES_PER_JOB: u64 = 4 << 30;

pub(crate) struct BuiltWheel {
    pub(crate) path: PathBuf,
    /// A few words for the report on how it was had.
    pub(crate) description: String,
}

/// Returns what compiling the extension would lack on this machine.
pub(crate) fn build_problems(
    spec: &Spec,
    snapshot: &Snapshot,
    extension: &Extension,
) -> Vec<Error> {
    let mut problems = Vec::new();
    if let Err(problem) = source::check_available(spec, extension) {
        problems.push(problem);
    }
    problems.extend(toolchain::problems(spec, snapshot, extension));
    problems
}

pub(crate) fn get_wheel(
    spec: &Spec,
    snapshot: &Snapshot,
    tools: &Tools,
    extension: &Extension,
) -> Result<BuiltWheel> {
    let key = CacheKey::new(spec, snapshot, extension);
    let located = match source::locate(spec, tools, extension, &spec.venv.python()) {
        Ok(located) => located,
        // Without a network, or with the source's folder gone, the last build still serves.
        Err(error) => match key.newest_wheel() {
            Some(path) => return Ok(from_cache(path, &key)),
            None => return Err(error),
        },
    };
    if let Some(path) = key.wheel(&located.revision) {
        return Ok(from_cache(path, &key));
    }

    let scratch = Scratch::new(&spec.settings)?;
    let tree = located.fetch(spec, tools, scratch.path())?;
    let compiled = compile(spec, snapshot, tools, extension, &tree, scratch.path())?;
    Ok(BuiltWheel {
        path: key.store(&located.revision, &compiled.path, &spec.settings)?,
        description: format!("compiled{} {}", key.purpose(), compiled.description),
    })
}

fn from_cache(path: PathBuf, key: &CacheKey) -> BuiltWheel {
    BuiltWheel {
        path,
        description: format!("installed the cached wheel{}", key.purpose()),
    }
}

fn compile(
    spec: &Spec,
    snapshot: &Snapshot,
    tools: &Tools,
    extension: &Extension,
    tree: &Path,
    scratch: &Path,
) -> Result<BuiltWheel> {
    let tools_folder = scratch.join("tools");
    build_tools::install_for(spec, snapshot, tools, tree, &tools_folder)?;
    let mut variables = BuildVariables::new(&spec.settings);
    variables.prepend("PYTHONPATH", std::slice::from_ref(&tools_folder));
    variables.prepend("PATH", &[tools_folder.join("bin"), spec.venv.bin()]);
    let compiler = toolchain::set_up(
        spec,
        snapshot,
        tools,
        extension,
        tree,
        scratch,
        &mut variables,
    )?;
    match spec.settings.text("MAX_JOBS") {
        Some(jobs) => variables.set("MAX_JOBS", jobs),
        None => {
            let jobs = parallel_jobs(
                resources::cores(),
                resources::available_memory(&spec.settings),
            );
            variables.set("MAX_JOBS", jobs.to_string());
        }
    }
    variables.set("PYTHONUNBUFFERED", "1");
    for (name, value) in &extension.env {
        variables.set(name, value);
    }
    let jobs = match variables.get("MAX_JOBS").map(str::parse) {
        Some(Ok(jobs)) => jobs,
        _ => 1,
    };
    let description = format!("with {compiler}, {}", count(jobs, "job"));

    let uv = tools.uv()?;
    let output = scratch.join("wheel");
    let mut command = uv.command(&["build", "--wheel", "--no-build-isolation", "--python"]);
    command
        .arg(spec.venv.python())
        .arg("--out-dir")
        .arg(&output)
        .arg(tree);
    variables.pass_to(&mut command, extension, tools.runner.log);
    tools
        .reporter()
        .progress(&format!("compiling {description}"), None);
    tools
        .runner
        .run(&mut command, &format!("compile {}", extension.name))?;
    Ok(BuiltWheel {
        path: wheel_of(extension, &output)?,
        description,
    })
}

/// Returns the wheel in `output`, which must be of the package that the profile names.
fn wheel_of(extension: &Extension, output: &Path) -> Result<PathBuf> {
    let wheels = files::list(output);
    let Some(wheel) = wheels
        .into_iter()
        .find(|file| files::name_of(file).ends_with(".whl"))
    else {
        return Err(had_no_effect("it made no wheel"));
    };
    let file_name = files::name_of(&wheel);
    let package = file_name
        .split_once('-')
        .map_or(file_name, |(package, _)| package);
    if package
        .parse::<PackageName>()
        .is_ok_and(|name| name == extension.name.normalized)
    {
        return Ok(wheel);
    }
    Err(Error::new(
        ErrorKind::ExtensionNameMismatch,
        format!(
            "the source of extension `{}` builds the package `{package}`",
            extension.name
        ),
        format!("write name = \"{package}\" in the profile"),
    ))
}

fn parallel_jobs(cores: usize, memory_bytes: Option<u64>) -> usize {
    let mut jobs = cores;
    if let Some(bytes) = memory_bytes
        && let Ok(by_memory) = usize::try_from(bytes / BYTES_PER_JOB)
    {
        jobs = jobs.min(by_memory);
    }
    jobs.max(1)
}

#[cfg(test)]
mod tests {
    use super::parallel_jobs;

    #[test]
    fn jobs_are_bounded_by_cores_and_by_memory() {
        assert_eq!(parallel_jobs(72, Some(480 << 30)), 72);
        assert_eq!(parallel_jobs(64, Some(32 << 30)), 8);
        assert_eq!(parallel_jobs(8, Some(1 << 30)), 1);
        assert_eq!(parallel_jobs(8, None), 8);
    }
}
