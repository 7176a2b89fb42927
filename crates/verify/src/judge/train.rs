//! `train`, `finetune`, `mlx` and `native`: the loss is finite throughout and falls, on the intended device.

use serde::Deserialize;
use serde_json::Value;
use torchup_base::text::{count, human_bytes};
use torchup_profile::Device;

use super::kernels::{compare, field};
use super::{Case, Judged, WRONG_NUMBERS_FIX};
use crate::judgement::Judgement;
use crate::{Status, TrainOptions};

/// Shares of the first loss. A run that has the steps and the room to memorise its batch must halve it.
const MEMORISED: f64 = 0.5;
/// Any other must only get below where an optimiser that does nothing leaves it.
const FALLEN: f64 = 0.9995;
/// The end is the median of these, so that one spike or one lucky step decides nothing.
const LAST_STEPS: usize = 5;

#[derive(Deserialize)]
struct Course {
    device: Device,
    /// `None` is NaN or infinity.
    losses: Vec<Option<f64>>,
}

/// A pass's detail is as in "loss 1.250 -> 0.004".
fn course(measurements: &Value, must_fall_to: f64, is_intended: impl Fn(Device) -> bool) -> Judged {
    let Course { device, losses } = Course::deserialize(measurements)?;
    if !is_intended(device) {
        return Ok(Judgement::fail(
            format!("it trained on {device}, not on the intended device"),
            WRONG_NUMBERS_FIX,
        ));
    }
    if let Some(step) = losses.iter().position(Option::is_none) {
        return Ok(Judgement::fail(
            format!("the loss is not finite at step {}", step + 1),
            WRONG_NUMBERS_FIX,
        ));
    }
    let losses: Vec<f64> = losses.into_iter().flatten().collect();
    let [first, rest @ ..] = &losses[..] else {
        return Err(serde::de::Error::custom("no steps"));
    };
    let mut ending = rest[rest.len().saturating_sub(LAST_STEPS)..].to_vec();
    ending.sort_by(f64::total_cmp);
    let last = *ending
        .get(ending.len().saturating_sub(1) / 2)
        .ok_or_else(|| serde::de::Error::custom("no steps"))?;
    let text = format!("loss {first:.3} -> {last:.3}");
    Ok(if last < first * must_fall_to {
        Judgement::pass(text)
    } else {
        Judgement::fail(
            format!("the model does not learn: {text}"),
            WRONG_NUMBERS_FIX,
        )
    })
}

pub(crate) fn train(measurements: &Value, case: &Case) -> Judged {
    let (options, usual) = (&case.subject.options.train, TrainOptions::default());
    let can_memorise = options.steps >= usual.steps
        && options.layers <= usual.layers
        && options.batch_size <= usual.batch_size
        && field::<u64>(measurements, "size")? >= 256;
    let mut verdict = course(
        measurements,
        if can_memorise { MEMORISED } else { FALLEN },
        |device| case.is_intended(device),
    )?;
    if verdict.status == Status::Pass {
        let bytes = |name| field(measurements, name).map(human_bytes);
        let (dtype, device, seconds): (&str, Device, f64) = (
            field(measurements, "dtype")?,
            field(measurements, "device")?,
            field(measurements, "train_seconds")?,
        );
        verdict.detail += &format!(
            " in {}, {seconds:.1} s, {dtype} on {device}",
            count(options.steps as usize, "step")
        );
        verdict.note(&format!(
            "{:.1}M parameters: weights {}, gradients {}, Adam {}{}",
            field::<f64>(measurements, "parameters")? / 1e6,
            bytes("weights_bytes")?,
            bytes("gradients_bytes")?,
            bytes("optimiser_bytes")?,
            bytes("peak_memory_bytes")
                .map(|peak| format!(", peak {peak}"))
                .unwrap_or_default(),
        ));
    }
    Ok(verdict)
}

pub(crate) fn finetune(measurements: &Value, case: &Case) -> Judged {
    let fix =
        "check the versions of trl, peft and transformers, and code that patches them (PYTHONPATH)";
    lora(measurements, fix, |device| case.is_intended(device))
}

/// MLX picks its own device, which on a Mac must be the GPU.
pub(crate) fn mlx(measurements: &Value, case: &Case) -> Judged {
    let fix = "check the versions of mlx and mlx-lm, and code that patches them (PYTHONPATH)";
    let mut verdict = lora(measurements, fix, |device| {
        case.subject.device != Some(Device::Mps) || device == Device::Mps
    })?;
    let place = if field::<Device>(measurements, "device")? == Device::Cpu {
        "CPU"
    } else {
        "GPU"
    };
    verdict.note(&format!(
        "MLX {} on the {place}",
        field::<&str>(measurements, "mlx")?
    ));
    Ok(verdict)
}

fn lora(measurements: &Value, fix: &str, is_intended: impl Fn(Device) -> bool) -> Judged {
    let number = |name| field::<usize>(measurements, name);
    let (adapters, changed, base_changed) = (
        number("adapters")?,
        number("adapters_changed")?,
        number("base_weights_changed")?,
    );
    if base_changed > 0 {
        return Ok(Judgement::fail(
            format!(
                "LoRA changed {} of the base model",
                count(base_changed, "frozen weight")
            ),
            fix,
        ));
    }
    if adapters == 0 || changed < adapters {
        return Ok(Judgement::fail(
            format!("only {changed} of {adapters} adapter weights changed"),
            fix,
        ));
    }
    let mut verdict = course(measurements, FALLEN, is_intended)?;
    if verdict.status == Status::Pass {
        verdict.note(&format!(
            "all {adapters} LoRA weights changed, and no base weight"
        ));
    }
    Ok(verdict)
}

pub(crate) fn native(measurements: &Value, case: &Case) -> Judged {
    let (product, mut training) = (
        compare(measurements, 1.0, "matmul right")?,
        course(measurements, MEMORISED, |device| case.is_intended(device))?,
    );
    if product.status == Status::Fail {
        return Ok(product);
    }
    if training.status == Status::Pass {
        training.detail = format!(
            "libtorch without Python, on {}: {}; {}",
            field::<Device>(measurements, "device")?,
            training.detail,
            product.detail
        );
    }
    Ok(training)
}
