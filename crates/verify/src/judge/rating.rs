//! Decides whether a speed is normal for its GPU, and beside that GPU's siblings.

use std::cmp::Ordering;

use serde::Deserialize;
use torchup_base::Layer;
use torchup_host::GpuState;
use torchup_profile::speeds::{self, Figures};

use crate::judge::context::{JudgeContext, JudgeResult, malformed};
use crate::judge::gpu_state::{describe_other_users, describe_power_cap};
use crate::judgement::Judgement;

// These three are shares of the low end of the usual range.
const FAIL_BELOW: f64 = 0.5;
const WARN_BELOW: f64 = 0.8;
const USUAL_FROM: f64 = 0.95;
/// A GPU straggles at this share of the fastest GPU of the same name.
const STRAGGLER_BELOW: f64 = 0.9;
const SLOW_FIX: &str =
    "see `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE`; on a rented machine, ask for another";

/// The speed of one device.
#[derive(Deserialize)]
pub(super) struct DeviceSpeed {
    name: String,
    uuid: Option<String>,
    #[serde(alias = "tflops", alias = "gbps")]
    speed: f64,
}

/// Which of a GPU's usual figures a speed is rated against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Baseline {
    Matmul,
    SustainedMatmul,
    Bandwidth,
    /// The work was too small, or of another kind, so its speed gets no verdict.
    NotComparable,
}

impl Baseline {
    /// Returns the low and the high end of the usual range.
    fn range(self, figures: &Figures) -> Option<[f64; 2]> {
        let [low, high] = figures.tflops;
        match self {
            Self::Matmul => Some([low, high]),
            Self::SustainedMatmul => Some([figures.sustained.unwrap_or(low), high]),
            Self::Bandwidth => figures.gbps,
            Self::NotComparable => None,
        }
    }
}

/// Formats a speed with two decimals if it is small, and otherwise with none.
pub(crate) fn format_speed(speed: f64) -> String {
    if speed < 10.0 {
        format!("{speed:.2}")
    } else {
        format!("{speed:.0}")
    }
}

/// Judges the devices by the worst of them, and warns about each that straggles or is throttled.
pub(super) fn rate_speeds(
    devices: &[DeviceSpeed],
    unit: &str,
    baseline: Baseline,
    context: &JudgeContext,
) -> JudgeResult {
    let mut ratings = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        ratings.push(Rating::new(index, device, baseline, context));
    }
    let Some(worst) = ratings.iter().min_by(|a, b| a.worst_first(b)) else {
        return Err(malformed("no device was measured"));
    };
    let mut measured = format!("{} {unit}", format_speed(worst.device.speed));
    if devices.len() > 1 {
        measured += &format!(" on GPU {}, the slowest of {}", worst.index, devices.len());
    }
    let mut judgement = worst.judge(measured);
    for rating in &ratings {
        if baseline != Baseline::NotComparable
            && let Some(warning) = rating.describe_straggling(devices)
        {
            judgement.add_warning(&warning);
        }
        if let Some(state) = rating.state
            && !state.throttling.is_empty()
        {
            let causes = state.throttling.join(" and ");
            judgement.add_warning(&format!("GPU {} is throttled by {causes}", rating.index));
        }
    }
    Ok(judgement)
}

/// One device's speed, with all that is known about what it should be.
struct Rating<'a> {
    index: usize,
    device: &'a DeviceSpeed,
    state: Option<&'a GpuState>,
    usual: Option<UsualRange>,
    /// What would make this GPU slow even if it is healthy.
    explanation: Option<String>,
}

struct UsualRange {
    figures: &'static Figures,
    low: f64,
    high: f64,
}

impl UsualRange {
    fn find(gpu_name: &str, baseline: Baseline) -> Option<Self> {
        let figures = speeds::for_gpu(gpu_name)?;
        let [low, high] = baseline.range(figures)?;
        Some(Self { figures, low, high })
    }

    fn describe(&self) -> String {
        if self.low == self.high {
            format_speed(self.low)
        } else {
            format!("{} to {}", format_speed(self.low), format_speed(self.high))
        }
    }
}

impl<'a> Rating<'a> {
    fn new(
        index: usize,
        device: &'a DeviceSpeed,
        baseline: Baseline,
        context: &'a JudgeContext,
    ) -> Self {
        let state = context.gpu_state(device.uuid.as_deref());
        Self {
            index,
            device,
            state,
            usual: UsualRange::find(&device.name, baseline),
            explanation: explain_slowness(&device.name, state),
        }
    }

    /// Returns the speed as a share of the low end of its usual range, or infinity without one.
    fn share(&self) -> f64 {
        match &self.usual {
            Some(usual) => self.device.speed / usual.low,
            None => f64::INFINITY,
        }
    }

    fn fails(&self) -> bool {
        self.share() < FAIL_BELOW && self.explanation.is_none()
    }

    /// Orders a GPU that fails before a slower one whose slowness is explained.
    fn worst_first(&self, other: &Self) -> Ordering {
        let failing_first = other.fails().cmp(&self.fails());
        failing_first
            .then(self.share().total_cmp(&other.share()))
            .then(self.device.speed.total_cmp(&other.device.speed))
    }

    /// `measured` states the speed, and opens the detail.
    fn judge(&self, measured: String) -> Judgement {
        let Some(usual) = &self.usual else {
            return Judgement::pass(measured);
        };
        let label = &usual.figures.label;
        let share = self.share();
        if share >= USUAL_FROM {
            return Judgement::pass(format!("{measured}, in the usual range for {label}"));
        }
        let percent = 100.0 * share;
        let range = usual.describe();
        let detail = format!("{measured}, {percent:.0}% of the usual {range} for {label}");
        if share >= WARN_BELOW {
            Judgement::pass(detail)
        } else if let Some(explanation) = &self.explanation {
            Judgement::warn(format!("{detail}, which is explained by {explanation}"))
        } else if share >= FAIL_BELOW {
            Judgement::warn(detail)
        } else {
            let fix = usual.figures.if_slow.as_deref().unwrap_or(SLOW_FIX);
            Judgement::fail(detail, fix).in_layer(Layer::Driver)
        }
    }

    fn describe_straggling(&self, devices: &[DeviceSpeed]) -> Option<String> {
        let fastest = devices
            .iter()
            .filter(|sibling| sibling.name == self.device.name)
            .map(|sibling| sibling.speed)
            .fold(0.0, f64::max);
        if self.device.speed > fastest * STRAGGLER_BELOW {
            return None;
        }
        let percent = 100.0 * (1.0 - self.device.speed / fastest);
        let mut warning = format!(
            "GPU {} is {percent:.0}% behind its fastest sibling",
            self.index
        );
        if let Some(explanation) = &self.explanation {
            warning += &format!(", with {explanation}");
        }
        Some(warning)
    }
}

fn explain_slowness(gpu_name: &str, state: Option<&GpuState>) -> Option<String> {
    if gpu_name.contains(" MIG ") || state.is_some_and(|state| state.is_mig) {
        return Some("MIG, which gives it a slice of the card".into());
    }
    let state = state?;
    describe_other_users(state).or_else(|| describe_power_cap(state))
}
