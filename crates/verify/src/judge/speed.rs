//! `matmul` and `bandwidth`: the result is right, and came at the usual speed.

use serde::Deserialize;
use serde_json::Value;

use crate::judge::comparison::{Accuracy, Dtype};
use crate::judge::context::{JudgeContext, JudgeResult, WRONG_NUMBERS_FIX};
use crate::judge::rating::{Baseline, DeviceSpeed, format_speed, rate_speeds};
use crate::judgement::Judgement;
use crate::status::Status;

// Work that is smaller than these measures launches and caches, so its speed gets no verdict.
const MIN_MATMUL_SIZE: u64 = 4096;
const MIN_COPY_BYTES: u64 = 512 << 20;

#[derive(Deserialize)]
struct Matmul {
    size: u64,
    devices: Vec<Burn>,
}

/// What a burn has found on one device. Both fields are absent if there was no burn.
#[derive(Deserialize)]
struct Burn {
    burn_products: Option<u64>,
    /// How many of those products differed from the first.
    burn_wrong: Option<u64>,
}

#[derive(Deserialize)]
struct Bandwidth {
    bytes: u64,
    devices: Vec<Copies>,
}

/// What the copies have found on one device.
#[derive(Deserialize)]
struct Copies {
    intact: bool,
    host_to_device_gbps: Option<f64>,
}

pub(crate) fn matmul(measurements: &Value, context: &JudgeContext) -> JudgeResult {
    let Matmul { size, devices } = Matmul::deserialize(measurements)?;
    let accuracy = Accuracy::deserialize(measurements)?;
    let burn_products = devices.first().and_then(|device| device.burn_products);

    let mut work = format!("{} at {size} x {size}", accuracy.dtype);
    if let Some(products) = burn_products {
        work += &format!(", held for {products} products");
    }
    let correctness = accuracy.judge(&work)?;
    if correctness.status == Status::Fail {
        return Ok(correctness);
    }
    for (index, device) in devices.iter().enumerate() {
        if let Some(wrong @ 1..) = device.burn_wrong {
            let products = burn_products.unwrap_or(0);
            let detail = format!(
                "under load, {wrong} of {products} products on device {index} differ from the first"
            );
            return Ok(Judgement::fail(detail, WRONG_NUMBERS_FIX));
        }
    }

    let baseline = if accuracy.dtype != Dtype::Bf16 || size < MIN_MATMUL_SIZE {
        Baseline::NotComparable
    } else if burn_products.is_some() {
        Baseline::SustainedMatmul
    } else {
        Baseline::Matmul
    };
    let mut judgement = rate_speeds(&read_speeds(measurements)?, "TFLOPS", baseline, context)?;
    judgement.add_note(&correctness.detail);
    Ok(judgement)
}

pub(crate) fn bandwidth(measurements: &Value, context: &JudgeContext) -> JudgeResult {
    let Bandwidth { bytes, devices } = Bandwidth::deserialize(measurements)?;
    if let Some(index) = devices.iter().position(|device| !device.intact) {
        let detail = format!("a copy on device {index} differs from its source");
        return Ok(Judgement::fail(detail, WRONG_NUMBERS_FIX));
    }

    let baseline = if bytes < MIN_COPY_BYTES {
        Baseline::NotComparable
    } else {
        Baseline::Bandwidth
    };
    let mut judgement = rate_speeds(&read_speeds(measurements)?, "GB/s", baseline, context)?;
    let slowest_upload = devices
        .iter()
        .filter_map(|device| device.host_to_device_gbps)
        .min_by(f64::total_cmp);
    match slowest_upload {
        Some(gbps) => judgement.add_note(&format!("{} GB/s from the host", format_speed(gbps))),
        None => judgement.add_note("a copy in memory"),
    }
    Ok(judgement)
}

fn read_speeds(measurements: &Value) -> serde_json::Result<Vec<DeviceSpeed>> {
    Vec::deserialize(&measurements["devices"])
}
