//! The checks, in the order in which they are reported. Each has a probe of its name in `python/torchup_probes/`.

use serde_json::Value;
use torchup_host::Layer;

use crate::Subject;
use crate::judge::{self, Judged};

pub(crate) struct Definition {
    pub(crate) id: &'static str,
    pub(crate) layer: Layer,
    pub(crate) source: &'static str,
    pub(crate) judge: fn(&Value, &Subject) -> Judged,
    pub(crate) needs: Needs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Torch,
    /// It times the device.
    TorchAlone,
    /// Torch and this distribution.
    Library(&'static str),
    AnyLibrary,
}

macro_rules! check {
    ($id:literal, $layer:ident, $judge:path, $needs:expr) => {
        Definition {
            id: $id,
            layer: Layer::$layer,
            source: include_str!(concat!("../python/torchup_probes/", $id, ".py")),
            judge: $judge,
            needs: $needs,
        }
    };
}

pub(crate) const CHECKS: &[Definition] = &[
    check!("device", Driver, judge::device, Needs::Torch),
    check!("bf16", TorchBuild, judge::bf16, Needs::Torch),
    check!("matmul", TorchBuild, judge::matmul, Needs::TorchAlone),
    check!("compile", TorchBuild, judge::compile, Needs::Torch),
    check!("varlen_attn", TorchBuild, judge::varlen_attn, Needs::Torch),
    check!("grouped_mm", TorchBuild, judge::experts, Needs::Torch),
    check!("grouped_gemm", Libraries, judge::experts, Needs::Library("grouped-gemm")),
    check!("train", TrainingStep, judge::train, Needs::Torch),
    check!("libraries", Libraries, judge::libraries, Needs::AnyLibrary),
];

pub fn ids() -> impl Iterator<Item = &'static str> {
    CHECKS.iter().map(|check| check.id)
}

impl Definition {
    /// Why this check does not apply, where that is known without running it.
    pub(crate) fn reason_to_skip(&self, subject: &Subject) -> Option<&'static str> {
        match self.needs {
            Needs::AnyLibrary => subject.libraries().is_empty().then_some("no profile names any library"),
            _ if subject.device.is_none() => Some("the profile has no [torch]"),
            Needs::Library(name) if subject.skipped.iter().any(|skipped| skipped.normalized.as_ref() == name) => {
                Some("left out by --skip")
            }
            Needs::Library(name)
                if subject.profile.is_some() && !subject.libraries().iter().any(|library| library == name) =>
            {
                Some("not in this profile")
            }
            _ => None,
        }
    }
}
