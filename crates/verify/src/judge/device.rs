//! `device`: each visible device computed a known sum.

use serde::Deserialize;
use serde_json::Value;
use torchup_host::text::human_bytes;

use super::{Judged, WRONG_NUMBERS_FIX};
use crate::Subject;
use crate::verdict::Verdict;

#[derive(Deserialize)]
struct Measured {
    devices: Vec<Device>,
    count: i64,
    torch: String,
}

#[derive(Deserialize)]
struct Device {
    #[serde(rename = "type")]
    kind: torchup_profile::Device,
    name: String,
    arch: Option<String>,
    memory_mib: Option<u64>,
    sum_of_squares: i64,
}

pub(crate) fn device(measurements: &Value, subject: &Subject) -> Judged {
    let Measured { devices, count: n, torch } = Measured::deserialize(measurements)?;
    let Some(first) = devices.first().filter(|_| devices.iter().all(|device| Some(device.kind) == subject.device))
    else {
        return Ok(Verdict::fail(
            "torch does not see the intended device",
            "`torchup detect` shows the state of the driver",
        ));
    };
    if let Some(index) = devices.iter().position(|device| device.sum_of_squares != n * (n + 1) * (2 * n + 1) / 6) {
        return Ok(Verdict::fail(
            format!("device {index}, {}, computes a wrong sum", devices[index].name),
            WRONG_NUMBERS_FIX,
        ));
    }
    let others = if devices.len() > 1 { format!(" and {} more", devices.len() - 1) } else { String::new() };
    let facts = first.arch.clone().into_iter().chain(first.memory_mib.map(|mib| human_bytes(mib << 20)));
    let detail = [first.name.clone() + &others]
        .into_iter()
        .chain(facts)
        .chain([format!("torch {torch}")])
        .collect::<Vec<_>>()
        .join(", ");
    let wanted = subject.profile.and_then(|profile| profile.torch.as_ref()).map(|torch| &torch.version);
    Ok(match wanted.filter(|wanted| !torch.parse().is_ok_and(|found| wanted.matches(&found))) {
        Some(wanted) => Verdict::warn(format!("{detail}; the profile has torch {wanted}")),
        None => Verdict::pass(detail),
    })
}
