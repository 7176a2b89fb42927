//! `train`: the loss is finite throughout, and falls.

use serde::Deserialize;
use serde_json::Value;
use torchup_host::text::human_bytes;
use torchup_profile::Device;

use super::{Judged, WRONG_NUMBERS_FIX};
use crate::Subject;
use crate::verdict::Verdict;

/// A healthy run ends below a twentieth of its first loss. Weight decay or the bias alone gets nowhere near half.
const MUST_FALL_TO: f64 = 0.5;
/// The end is the median of these, so that one spike or one lucky step decides nothing.
const LAST_STEPS: usize = 5;

#[derive(Deserialize)]
struct Measured {
    device: Device,
    dtype: String,
    peak_memory_bytes: Option<u64>,
    /// `None` is NaN or infinity.
    losses: Vec<Option<f64>>,
}

pub(crate) fn train(measurements: &Value, subject: &Subject) -> Judged {
    let Measured { device, dtype, peak_memory_bytes, losses } = Measured::deserialize(measurements)?;
    if Some(device) != subject.device {
        return Ok(Verdict::fail(format!("it trained on {device}, not on the intended device"), WRONG_NUMBERS_FIX));
    }
    if let Some(step) = losses.iter().position(Option::is_none) {
        return Ok(Verdict::fail(format!("the loss is not finite at step {}", step + 1), WRONG_NUMBERS_FIX));
    }
    let losses: Vec<f64> = losses.into_iter().flatten().collect();
    let (Some(&first), Some(mut ending)) = (losses.first(), losses.last_chunk::<LAST_STEPS>().copied()) else {
        return Err(serde::de::Error::custom("too few steps"));
    };
    ending.sort_by(f64::total_cmp);
    let last = ending[LAST_STEPS / 2];
    let course = format!("loss {first:.3} -> {last:.3} in {} steps", losses.len());
    if last >= first * MUST_FALL_TO {
        return Ok(Verdict::fail(format!("the model does not learn: {course}"), WRONG_NUMBERS_FIX));
    }
    let peak = peak_memory_bytes.map(|bytes| format!(", peak {}", human_bytes(bytes))).unwrap_or_default();
    Ok(Verdict::pass(format!("{course}, {dtype} on {device}{peak}")))
}
