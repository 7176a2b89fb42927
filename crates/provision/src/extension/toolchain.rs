//! The compilers for an extension: the system's C++ compiler, and an nvcc that matches torch.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use torchup_base::text::major_of;
use torchup_base::{Error, ErrorKind, IoContext, Result, files};
use torchup_host::toolchain::{cuda_toolkits, cxx};
use torchup_profile::builds::{self, NvccWheels};
use torchup_profile::{Device, Extension, Source};
use torchup_venv::Snapshot;

use super::variables::BuildVariables;
use super::{build_tools, tree};
use crate::package_set::Masked;
use crate::spec::Spec;
use crate::tools::Tools;

pub(crate) const HOW_TO_GET_CXX: &str = "install one (on Ubuntu `sudo apt install g++`)";
const ARCH_LIST: &str = "TORCH_CUDA_ARCH_LIST";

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

/// Returns the NVIDIA architectures to compile for, as torch spells them: the profile's, else the
/// GPUs' own.
pub(super) fn arch_list(spec: &Spec, extension: &Extension) -> Option<String> {
    if let Some(list) = extension.env.get(ARCH_LIST) {
        return Some(list.clone());
    }
    let sms = match spec.torch_target() {
        Some(torch) => torch.hardware.sms.clone(),
        None => spec.host.sms(),
    };
    if !sms.is_empty() {
        let archs: Vec<String> = sms
            .iter()
            .map(|sm| format!("{}.{}", sm / 10, sm % 10))
            .collect();
        return Some(archs.join(";"));
    }
    // The variable counts only without a GPU, because images preset a list that is far too long or
    // too short.
    if extension.cuda == Some(true) {
        return spec.settings.text(ARCH_LIST).map(str::to_owned);
    }
    None
}

/// Returns the AMD targets to compile for. By itself, torch would compile for all that it knows.
pub(super) fn gfx_list(spec: &Spec) -> Option<String> {
    let targets = &spec.torch_target()?.hardware.gfx;
    if targets.is_empty() {
        None
    } else {
        Some(targets.join(";"))
    }
}

/// Says whether the extension has CUDA code to compile. `tree` is its source, if that is at hand.
/// A source that only has CUDA as an option is built without it for the CPU.
pub(crate) fn needs_nvcc(spec: &Spec, extension: &Extension, tree: Option<&Path>) -> bool {
    let Some(torch) = spec.torch_target() else {
        return false;
    };
    match (extension.cuda, tree) {
        (Some(cuda), _) => cuda,
        (None, Some(tree)) => {
            torch.device == Device::Cuda && tree::has_cuda_files(tree, &spec.settings)
        }
        (None, None) => false,
    }
}

/// Returns the compilers that are missing, as far as that is known before the source is fetched.
pub(super) fn problems(spec: &Spec, snapshot: &Snapshot, extension: &Extension) -> Vec<Error> {
    let mut problems = Vec::new();
    if let Err(problem) = find_cxx(spec, extension) {
        problems.push(problem);
    }
    let tree = match &extension.source {
        Source::Path { path } => Some(path.as_path()),
        _ => None,
    };
    if needs_nvcc(spec, extension, tree)
        && let Err(problem) = find_nvcc(spec, snapshot, extension)
    {
        problems.push(problem);
    }
    problems
}

/// Sets the variables for the compilers, and returns a few words on which ones they are.
pub(super) fn set_up(
    spec: &Spec,
    snapshot: &Snapshot,
    tools: &Tools,
    extension: &Extension,
    tree: &Path,
    scratch: &Path,
    variables: &mut BuildVariables,
) -> Result<String> {
    let compiler = find_cxx(spec, extension)?;
    if variables.get("CXX").is_none() && !compiler.ends_with("c++") {
        variables.set("CXX", compiler.display().to_string());
    }
    if let Some(archs) = arch_list(spec, extension) {
        variables.set(ARCH_LIST, archs);
    }
    if let Some(targets) = gfx_list(spec) {
        variables.set("PYTORCH_ROCM_ARCH", targets);
    }
    if !needs_nvcc(spec, extension, Some(tree)) {
        return Ok(files::name_of(&compiler).into());
    }

    let (home, description) = match find_nvcc(spec, snapshot, extension)? {
        Nvcc::System { home, version } => {
            let description = format!("nvcc {version} in {}", home.display());
            (home, description)
        }
        Nvcc::Wheels { wheels, version } => {
            let home = install_nvcc(spec, tools, wheels, &scratch.join("cuda"))?;
            (home, format!("nvcc {version} from wheels"))
        }
    };
    variables.set("CUDA_HOME", home.display().to_string());
    variables.prepend("PATH", &[home.join("bin")]);

    // torch's headers include those of cuBLAS and cuSPARSE, which its own wheels bring and a bare
    // toolkit lacks.
    let mut roots = files::list(
        &spec
            .import_path(snapshot)
            .site_of_torch()
            .path
            .join("nvidia"),
    );
    let mut includes: Vec<PathBuf> = roots.iter().map(|root| root.join("include")).collect();
    includes.retain(|folder| folder.is_dir());
    variables.prepend("CPLUS_INCLUDE_PATH", &includes);

    roots.push(home);
    let links = scratch.join("links");
    link_libraries(&roots, &links)?;
    variables.prepend("LIBRARY_PATH", &[links]);
    Ok(description)
}

