//! The third layer: files, requirements, compiled packages, and the tools that compile at run time.

use pep440_rs::Version;
use torchup_base::Layer::Libraries;
use torchup_base::dirs;
use torchup_base::text::{count, major_of, python_constant, shell_word, some_of};
use torchup_failures::{Diagnosis, SitePackages};
use torchup_host::environment::{Environment, Package};
use torchup_host::{Host, toolchain};

use crate::extensions;

/// Past this many, damaged packages share one finding.
const PACKAGES_NAMED: usize = 5;

pub(crate) fn examine(host: &Host, environment: &Environment, diagnosis: &mut Diagnosis) {
    files(environment, diagnosis);
    let is_vision_wrong = torchvision(environment, diagnosis);
    let is_reported = |name: &str| is_vision_wrong && name == "torchvision";
    for (package, lack) in extensions::built_for_another_torch(environment)
        .iter()
        .filter(|(package, _)| !is_reported(&package.name))
    {
        let source = SitePackages::new(&package.site, torchup_base::Settings::of_process())
            .source_build_arguments(&package.name)
            .unwrap_or_default();
        let compile = format!(
            "{} --no-cache-dir --no-deps --no-build-isolation --force-reinstall {source}",
            SitePackages::new(&package.site, torchup_base::Settings::of_process())
                .install_command()
        );
        let cause = format!(
            "{} {} was built for another torch: {lack}",
            package.name, package.version
        );
        let fix =
            format!("install its wheel for this very torch, or compile it again: `{compile}`");
        crate::add(
            diagnosis,
            true,
            "extension-abi-mismatch",
            Libraries,
            cause,
            fix,
        );
    }
    for unmet in &environment.unmet {
        let commands = SitePackages::new(
            &environment.folders.first().cloned().unwrap_or_default(),
            torchup_base::Settings::of_process(),
        );
        let fix = match &unmet.demand {
            Some((asker, _)) if unmet.name == "torch" && is_reported(asker) => continue,
            Some((asker, _)) if unmet.name == "torch" && environment.get("torch").is_some() => {
                format!("install a version of {asker} that is for this torch")
            }
            Some((_, requirement)) => {
                format!(
                    "`{} {}`",
                    commands.install_command(),
                    shell_word(requirement)
                )
            }
            None => format!("`{}`", commands.up_command().unwrap_or_default()),
        };
        crate::add(
            diagnosis,
            environment.is_venv,
            "unmet-requirement",
            Libraries,
            &unmet.text,
            fix,
        );
    }
    if let Some(torch) = environment.get("torch") {
        numpy(environment, torch, diagnosis);
        compilers(environment, diagnosis);
        nvcc(host, environment, diagnosis);
    }
}

fn files(environment: &Environment, diagnosis: &mut Diagnosis) {
    if let Some(fault) = &environment.venv_fault {
        let venv = environment
            .program
            .ancestors()
            .nth(2)
            .unwrap_or(&environment.program);
        crate::add(
            diagnosis,
            true,
            "broken-venv",
            Libraries,
            fault,
            format!("`torchup up --venv {}`", shell_word(venv)),
        );
    }
    let mend = |package: &Package, names: &[String]| match SitePackages::new(
        &package.site,
        torchup_base::Settings::of_process(),
    )
    .up_command()
    {
        Some(up) if environment.is_all_hashed => format!("`{up} --deep`"),
        _ => format!(
            "`{}`",
            SitePackages::new(&package.site, torchup_base::Settings::of_process())
                .reinstall_command(&names.iter().map(String::as_str).collect::<Vec<_>>())
        ),
    };
    let damaged: Vec<_> = environment
        .packages
        .iter()
        .filter(|package| !package.damage.is_empty())
        .collect();
    for package in damaged.iter().take(PACKAGES_NAMED) {
        let is_library = |path: &str| path.ends_with(".so") || path.contains(".so.");
        let library = package.damage.iter().find(|(path, _)| is_library(path));
        let (path, problem) = library.unwrap_or(&package.damage[0]);
        let kind = match library {
            Some(_) if problem.starts_with("has ") => "truncated-library",
            Some(_) if problem == "is missing" && package.name.starts_with("nvidia-") => {
                "cuda-library-missing"
            }
            _ => "damaged-files",
        };
        let more = match package.damage.len() - 1 {
            0 => String::new(),
            more => format!(", and there is damage in {}", count(more, "more file")),
        };
        let cause = format!(
            "{}: {} {problem}{more}",
            package.name,
            path.trim_start_matches("../")
        );
        // Distributions and providers patch pip, and nothing trains with it.
        crate::add(
            diagnosis,
            package.name != "pip",
            kind,
            Libraries,
            cause,
            mend(package, std::slice::from_ref(&package.name)),
        );
    }
    if let Some(rest @ [first, ..]) = damaged.get(PACKAGES_NAMED..) {
        let names: Vec<_> = rest.iter().map(|package| package.name.clone()).collect();
        let fix = mend(first, &names);
        crate::add(
            diagnosis,
            true,
            "damaged-files",
            Libraries,
            format!("there is damage in {} too", some_of(names, 5, ", ")),
            fix,
        );
    }
    for (file, effect) in &environment.strays {
        let fix = format!("`mv {} ~/`", shell_word(file));
        crate::add(
            diagnosis,
            true,
            "damaged-files",
            Libraries,
            format!("{} {effect}", file.display()),
            fix,
        );
    }
}

