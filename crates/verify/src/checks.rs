//! The built-in checks, and which of them a run consists of.

use serde_json::Value;
use torchup_base::Layer;
use torchup_host::Os;
use torchup_profile::CheckCommand;

use crate::VerifyTarget;
use crate::judge::{self, Case, Judged};

pub(crate) struct Definition {
    pub(crate) id: &'static str,
    pub(crate) layer: Layer,
    /// Its probe in `python/torchup_probes/`. The native check has none.
    pub(crate) source: Option<&'static str>,
    pub(crate) judge: fn(&Value, &Case) -> Judged,
    pub(crate) needs: Needs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Torch,
    /// It times the device.
    TorchAlone,
    /// Torch and these distributions.
    Libraries(&'static [&'static str]),
    AnyLibrary,
    /// mlx-lm, and no torch. Elsewhere than on a Mac, it is listed only for a profile that has it.
    Mlx,
    /// Torch in several processes. It runs only when it is asked for.
    Ranks,
}

macro_rules! check {
    ($id:literal, $layer:ident, $judge:path, $needs:expr) => {
        Definition {
            id: $id,
            layer: Layer::$layer,
            source: Some(include_str!(concat!(
                "../python/torchup_probes/",
                $id,
                ".py"
            ))),
            judge: $judge,
            needs: $needs,
        }
    };
}

/// In the order in which they start. The rest wait for the timed ones, so those come early; then the slowest.
pub(crate) const CHECKS: &[Definition] = &[
    check!("device", Driver, judge::device, Needs::Torch),
    check!("matmul", TorchBuild, judge::matmul, Needs::TorchAlone),
    check!("bandwidth", Driver, judge::bandwidth, Needs::TorchAlone),
    check!("compile", TorchBuild, judge::compile, Needs::Torch),
    check!(
        "finetune",
        Libraries,
        judge::finetune,
        Needs::Libraries(&["trl", "peft"])
    ),
    check!("mlx", Libraries, judge::mlx, Needs::Mlx),
    check!("train", TrainingStep, judge::train, Needs::Torch),
    check!("libraries", Libraries, judge::libraries, Needs::AnyLibrary),
    check!("varlen_attn", TorchBuild, judge::varlen_attn, Needs::Torch),
    check!("grouped_mm", TorchBuild, judge::experts, Needs::Torch),
    check!(
        "grouped_gemm",
        Libraries,
        judge::experts,
        Needs::Libraries(&["grouped-gemm"])
    ),
    check!("bf16", TorchBuild, judge::bf16, Needs::Torch),
    check!(
        "distributed",
        TrainingStep,
        judge::distributed,
        Needs::Ranks
    ),
    Definition {
        id: "native",
        layer: Layer::TorchBuild,
        source: None,
        judge: judge::native,
        needs: Needs::Torch,
    },
];

#[derive(Clone, Copy)]
pub(crate) enum Task<'a> {
    BuiltIn(&'static Definition),
    Command(&'a CheckCommand),
}

impl<'a> Task<'a> {
    /// Those of `--only`; else the profile's choice; else all that apply.
    pub(crate) fn all_for(subject: &VerifyTarget<'a>) -> Vec<Self> {
        let (options, wishes) = (
            &subject.options,
            subject.profile.map(|profile| &profile.verify),
        );
        let only: Vec<String> = options.only.iter().map(ToString::to_string).collect();
        let chosen = Some(&only)
            .filter(|only| !only.is_empty())
            .or(wishes.and_then(|wishes| wishes.checks.as_ref()));
        let is_wanted = |task: &Self| {
            let Self::BuiltIn(check) = task else {
                return options.only.is_empty() || only.iter().any(|id| id == task.id());
            };
            let is_flagged = (check.id == "native" && options.native)
                || (check.id == "matmul" && options.burn_seconds.is_some());
            let is_due = options.only.is_empty() && subject.requires(check.id);
            // Without torch, a screen of skips would say nothing.
            let by_default = || match check.needs {
                Needs::Ranks => false,
                Needs::Mlx if subject.profile.is_none() => subject.host.os == Os::Macos,
                Needs::Mlx => check.reason_to_skip(subject).is_none(),
                _ => subject.device.is_some() || check.reason_to_skip(subject).is_none(),
            };
            is_flagged
                || is_due
                || chosen.map_or_else(by_default, |ids| ids.iter().any(|id| id == check.id))
        };
        let commands = wishes
            .into_iter()
            .flat_map(|wishes| &wishes.commands)
            .map(Self::Command);
        CHECKS
            .iter()
            .map(Self::BuiltIn)
            .chain(commands)
            .filter(is_wanted)
            .collect()
    }

    pub(crate) fn id(&self) -> &'a str {
        match self {
            Self::BuiltIn(check) => check.id,
            Self::Command(command) => &command.id,
        }
    }

    pub(crate) fn is_timed(&self) -> bool {
        matches!(self, Self::BuiltIn(check) if check.needs == Needs::TorchAlone)
    }
}

impl Definition {
    pub(crate) fn distributed() -> &'static Self {
        CHECKS
            .iter()
            .find(|check| check.needs == Needs::Ranks)
            .expect("there is such a check")
    }

    /// Why this check does not apply, where that is known without running it.
    pub(crate) fn reason_to_skip(&self, subject: &VerifyTarget) -> Option<&'static str> {
        let is_skipped = |name: &&str| {
            subject
                .skipped
                .iter()
                .any(|skipped| skipped.normalized.as_ref() == *name)
        };
        let is_listed = |name: &&str| subject.libraries().iter().any(|library| library == name);
        match self.needs {
            Needs::AnyLibrary => subject
                .libraries()
                .is_empty()
                .then_some("no profile names any library"),
            Needs::Mlx => (subject.profile.is_some() && !is_listed(&"mlx-lm"))
                .then_some("not in this profile"),
            _ if subject.device.is_none() => Some("the profile has no [torch]"),
            Needs::Libraries(names) if names.iter().any(is_skipped) => Some("left out by --skip"),
            Needs::Libraries(names)
                if subject.profile.is_some() && !names.iter().all(is_listed) =>
            {
                Some("not in this profile")
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn profiles_know_exactly_these_checks() {
        let (mut ours, mut theirs) = (
            Vec::from_iter(super::CHECKS.iter().map(|check| check.id)),
            crate::builtin_check_ids(),
        );
        ours.sort_unstable();
        theirs.sort_unstable();
        assert_eq!(ours, theirs);
    }
}
