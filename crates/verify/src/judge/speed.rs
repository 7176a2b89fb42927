//! `matmul` and `bandwidth`: is this figure normal for this GPU, and beside its siblings?

use serde::Deserialize;
use serde_json::Value;
use torchup_base::text::{human_bytes, some_of};
use torchup_host::GpuState;
use torchup_profile::speeds::{self, Figures};

use super::kernels::{compare, field};
use super::{Case, Judged, WRONG_NUMBERS_FIX};
use crate::Status;
use crate::judgement::Judgement;

/// Shares of the usual range's low end.
const FAIL_BELOW: f64 = 0.5;
const WARN_BELOW: f64 = 0.8;
const USUAL_FROM: f64 = 0.95;
/// A share of the fastest GPU of the same name.
const STRAGGLER_BELOW: f64 = 0.9;
/// Smaller work measures launches and caches, and gets no verdict.
const LEAST_MATMUL_SIZE: u64 = 4096;
const LEAST_COPY_BYTES: u64 = 512 << 20;
const SLOW_FIX: &str =
    "see `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE`; on a rented machine, ask for another";

#[derive(Deserialize)]
struct Row {
    name: String,
    uuid: Option<String>,
    #[serde(alias = "tflops", alias = "gbps")]
    speed: f64,
    burn_products: Option<u64>,
    burn_wrong: Option<u64>,
    host_to_device_gbps: Option<f64>,
    intact: Option<bool>,
}

pub(crate) fn matmul(measurements: &Value, case: &Case) -> Judged {
    let (rows, size, dtype): (Vec<Row>, u64, &str) = (
        field(measurements, "devices")?,
        field(measurements, "size")?,
        field(measurements, "dtype")?,
    );
    let burnt = rows.first().and_then(|row| row.burn_products);
    let work = match burnt {
        Some(products) => format!("{dtype} at {size} x {size}, held for {products} products"),
        None => format!("{dtype} at {size} x {size}"),
    };
    let accuracy = compare(measurements, 1.0, &work)?;
    if accuracy.status == Status::Fail {
        return Ok(accuracy);
    }
    if let Some((index, wrong)) = rows
        .iter()
        .enumerate()
        .find_map(|(index, row)| Some((index, row.burn_wrong.filter(|&wrong| wrong > 0)?)))
    {
        return Ok(Judgement::fail(
            format!(
                "under load, {wrong} of {} products on device {index} differ from the first",
                burnt.unwrap_or_default()
            ),
            WRONG_NUMBERS_FIX,
        ));
    }
    let usual = |figures: &Figures| {
        Some([
            figures
                .sustained
                .filter(|_| burnt.is_some())
                .unwrap_or(figures.tflops[0]),
            figures.tflops[1],
        ])
    };
    let mut verdict = rate(
        &rows,
        "TFLOPS",
        (dtype == "bf16" && size >= LEAST_MATMUL_SIZE).then_some(&usual),
        case,
    )?;
    verdict.note(&accuracy.detail);
    Ok(verdict)
}

pub(crate) fn bandwidth(measurements: &Value, case: &Case) -> Judged {
    let (rows, bytes): (Vec<Row>, u64) = (
        field(measurements, "devices")?,
        field(measurements, "bytes")?,
    );
    if let Some(index) = rows.iter().position(|row| row.intact != Some(true)) {
        return Ok(Judgement::fail(
            format!("a copy on device {index} differs from its source"),
            WRONG_NUMBERS_FIX,
        ));
    }
    let mut verdict = rate(
        &rows,
        "GB/s",
        (bytes >= LEAST_COPY_BYTES).then_some(&|figures| figures.gbps),
        case,
    )?;
    let slowest_upload = rows
        .iter()
        .filter_map(|row| row.host_to_device_gbps)
        .min_by(f64::total_cmp);
    verdict.note(&slowest_upload.map_or("a copy in memory".into(), |gbps| {
        format!("{} GB/s from the host", figure(gbps))
    }));
    Ok(verdict)
}

/// Picks the range that applies. `None` in its place means that the work was too small to compare.
type UsualRange<'a> = Option<&'a dyn Fn(&Figures) -> Option<[f64; 2]>>;

