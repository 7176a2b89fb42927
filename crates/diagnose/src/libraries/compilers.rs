//! Whether the tools are there with which torch and its extensions are compiled.

use std::path::PathBuf;

use torchup_base::text::{major_of, shell_word};
use torchup_base::{ErrorKind, Layer, Settings};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_host::toolchain;
use torchup_venv::environment::Package;

use crate::context::RuleContext;

/// Checks for Python's headers and for C and C++ compilers.
pub(super) fn check_run_time_compiling(context: RuleContext, diagnosis: &mut Diagnosis) {
    let environment = context.environment;
    // With Triton, torch compiles even where the program never asks it to.
    let severity = Severity::fault_if(environment.packages.iter().any(is_triton));

    if !environment.python.has_headers {
        let kind = ErrorKind::PythonHeadersMissing;
        let cause = format!(
            "Python {} has no Python.h, which Triton and torch.compile need",
            environment.python.version
        );
        let fix = context.known_fix(&kind, context.install_folder());
        diagnosis.add(severity, Finding::new(kind, Layer::Libraries, cause, fix));
    }
    if let Some(language) = language_without_compiler(context.settings) {
        let kind = ErrorKind::TritonNoCompiler;
        let cause = format!(
            "there is no {language} compiler on PATH, or in CC and CXX, which Triton and \
             torch.compile need"
        );
        let fix = context.known_fix(&kind, context.install_folder());
        diagnosis.add(severity, Finding::new(kind, Layer::Libraries, cause, fix));
    }
}

/// Triton has several names, such as `triton` and `pytorch-triton-rocm`.
fn is_triton(package: &Package) -> bool {
    package.name.split('-').any(|word| word == "triton")
}

fn language_without_compiler(settings: &Settings) -> Option<&'static str> {
    if toolchain::cc(settings).is_none() {
        Some("C")
    } else if toolchain::cxx(settings).is_none() {
        Some("C++")
    } else {
        None
    }
}

/// Checks that the CUDA toolkit which torch would compile with is of torch's own CUDA.
pub(super) fn check_nvcc(context: RuleContext, diagnosis: &mut Diagnosis) {
    let settings = context.settings;
    let Some(torch_major) = context.environment.cuda_major() else {
        return;
    };
    let cuda_home = settings.path("CUDA_HOME");
    // Without a GPU, a toolkit that the user has not chosen is of no concern.
    if context.host.has_no_gpu_hardware() && cuda_home.is_none() && settings.which("nvcc").is_none()
    {
        return;
    }
    let toolkits = toolchain::cuda_toolkits(settings, None);
    let fix = toolkit_fix(&toolkits, torch_major);

    // A toolkit at CUDA_HOME would be the first in the list.
    if let Some(cuda_home) = &cuda_home
        && toolkits.first().is_none_or(|(home, _)| home != cuda_home)
    {
        let cause = format!("CUDA_HOME is {}, which has no nvcc", cuda_home.display());
        let finding = Finding::new(ErrorKind::CudaHomeUnset, Layer::Libraries, cause, fix);
        diagnosis.add_warning(finding);
    } else if let Some((home, version)) = toolkits.first()
        && major_of(version) != torch_major
    {
        let cause = format!(
            "nvcc in {} is {version}, and torch is for CUDA {torch_major}: extensions will not \
             compile",
            home.display()
        );
        let finding = Finding::new(ErrorKind::NvccTorchMismatch, Layer::Libraries, cause, fix);
        // nvcc matters only for compiling, so it is a fault only where the user has chosen it.
        diagnosis.add(Severity::fault_if(cuda_home.is_some()), finding);
    }
}

fn toolkit_fix(toolkits: &[(PathBuf, String)], torch_major: &str) -> String {
    for (home, version) in toolkits {
        if major_of(version) == torch_major {
            return format!("`export CUDA_HOME={}`", shell_word(home));
        }
    }
    format!(
        "to compile extensions, install the CUDA {torch_major} toolkit and point CUDA_HOME at it"
    )
}
