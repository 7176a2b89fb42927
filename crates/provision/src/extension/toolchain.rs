//! The compilers for an extension: the system's C++, and an nvcc that matches torch.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_base::text::major_of;
use torchup_base::{Error, IoContext, Result, files};
use torchup_base::{ErrorKind, Scratch, dirs};
use torchup_host::toolchain::{cuda_toolkits, cxx};
use torchup_profile::builds::{self, NvccWheels};
use torchup_profile::{Device, Extension, Source};

use super::tools;
use crate::extension::tree;
use crate::job::Job;

pub(crate) const GET_CXX: &str = "install one (on Ubuntu `sudo apt install g++`)";
const ARCH_LIST: &str = "TORCH_CUDA_ARCH_LIST";

/// The variables that a build gets on top of torchup's own.
#[derive(Default)]
pub(super) struct Environment(BTreeMap<String, String>);

impl Environment {
    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().or_else(|| dirs::env_text(name))
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    pub(super) fn prepend(&mut self, name: &str, folders: impl IntoIterator<Item = PathBuf>) {
        let all: Vec<_> = folders
            .into_iter()
            .map(|folder| folder.display().to_string())
            .chain(self.get(name))
            .collect();
        if !all.is_empty() {
            self.set(name, all.join(":"));
        }
    }

    pub(super) fn apply(&self, job: &Job, command: &mut Command) {
        self.0
            .iter()
            .filter(|(name, _)| !torchup_base::is_secret_name(name))
            .for_each(|(name, value)| job.log.line(&format!("{name}={value}")));
        command.envs(&self.0);
    }
}

enum Nvcc {
    System {
        home: PathBuf,
        version: String,
    },
    Wheels {
        wheels: &'static NvccWheels,
        version: String,
    },
}

/// The architectures to compile for, as torch spells them: the profile's, else the GPUs' own.
/// An inherited list counts only without a GPU, since images preset one that is far too long or too short.
pub(super) fn arch_list(job: &Job, extension: &Extension) -> Option<String> {
    let sms = job.target.torch.as_ref().map_or_else(
        || job.request.host.sms(),
        |torch| torch.hardware.sms.clone(),
    );
    let detected: Vec<_> = sms
        .iter()
        .map(|sm| format!("{}.{}", sm / 10, sm % 10))
        .collect();
    let inherited = || dirs::env_text(ARCH_LIST).filter(|_| extension.cuda == Some(true));
    extension
        .env
        .get(ARCH_LIST)
        .cloned()
        .or_else(|| (!detected.is_empty()).then(|| detected.join(";")))
        .or_else(inherited)
}

/// The AMD targets to compile for. By itself torch would compile for all that it knows.
pub(super) fn gfx_list(job: &Job) -> Option<String> {
    job.target
        .torch
        .as_ref()
        .map(|torch| torch.hardware.gfx.join(";"))
        .filter(|list| !list.is_empty())
}

pub(crate) fn obstacles(job: &Job, extension: &Extension) -> Vec<Error> {
    let tree = if let Source::Path { path } = &extension.source {
        Some(path.as_path())
    } else {
        None
    };
    let nvcc = needs_nvcc(job, extension, tree).then(|| find_nvcc(job, extension));
    require_cxx(extension)
        .err()
        .into_iter()
        .chain(nvcc.and_then(Result::err))
        .collect()
}

/// Sets the variables for the compilers, and says which ones they are.
pub(super) fn set_up(
    job: &Job,
    extension: &Extension,
    tree: &Path,
    scratch: &Scratch,
    environment: &mut Environment,
) -> Result<String> {
    let compiler = require_cxx(extension)?;
    if environment.get("CXX").is_none() && !compiler.ends_with("c++") {
        environment.set("CXX", compiler.display().to_string());
    }
    if let Some(archs) = arch_list(job, extension) {
        environment.set(ARCH_LIST, archs);
    }
    if let Some(targets) = gfx_list(job) {
        environment.set("PYTORCH_ROCM_ARCH", targets);
    }
    if !needs_nvcc(job, extension, Some(tree)) {
        return Ok(files::name_of(&compiler).into());
    }
    let (home, description) = match find_nvcc(job, extension)? {
        Nvcc::System { home, version } => (
            home.clone(),
            format!("nvcc {version} in {}", home.display()),
        ),
        Nvcc::Wheels { wheels, version } => (
            install_nvcc(job, wheels, scratch)?,
            format!("nvcc {version} from wheels"),
        ),
    };
    environment.set("CUDA_HOME", home.display().to_string());
    environment.prepend("PATH", [home.join("bin")]);
    // torch's headers include those of cuBLAS and cuSPARSE, which its own wheels bring and a bare toolkit lacks.
    let libraries = files::list(&job.site_of_torch().path.join("nvidia"));
    environment.prepend(
        "CPLUS_INCLUDE_PATH",
        libraries
            .iter()
            .map(|library| library.join("include"))
            .filter(|folder| folder.is_dir()),
    );
    let links = link_libraries(
        libraries
            .iter()
            .chain([&home])
            .map(|library| library.join("lib")),
        &scratch.path().join("links"),
    )?;
    environment.prepend("LIBRARY_PATH", [links]);
    Ok(description)
}