fn rate(rows: &[Row], unit: &str, usual: UsualRange, case: &Case) -> Judged {
    let range_of = |row: &Row| {
        speeds::for_gpu(&row.name).and_then(|figures| Some((figures, usual?(figures)?)))
    };
    let share = |row: &Row| range_of(row).map_or(f64::INFINITY, |(_, [low, _])| row.speed / low);
    let is_beyond_excuse = |row: &Row| share(row) < FAIL_BELOW && excuse(row, case).is_none();
    let order = |a: &Row, b: &Row| {
        is_beyond_excuse(b)
            .cmp(&is_beyond_excuse(a))
            .then(share(a).total_cmp(&share(b)))
            .then(a.speed.total_cmp(&b.speed))
    };
    let (index, worst) = rows
        .iter()
        .enumerate()
        .min_by(|a, b| order(a.1, b.1))
        .ok_or_else(|| serde::de::Error::custom("no device was measured"))?;
    let which = if rows.len() > 1 {
        format!(" on GPU {index}, the slowest of {}", rows.len())
    } else {
        String::new()
    };
    let measured = format!("{} {unit}{which}", figure(worst.speed));

    let mut verdict = match range_of(worst) {
        None => Judgement::pass(measured),
        Some((Figures { label, .. }, _)) if share(worst) >= USUAL_FROM => {
            Judgement::pass(format!("{measured}, in the usual range for {label}"))
        }
        Some((Figures { label, if_slow, .. }, [low, high])) => {
            let range = if low == high {
                figure(low)
            } else {
                format!("{} to {}", figure(low), figure(high))
            };
            let detail = format!(
                "{measured}, {:.0}% of the usual {range} for {label}",
                100.0 * share(worst)
            );
            match excuse(worst, case) {
                _ if share(worst) >= WARN_BELOW => Judgement::pass(detail),
                Some(excuse) => {
                    Judgement::warn(format!("{detail}, which is explained by {excuse}"))
                }
                None if share(worst) >= FAIL_BELOW => Judgement::warn(detail),
                None => Judgement {
                    layer: Some(torchup_base::Layer::Driver),
                    ..Judgement::fail(detail, if_slow.as_deref().unwrap_or(SLOW_FIX))
                },
            }
        }
    };
    for (index, row) in rows.iter().enumerate() {
        let best = rows
            .iter()
            .filter(|other| other.name == row.name)
            .map(|other| other.speed)
            .fold(0.0, f64::max);
        if usual.is_some() && row.speed <= best * STRAGGLER_BELOW {
            let because = excuse(row, case)
                .map(|excuse| format!(", with {excuse}"))
                .unwrap_or_default();
            verdict.caution(&format!(
                "GPU {index} is {:.0}% behind its fastest sibling{because}",
                100.0 * (1.0 - row.speed / best)
            ));
        }
        if let Some(state) = case
            .state_of(row.uuid.as_deref())
            .filter(|state| !state.throttling.is_empty())
        {
            verdict.caution(&format!(
                "GPU {index} is throttled by {}",
                state.throttling.join(" and ")
            ));
        }
    }
    Ok(verdict)
}

/// What would make a healthy GPU slow.
fn excuse(row: &Row, case: &Case) -> Option<String> {
    let state = case.state_of(row.uuid.as_deref());
    if row.name.contains(" MIG ") || state.is_some_and(|state| state.is_mig) {
        return Some("MIG, which gives it a slice of the card".into());
    }
    let capped = state?
        .power_limit_watts
        .zip(state?.default_power_limit_watts)
        .filter(|(limit, default)| *limit < default * 0.95);
    other_users(state?).or(capped
        .map(|(limit, default)| format!("a power cap of {limit:.0} W, down from {default:.0} W")))
}

/// Inside a container other processes are not listed, but their memory and their load show.
pub(super) fn other_users(state: &GpuState) -> Option<String> {
    const IDLE_MIB: u64 = 1500;
    const IDLE_PERCENT: u64 = 10;
    if !state.processes.is_empty() {
        let named = state
            .processes
            .iter()
            .map(|process| format!("{} {}", process.name, process.pid));
        return Some(format!("other processes ({})", some_of(named, 3, ", ")));
    }
    let used = state.memory_used_mib?;
    let is_in_use =
        used > IDLE_MIB || (used > IDLE_MIB / 5 && state.busy_percent > Some(IDLE_PERCENT));
    is_in_use.then(|| format!("other processes, which hold {}", human_bytes(used << 20)))
}

pub(crate) fn figure(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 2 } else { 0 })
}
