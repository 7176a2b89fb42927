//! Pure functions from a probe's answer to a verdict.

mod device;
mod distributed;
mod kernels;
mod libraries;
mod speed;
#[cfg(test)]
mod tests;
mod train;

pub(crate) use device::device;
pub(crate) use distributed::distributed;
pub(crate) use kernels::{bf16, compile, experts, varlen_attn};
pub(crate) use libraries::libraries;
pub(crate) use speed::{bandwidth, figure, figure as format_speed, matmul};
use torchup_base::Layer;
use torchup_host::GpuState;
use torchup_profile::Device;
pub(crate) use train::{finetune, mlx, native, train};

use crate::VerifyTarget;
use crate::checks::Definition;
use crate::judgement::Judgement;
use crate::probe::{Answer, Stage};

/// The error is for measurements of the wrong shape.
pub(crate) type Judged = serde_json::Result<Judgement>;

/// Where files are intact and a number is wrong, the fault is below Python.
const WRONG_NUMBERS_FIX: &str = "do not train here yet: look for errors in `nvidia-smi -q -d ECC` and `sudo dmesg`, and for code that patches torch (PYTHONPATH)";

/// What a judge knows besides the measurements.
pub(crate) struct Case<'a> {
    pub(crate) subject: &'a VerifyTarget<'a>,
    pub(crate) gpus: &'a [GpuState],
}

impl Case<'_> {
    fn is_intended(&self, device_in_torch: Device) -> bool {
        self.subject.device.map(Device::in_torch) == Some(device_in_torch)
    }

    /// An old torch gives no UUID, and a MIG slice has one of its own; with a single card neither matters.
    fn state_of(&self, uuid: Option<&str>) -> Option<&GpuState> {
        match self.gpus {
            [only] => Some(only),
            several => several.iter().find(|gpu| Some(gpu.uuid.as_str()) == uuid),
        }
    }
}

pub(crate) fn answer(definition: &Definition, answer: &Answer, case: &Case) -> Judgement {
    let subject = case.subject;
    match answer {
        Answer::Measured(measurements) | Answer::OnlyWithoutSpaces(measurements) => {
            let mut verdict = (definition.judge)(measurements, case).unwrap_or_else(|cause| {
                Judgement::fail(
                    format!("the probe's answer makes no sense: {cause}"),
                    subject.repair_fix(),
                )
            });
            if let Some(halvings @ 1..64) = measurements["halvings"].as_u64() {
                verdict.note(&format!(
                    "at 1/{} of the size, for lack of memory",
                    1_u64 << halvings
                ));
            }
            if matches!(answer, Answer::OnlyWithoutSpaces(_)) {
                verdict.caution("but only through a link: torch cannot compile for the CPU from a path with spaces");
            }
            verdict
        }
        Answer::NotApplicable(reason) => inapplicable(definition.id, reason, subject),
        Answer::NotBuiltYet => {
            Judgement::skip("not built yet: `torchup verify --native` builds it")
        }
        Answer::Refused(error) => Judgement::fail(&error.message, &error.fix),
        Answer::Error { stage, message } => exception(*stage, message, subject),
        Answer::TimedOut(how) => Judgement::fail(
            how,
            "see whether `nvidia-smi` answers; on a slow disk, raise TORCHUP_CHECK_TIMEOUT (seconds)",
        ),
        Answer::Died(how) => Judgement::fail(how, subject.repair_fix()),
    }
}

pub(crate) fn inapplicable(id: &str, reason: &str, subject: &VerifyTarget) -> Judgement {
    if !subject.requires(id) {
        return Judgement::skip(reason);
    }
    Judgement::fail(
        format!("the profile requires it, but it cannot run: {reason}"),
        "use a torch and a GPU that have it, or set `require` under [verify]",
    )
}

fn exception(stage: Stage, message: &str, subject: &VerifyTarget) -> Judgement {
    const MAX_CHARS: usize = 300;
    // A compiler's own error can stand far below the exception's first line.
    let mut lines = message.lines();
    let telling: Vec<_> = lines
        .next()
        .into_iter()
        .chain(lines.find(|line| line.contains("error: ")))
        .collect();
    let first_lines: String = telling.join(": ").chars().take(MAX_CHARS).collect();
    let in_layer = |layer, detail: String, fix: String| Judgement {
        layer: Some(layer),
        ..Judgement::fail(detail, fix)
    };
    match stage {
        Stage::Import => in_layer(
            Layer::TorchBuild,
            format!("torch does not import: {first_lines}"),
            subject.repair_fix(),
        ),
        Stage::Device => {
            let fix =
                "`torchup doctor` examines the driver and the variables that hide a GPU".into();
            in_layer(
                Layer::Driver,
                format!("torch cannot use the GPU: {first_lines}"),
                fix,
            )
        }
        Stage::Measure => Judgement::fail(first_lines, subject.repair_fix()),
    }
}