/// True if it is for another torch.
fn torchvision(environment: &Environment, diagnosis: &mut Diagnosis) -> bool {
    let Some((vision, torch)) = environment.get("torchvision").zip(environment.get("torch")) else {
        return false;
    };
    let mut demands = environment
        .unmet
        .iter()
        .filter(|unmet| unmet.name == torch.name)
        .filter_map(|unmet| unmet.demand.as_ref());
    let pin = demands.find(|(asker, _)| *asker == vision.name);
    let cuda_major = || {
        let source =
            std::fs::read_to_string(vision.site.join("torchvision/version.py")).unwrap_or_default();
        let label = python_constant(&source, "__version__")?.split_once('+')?.1;
        label
            .strip_prefix("cu")
            .and_then(|cuda| cuda.get(..2))
            .map(Into::into)
            .or((label == "cpu").then(String::new))
    };
    let cause = match (pin, cuda_major()) {
        (Some((_, pin)), _) => {
            format!(
                "torchvision {} is for {pin}, and this is torch {}",
                vision.version, torch.version
            )
        }
        (None, Some(major)) if major != environment.cuda_major().unwrap_or_default() => {
            let build = environment.torch_build.as_deref().unwrap_or("another");
            format!(
                "torchvision {} is not of torch's {build} build",
                vision.version
            )
        }
        _ => return false,
    };
    crate::add(
        diagnosis,
        true,
        "torchvision-mismatch",
        Libraries,
        cause,
        crate::fix_of("torchvision-mismatch", &torch.site),
    );
    true
}

fn numpy(environment: &Environment, torch: &Package, diagnosis: &mut Diagnosis) {
    let first_for_numpy_2 = Version::new([2, 3]);
    if let Some(numpy) = environment
        .get("numpy")
        .filter(|numpy| numpy.version.release()[0] >= 2)
        && torch.version.only_release() < first_for_numpy_2
    {
        let cause = format!(
            "torch {} was compiled for NumPy 1, and this is {}",
            torch.version, numpy.version
        );
        crate::add(
            diagnosis,
            true,
            "numpy-abi-mismatch",
            Libraries,
            cause,
            crate::fix_of("numpy-abi-mismatch", &numpy.site),
        );
    }
}

/// With Triton, torch compiles even where the program never asks for it.
fn compilers(environment: &Environment, diagnosis: &mut Diagnosis) {
    let has_triton = environment
        .packages
        .iter()
        .any(|package| package.name.split('-').any(|word| word == "triton"));
    let site = environment.folders.first().cloned().unwrap_or_default();
    if !environment.python.has_headers {
        let cause = format!(
            "Python {} has no Python.h, which Triton and torch.compile need",
            environment.python.version
        );
        crate::add(
            diagnosis,
            has_triton,
            "python-headers-missing",
            Libraries,
            cause,
            crate::fix_of("python-headers-missing", &site),
        );
    }
    let missing = [
        ("C", toolchain::cc(torchup_base::Settings::of_process())),
        ("C++", toolchain::cxx(torchup_base::Settings::of_process())),
    ]
    .into_iter()
    .find(|(_, found)| found.is_none());
    if let Some((language, _)) = missing {
        let cause = format!(
            "there is no {language} compiler on PATH, or in CC and CXX, which Triton and torch.compile need"
        );
        crate::add(
            diagnosis,
            has_triton,
            "triton-no-compiler",
            Libraries,
            cause,
            crate::fix_of("triton-no-compiler", &site),
        );
    }
}

/// It matters only for compiling, so it is a fault only where CUDA_HOME has been set to it.
fn nvcc(host: &Host, environment: &Environment, diagnosis: &mut Diagnosis) {
    let Some(major) = environment.cuda_major() else {
        return;
    };
    let named = dirs::env_path("CUDA_HOME");
    if host.has_no_gpu_hardware() && named.is_none() && which::which("nvcc").is_err() {
        return;
    }
    let toolkits = toolchain::cuda_toolkits(torchup_base::Settings::of_process(), None);
    let is_torchs = |version: &str| major_of(version) == major;
    let fix = match toolkits.iter().find(|(_, version)| is_torchs(version)) {
        Some((home, _)) => format!("`export CUDA_HOME={}`", shell_word(home)),
        None => format!(
            "to compile extensions, install the CUDA {major} toolkit and point CUDA_HOME at it"
        ),
    };
    match (toolkits.first(), named) {
        (first, Some(named)) if first.is_none_or(|(home, _)| *home != named) => {
            crate::add(
                diagnosis,
                false,
                "cuda-home-unset",
                Libraries,
                format!("CUDA_HOME is {}, which has no nvcc", named.display()),
                fix,
            );
        }
        (Some((home, version)), named) if !is_torchs(version) => {
            let cause = format!(
                "nvcc in {} is {version}, and torch is for CUDA {major}: extensions will not compile",
                home.display()
            );
            crate::add(
                diagnosis,
                named.is_some(),
                "nvcc-torch-mismatch",
                Libraries,
                cause,
                fix,
            );
        }
        _ => {}
    }
}
