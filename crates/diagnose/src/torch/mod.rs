//! The second layer: torch's build against this machine, and the CUDA libraries that it would load.

mod build;
mod hidden_gpus;
mod mixed_wheels;
mod shadowed_libraries;

use torchup_base::{ErrorKind, Layer};
use torchup_failures::{Diagnosis, Finding};
use torchup_host::Os;

use crate::context::RuleContext;

pub(crate) fn examine(context: RuleContext, diagnosis: &mut Diagnosis) {
    check_rosetta(context, diagnosis);

    let Some(torch) = context.environment.get("torch") else {
        diagnosis.add_warning(Finding::new(
            ErrorKind::NoTorch,
            Layer::TorchBuild,
            "this environment has no torch",
            "if it is meant to train, run `torchup add torch`",
        ));
        return;
    };
    let has_linux_gpu = context.host.os == Os::Linux && !context.host.gpus.is_empty();
    if has_linux_gpu && !context.environment.is_for_cpu {
        build::check(context, torch, diagnosis);
        hidden_gpus::check(context.host, context.settings, diagnosis);
    }
    mixed_wheels::check(context, diagnosis);
    shadowed_libraries::check(context, diagnosis);
}

fn check_rosetta(context: RuleContext, diagnosis: &mut Diagnosis) {
    let is_apple_silicon = context.host.os == Os::Macos && context.host.arch == "aarch64";
    if is_apple_silicon && context.environment.python.machine == "x86_64" {
        diagnosis.add_fault(Finding::new(
            ErrorKind::RosettaPython,
            Layer::TorchBuild,
            "this is an Intel Python, which runs under Rosetta",
            "`torchup up` builds a venv on a native Python",
        ));
    }
}