fn find_cxx(spec: &Spec, extension: &Extension) -> Result<PathBuf> {
    if let Some(compiler) = extension.env.get("CXX") {
        return Ok(compiler.into());
    }
    let name = &extension.name;
    cxx(&spec.settings).ok_or_else(|| {
        Error::new(
            ErrorKind::NoCompiler,
            format!("{name} needs a C++ compiler, and there is none"),
            format!("{HOW_TO_GET_CXX}, or use `--skip {name}`"),
        )
    })
}

/// torch accepts a toolkit of its own major version of CUDA. One of its very version is preferred.
fn find_nvcc(spec: &Spec, snapshot: &Snapshot, extension: &Extension) -> Result<Nvcc> {
    let name = &extension.name;
    let or_skip = format!("or use `--skip {name}`");
    let build_name = match spec.base() {
        Some(base) => base.torch.build.clone(),
        None => spec.expected_torch(&snapshot.site).map(|torch| torch.build),
    };
    let build = build_name
        .as_deref()
        .and_then(|name| builds::table().find(name));
    let cuda = match build.and_then(|build| build.cuda.as_ref()) {
        Some(cuda) => Some(cuda.version.clone()),
        // An image's torch can be of a build that the table lacks.
        None => spec.base().and_then(|base| base.torch.cuda_version()),
    };
    let (Some(build_name), Some(cuda)) = (build_name, cuda) else {
        let message = format!("{name} needs a CUDA build of torch");
        return Err(Error::new(
            ErrorKind::CpuOnlyTorch,
            message,
            format!("use one, {or_skip}"),
        ));
    };
    if arch_list(spec, extension).is_none() && spec.host.gpus.is_empty() {
        return Err(Error::new(
            ErrorKind::NoGpu,
            format!("there is no GPU to compile {name} for"),
            format!("set {ARCH_LIST} in its `env`, {or_skip}"),
        ));
    }

    let toolkits = cuda_toolkits(
        &spec.settings,
        extension.env.get("CUDA_HOME").map(Into::into),
    );
    let matching = toolkits
        .iter()
        .filter(|(_, version)| major_of(version) == major_of(&cuda))
        .min_by_key(|(_, version)| *version != cuda);
    if let Some((home, version)) = matching {
        tracing::info!(
            "nvcc {version} in {} suits torch's CUDA {cuda}.",
            home.display()
        );
        return Ok(Nvcc::System {
            home: home.clone(),
            version: version.clone(),
        });
    }
    if let Some(wheels) = build.and_then(|build| build.nvcc.as_ref()) {
        tracing::info!("No toolkit here suits torch's CUDA {cuda}, so nvcc comes from wheels.");
        return Ok(Nvcc::Wheels {
            wheels,
            version: cuda,
        });
    }

    let (kind, found) = match toolkits.first() {
        Some((home, version)) => (
            ErrorKind::NvccTorchMismatch,
            format!("{} has {version}", home.display()),
        ),
        None => (ErrorKind::CudaHomeUnset, "there is no toolkit".into()),
    };
    let major = major_of(&cuda);
    Err(Error::new(
        kind,
        format!(
            "{name} needs nvcc {major} for torch's {build_name} build, but {found}, and no wheel has that nvcc"
        ),
        format!("install the CUDA {cuda} toolkit and set CUDA_HOME, {or_skip}"),
    ))
}

/// Installs nvcc's wheels into `folder`, and returns the toolkit's home there.
fn install_nvcc(spec: &Spec, tools: &Tools, wheels: &NvccWheels, folder: &Path) -> Result<PathBuf> {
    let requirement = &wheels.requirement;
    if let Err(error) =
        build_tools::install_into(spec, tools, vec![Masked::new(requirement)], folder)
    {
        let reworded = Error::new(
            error.kind.clone(),
            format!("no CUDA toolkit here matches torch, and torchup {error}"),
            format!(
                "make `{requirement}` available, or install the CUDA toolkit and set CUDA_HOME"
            ),
        );
        return Err(reworded.with_excerpt(&error.excerpt));
    }
    Ok(folder.join(&wheels.home))
}

/// Wheels hold `libcudart.so.13`, but not the `libcudart.so` that the linker looks for. This makes
/// such a link in `links` for each library under one of the `roots`.
fn link_libraries(roots: &[PathBuf], links: &Path) -> Result<()> {
    files::create_dir(links)?;
    for root in roots {
        // A toolkit from the system's packages has its links, among all the other libraries.
        if root == Path::new("/usr") {
            continue;
        }
        for library in files::list(&root.join("lib")) {
            let Some((stem, _)) = files::name_of(&library).split_once(".so.") else {
                continue;
            };
            let link = links.join(format!("{stem}.so"));
            if link.symlink_metadata().is_err() {
                symlink(&library, &link).or_could_not("write", &link)?;
            }
        }
    }
    Ok(())
}
