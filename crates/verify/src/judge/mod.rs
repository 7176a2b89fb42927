//! Pure functions from a probe's answer to a verdict.

mod device;
mod kernels;
mod libraries;
#[cfg(test)]
mod tests;
mod train;

pub(crate) use device::device;
pub(crate) use kernels::{bf16, compile, experts, matmul, varlen_attn};
pub(crate) use libraries::libraries;
use torchup_host::Layer;
pub(crate) use train::train;

use crate::checks::Definition;
use crate::probe::{Answer, Stage};
use crate::verdict::Verdict;
use crate::{Status, Subject};

/// The error is for measurements of the wrong shape.
pub(crate) type Judged = serde_json::Result<Verdict>;

/// Where files are intact and a number is wrong, the fault is below Python.
const WRONG_NUMBERS_FIX: &str = "do not train here yet: look for errors in `nvidia-smi -q -d ECC` and `sudo dmesg`, and for code that patches torch (PYTHONPATH)";

pub(crate) fn answer(definition: &Definition, answer: &Answer, subject: &Subject) -> Verdict {
    match answer {
        Answer::Measured(measurements) => (definition.judge)(measurements, subject).unwrap_or_else(|cause| {
            Verdict::fail(format!("the probe's answer makes no sense: {cause}"), subject.repair_fix())
        }),
        Answer::OnlyWithoutSpaces(measurements) => {
            match self::answer(definition, &Answer::Measured(measurements.clone()), subject) {
                verdict if verdict.status != Status::Pass => verdict,
                _ => Verdict::warn(
                    "torch cannot compile for the CPU from a path with spaces; through a link without any, it works",
                ),
            }
        }
        Answer::NotApplicable(reason) => Verdict::skip(reason),
        Answer::Error { stage, message } => exception(*stage, message, subject),
        Answer::Died(how) if how.contains("gave no answer") => Verdict::fail(
            how,
            "see whether `nvidia-smi` answers; on a slow disk, raise TORCHUP_CHECK_TIMEOUT (seconds)",
        ),
        Answer::Died(how) => Verdict::fail(how, subject.repair_fix()),
    }
}

fn exception(stage: Stage, message: &str, subject: &Subject) -> Verdict {
    const MAX_CHARS: usize = 300;
    // A compiler's own error can stand far below the exception's first line.
    let mut lines = message.lines();
    let telling: Vec<_> = lines.next().into_iter().chain(lines.find(|line| line.contains("error: "))).collect();
    let first_lines: String = telling.join(": ").chars().take(MAX_CHARS).collect();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let in_layer = |layer, detail: String, fix: String| Verdict { layer: Some(layer), ..Verdict::fail(detail, fix) };
    if stage == Stage::Import {
        in_layer(Layer::TorchBuild, format!("torch does not import: {first_lines}"), subject.repair_fix())
    } else if says(&["CPU-only build", "no kernel image", "driver on your system is too old"]) {
        let fix = format!(
            "`{}` installs the build that fits this machine",
            subject.repair_command.as_deref().unwrap_or("torchup up")
        );
        in_layer(Layer::TorchBuild, first_lines, fix)
    } else if says(&["out of memory", "ALLOC_FAILED"]) {
        in_layer(Layer::Driver, first_lines, "see what holds the GPU's memory with `nvidia-smi`".into())
    } else if stage == Stage::Device {
        let fix = match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(value) => format!("CUDA_VISIBLE_DEVICES is {value:?}: unset it, and see `torchup detect`"),
            Err(_) => "`torchup detect` shows the state of the driver".into(),
        };
        in_layer(Layer::Driver, format!("torch cannot use the GPU: {first_lines}"), fix)
    } else if says(&["InvalidCxxCompiler", "No working C++ compiler", "Failed to find C compiler"]) {
        Verdict::fail(first_lines, "install a compiler (on Ubuntu `sudo apt install g++`)")
    } else {
        Verdict::fail(first_lines, subject.repair_fix())
    }
}