fn require_cxx(extension: &Extension) -> Result<PathBuf> {
    let own = extension.env.get("CXX").map(PathBuf::from);
    own.or_else(|| cxx(torchup_base::Settings::of_process()))
        .ok_or_else(|| {
            let message = format!("{} needs a C++ compiler, and there is none", extension.name);
            Error::new(
                ErrorKind::NoCompiler,
                message,
                format!("{GET_CXX}, or use `--skip {}`", extension.name),
            )
        })
}

/// A source that only has CUDA as an option is built without it on the CPU.
pub(crate) fn needs_nvcc(job: &Job, extension: &Extension, tree: Option<&Path>) -> bool {
    let Some(torch) = &job.target.torch else {
        return false;
    };
    extension
        .cuda
        .unwrap_or_else(|| torch.device == Device::Cuda && tree.is_some_and(tree::has_cuda_files))
}

/// torch accepts a toolkit of its own major version. One of its very version is preferred.
fn find_nvcc(job: &Job, extension: &Extension) -> Result<Nvcc> {
    let name = &extension.name;
    let skip = format!("or use `--skip {name}`");
    let inherited = job.base.as_ref().map(|base| &base.torch);
    let build_name = inherited
        .map_or_else(
            || job.torch().map(|torch| torch.build),
            |torch| torch.build.clone(),
        )
        .unwrap_or_default();
    let build = builds::table().find(&build_name);
    let of_table = build.and_then(|build| Some(build.cuda.as_ref()?.version.clone()));
    let Some(cuda) = &of_table.or_else(|| inherited?.cuda_version()) else {
        return Err(Error::new(
            ErrorKind::CpuOnlyTorch,
            format!("{name} needs a CUDA build of torch"),
            format!("use one, {skip}"),
        ));
    };
    if arch_list(job, extension).is_none() && job.request.host.gpus.is_empty() {
        return Err(Error::new(
            ErrorKind::NoGpu,
            format!("there is no GPU to compile {name} for"),
            format!("set {ARCH_LIST} in its `env`, {skip}"),
        ));
    }

    let toolkits = cuda_toolkits(
        torchup_base::Settings::of_process(),
        extension.env.get("CUDA_HOME").map(Into::into),
    );
    let matching = toolkits
        .iter()
        .filter(|(_, version)| major_of(version) == major_of(cuda))
        .min_by_key(|(_, version)| version != cuda);
    match (matching, build.and_then(|build| build.nvcc.as_ref())) {
        (Some((home, version)), _) => Ok(Nvcc::System {
            home: home.clone(),
            version: version.clone(),
        }),
        (None, Some(wheels)) => Ok(Nvcc::Wheels {
            wheels,
            version: cuda.clone(),
        }),
        (None, None) => {
            let (kind, found) = match toolkits.first() {
                Some((home, version)) => (
                    "nvcc-torch-mismatch",
                    format!("{} has {version}", home.display()),
                ),
                None => ("cuda-home-unset", "there is no toolkit".into()),
            };
            let message = format!(
                "{name} needs nvcc {} for torch's {build_name} build, but {found}, and no wheel has that nvcc",
                major_of(cuda)
            );
            Err(Error::new(
                kind,
                message,
                format!("install the CUDA {cuda} toolkit and set CUDA_HOME, {skip}"),
            ))
        }
    }
}

fn install_nvcc(job: &Job, wheels: &NvccWheels, scratch: &Scratch) -> Result<PathBuf> {
    let folder = scratch.path().join("cuda");
    tools::into_folder(job, vec![wheels.requirement.to_string()], &folder).map_err(|error| {
        let fix = format!(
            "make `{}` available, or install the CUDA toolkit and set CUDA_HOME",
            wheels.requirement
        );
        Error::new(
            &error.kind,
            format!("no CUDA toolkit here matches torch, and torchup {error}"),
            fix,
        )
        .with_excerpt(&error.excerpt)
    })?;
    Ok(folder.join(&wheels.home))
}

/// Wheels hold `libcudart.so.13` but not the `libcudart.so` that the linker looks for.
fn link_libraries(folders: impl Iterator<Item = PathBuf>, links: &Path) -> Result<PathBuf> {
    files::create_dir(links)?;
    for library in folders
        .filter(|folder| folder != Path::new("/usr/lib"))
        .flat_map(|folder| files::list(&folder))
    {
        let Some((stem, _)) = files::name_of(&library).split_once(".so.") else {
            continue;
        };
        let link = links.join(format!("{stem}.so"));
        if link.symlink_metadata().is_err() {
            std::os::unix::fs::symlink(&library, &link).or_could_not("write", &link)?;
        }
    }
    Ok(links.to_owned())
}
