//! `device`: each visible device computed a known sum, and reports no errors of its memory.

use serde::Deserialize;
use serde_json::{Value, json};
use torchup_base::text::{count, human_bytes};

use super::{Case, Judged, WRONG_NUMBERS_FIX, speed};
use crate::judgement::Judgement;

#[derive(Deserialize)]
struct Measured {
    devices: Vec<Device>,
    count: i64,
    torch: String,
    cuda: Option<String>,
    rocm: Option<String>,
    cuda_visible_devices: Option<String>,
}

#[derive(Deserialize)]
struct Device {
    #[serde(rename = "type")]
    kind: torchup_profile::Device,
    name: String,
    uuid: Option<String>,
    arch: Option<String>,
    memory_mib: Option<u64>,
    free_mib: Option<u64>,
    sum_of_squares: i64,
}

pub(crate) fn device(measurements: &Value, case: &Case) -> Judged {
    let Measured {
        devices,
        count: n,
        torch,
        cuda,
        rocm,
        cuda_visible_devices,
    } = Measured::deserialize(measurements)?;
    let Some(first) = devices
        .first()
        .filter(|_| devices.iter().all(|device| case.is_intended(device.kind)))
    else {
        return Ok(Judgement::fail(
            "torch does not see the intended device",
            "`torchup detect` shows the state of the driver",
        ));
    };
    if let Some(index) = devices
        .iter()
        .position(|device| device.sum_of_squares != n * (n + 1) * (2 * n + 1) / 6)
    {
        return Ok(Judgement::fail(
            format!(
                "device {index}, {}, computes a wrong sum",
                devices[index].name
            ),
            WRONG_NUMBERS_FIX,
        ));
    }
    let states: Vec<_> = devices
        .iter()
        .map(|device| case.state_of(device.uuid.as_deref()))
        .collect();
    // The driver's figure is from before the probes took their share.
    let free = states[0]
        .and_then(|state| state.memory_free_mib)
        .or(first.free_mib);
    let driver = case
        .subject
        .host
        .driver
        .as_ref()
        .filter(|_| first.arch.is_some());
    let facts = [
        Some(if devices.len() > 1 {
            format!("{} and {} more", first.name, devices.len() - 1)
        } else {
            first.name.clone()
        }),
        first.arch.clone(),
        free.zip(first.memory_mib).map(|(free, total)| {
            format!(
                "{} of {} free",
                human_bytes(free.min(total) << 20),
                human_bytes(total << 20)
            )
        }),
        Some(format!("torch {torch}")),
        cuda.filter(|_| first.arch.is_some())
            .map(|version| format!("CUDA {version}")),
        rocm.map(|version| format!("ROCm {version}")),
        driver.map(|version| format!("driver {version}")),
        cuda_visible_devices
            .filter(|_| first.arch.is_some())
            .map(|value| format!("CUDA_VISIBLE_DEVICES={value}")),
    ];
    let mut verdict = Judgement::pass(facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    for (index, state) in states
        .iter()
        .enumerate()
        .filter_map(|(index, state)| Some((index, (*state)?)))
    {
        let errors = |number: Option<u64>, sort| {
            number
                .filter(|&number| number > 0)
                .map(|number| format!("GPU {index} has had {}", count(number as usize, sort)))
        };
        speed::other_users(state)
            .into_iter()
            .for_each(|users| verdict.note(&format!("GPU {index} is shared with {users}")));
        errors(state.ecc_corrected, "corrected ECC error")
            .iter()
            .for_each(|text| verdict.note(text));
        errors(state.ecc_uncorrected, "uncorrected ECC error")
            .iter()
            .for_each(|text| verdict.caution(text));
    }
    for (index, gpu) in case.subject.host.gpus.iter().enumerate() {
        if let Some(mib) = gpu.display_mib.filter(|_| first.arch.is_some()) {
            verdict.note(&format!(
                "GPU {index} drives a display, with {} in use",
                human_bytes(mib << 20)
            ));
        }
    }
    if let Some(wanted) = case
        .subject
        .torch_version
        .filter(|wanted| !torch.parse().is_ok_and(|found| wanted.matches(&found)))
    {
        verdict.caution(&format!("the profile has torch {wanted}"));
    }
    verdict.metrics.extend([
        ("driver".into(), json!(driver)),
        ("states".into(), json!(states)),
    ]);
    Ok(verdict)
}
