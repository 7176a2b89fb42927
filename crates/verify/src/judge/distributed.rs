//! `distributed`: the ranks are alike, each has its own GPU, they add up right, and none holds the others back.
//!
//! However many ranks there are, a verdict names only the first few.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use torchup_base::Layer;
use torchup_base::text::{count, some_of};
use torchup_profile::Device;

use super::kernels::{compare, field};
use super::{Case, Judged, WRONG_NUMBERS_FIX, figure};
use crate::Status;
use crate::distributed::RankReport;
use crate::judgement::Judgement;

const RANKS_NAMED: usize = 6;
const GROUPS_NAMED: usize = 3;
/// Shares of the median rank's matmul. Ranks that share a processor differ widely.
const SLOW_ON_GPU: f64 = 0.85;
const FAIL_ON_GPU: f64 = 0.5;
const SLOW_ON_CPU: f64 = 0.1;
/// A rank's own time in a training step may be this many times the median, and this much more.
const LATE_ON_GPU: (f64, f64) = (2.0, 0.005);
const LATE_ON_CPU: (f64, f64) = (4.0, 0.04);
const NODE_FIX: &str =
    "run `torchup verify` on that host, and leave it out of the job if that fails too";

pub(crate) fn distributed(measurements: &Value, case: &Case) -> Judged {
    let ranks: Vec<RankReport> = field(measurements, "ranks")?;
    let on_gpu = case.subject.device != Some(Device::Cpu);
    let first = ranks
        .first()
        .ok_or_else(|| serde::de::Error::custom("there are no ranks"))?;
    // These two make NCCL fail, so they come before its errors.
    if let Some(verdict) = shared_gpus(&ranks).or_else(|| unlike(&ranks)) {
        return Ok(verdict);
    }
    if let Some(troubles) = grouped(&ranks, |rank| rank.trouble.clone()) {
        return Ok(Judgement::fail(troubles, NODE_FIX));
    }
    if let Some(wrong) = wrong_numbers(&ranks, case)? {
        return Ok(Judgement::fail(wrong, WRONG_NUMBERS_FIX));
    }

    let (size, hosts) = (
        ranks.len(),
        ranks
            .iter()
            .map(|rank| &rank.host)
            .collect::<BTreeSet<_>>()
            .len(),
    );
    let (bytes, backend) = (number(first, "all_reduce_bytes")?, text(first, "backend"));
    let slowest = ranks
        .iter()
        .map(|rank| number(rank, "all_reduce_seconds"))
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .fold(0.0, f64::max);
    // As nccl-tests has it: what each link of a ring carries.
    let bus_gbps = bytes / slowest / 1e9 * 2.0 * (size - 1) as f64 / size as f64;
    let transports: BTreeSet<_> = ranks
        .iter()
        .filter_map(|rank| rank.facts.get("transports")?.as_array())
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    let transport = match (backend, transports.is_empty()) {
        ("gloo", _) => "gloo over TCP".into(),
        (_, true) => backend.to_owned(),
        (_, false) => format!("{backend} over {}", some_of(&transports, 4, ", ")),
    };
    let speed = if size == 1 {
        "with no link to measure".into()
    } else {
        format!("at {} GB/s of bus bandwidth", figure(bus_gbps))
    };
    let mut verdict = Judgement::pass(format!(
        "{} on {}, {transport}: all-reduce right, {speed}; DDP leaves equal weights",
        count(size, "rank"),
        count(hosts, "host")
    ));
    verdict.metrics.extend(
        [
            ("world_size", json!(size)),
            ("hosts", json!(hosts)),
            ("backend", json!(backend)),
            ("transports", json!(transports)),
            ("bus_gbps", json!(bus_gbps)),
        ]
        .map(|(key, value)| (key.into(), value)),
    );

    if let Some(fabric) = ranks
        .iter()
        .map(|rank| text(rank, "fabric"))
        .find(|fabric| !fabric.is_empty())
        .filter(|_| transports.contains("NET/Socket"))
    {
        let cure = if fabric == "Slingshot" {
            "it needs the aws-ofi-nccl plugin on LD_LIBRARY_PATH"
        } else {
            "see NCCL_IB_DISABLE, and libibverbs or the OFI plugin"
        };
        verdict.caution(&format!(
            "NCCL has fallen back to TCP, though the nodes have {fabric}: {cure}"
        ));
    }
    for (key, what) in [
        ("driver", "driver"),
        ("variables", "set of NCCL and libfabric variables"),
    ] {
        odd_ones(&ranks, key, |_, _| format!("has another {what}"))
            .iter()
            .for_each(|odd| verdict.caution(odd));
    }
    slow_ranks(&ranks, on_gpu, &mut verdict)?;
    Ok(verdict)
}

fn text<'a>(rank: &'a RankReport, key: &str) -> &'a str {
    rank.facts
        .get(key)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

fn number(rank: &RankReport, key: &'static str) -> serde_json::Result<f64> {
    rank.facts
        .get(key)
        .and_then(Value::as_f64)
        .ok_or_else(|| serde::de::Error::missing_field(key))
}

/// As in "5 (node2, GPU 1)".
fn name(rank: &RankReport) -> String {
    let gpu = rank
        .facts
        .get("gpu")
        .and_then(Value::as_str)
        .map(|gpu| format!(", GPU {gpu}"))
        .unwrap_or_default();
    if rank.host.is_empty() {
        rank.rank.to_string()
    } else {
        format!("{} ({}{gpu})", rank.rank, rank.host)
    }
}

/// One sentence for each thing that `say` has to say, about the ranks of which it says it.
fn grouped(ranks: &[RankReport], say: impl Fn(&RankReport) -> Option<String>) -> Option<String> {
    let mut groups: Vec<(String, Vec<&RankReport>)> = Vec::new();
    for (rank, words) in ranks.iter().filter_map(|rank| Some((rank, say(rank)?))) {
        match groups.iter_mut().find(|(other, _)| *other == words) {
            Some((_, members)) => members.push(rank),
            None => groups.push((words, vec![rank])),
        }
    }
    let sentence = |(words, members): &(String, Vec<&RankReport>)| match members[..] {
        [only] => format!("rank {} {words}", name(only)),
        _ if members.len() == ranks.len() => format!("every rank {words}"),
        _ => format!(
            "each of ranks {} {words}",
            some_of(members.iter().map(|rank| name(rank)), RANKS_NAMED, ", ")
        ),
    };
    (!groups.is_empty()).then(|| some_of(groups.iter().map(sentence), GROUPS_NAMED, "; "))
}

/// The ranks whose `key` is not that of most. `say` gets theirs and the usual one.
fn odd_ones(ranks: &[RankReport], key: &str, say: impl Fn(&str, &str) -> String) -> Option<String> {
    let values: Vec<_> = ranks
        .iter()
        .map(|rank| text(rank, key))
        .filter(|value| !value.is_empty())
        .collect();
    let usual = *values
        .iter()
        .rev()
        .max_by_key(|&value| values.iter().filter(|&other| other == value).count())?;
    grouped(ranks, |rank| {
        Some(text(rank, key))
            .filter(|&value| !value.is_empty() && value != usual)
            .map(|value| say(value, usual))
    })
}

fn shared_gpus(ranks: &[RankReport]) -> Option<Judgement> {
    let mut users: BTreeMap<_, usize> = BTreeMap::new();
    ranks
        .iter()
        .for_each(|rank| *users.entry((&rank.host, text(rank, "uuid"))).or_default() += 1);
    let is_shared = |rank: &RankReport| {
        !text(rank, "uuid").is_empty() && users[&(&rank.host, text(rank, "uuid"))] > 1
    };
    let detail = grouped(ranks, |rank| {
        is_shared(rank).then(|| "shares its GPU with another".into())
    })?;
    let fix = "start no more ranks on a node than it has GPUs, and check CUDA_VISIBLE_DEVICES";
    Some(Judgement {
        layer: Some(Layer::Driver),
        ..Judgement::fail(detail, fix)
    })
}

fn unlike(ranks: &[RankReport]) -> Option<Judgement> {
    let version = |key| {
        odd_ones(ranks, key, |own, usual| {
            format!("has {key} {own}, not {usual}")
        })
    };
    let packages = || {
        odd_ones(ranks, "packages", |_, _| {
            "has other packages than the rest".into()
        })
    };
    let detail = ["python", "torch", "nccl"]
        .into_iter()
        .find_map(version)
        .or_else(packages)?;
    let fix = "use one venv on a shared file system, or `torchup up --lock` on each host; check PYTHONPATH";
    Some(Judgement {
        layer: Some(Layer::Libraries),
        ..Judgement::fail(detail, fix)
    })
}

fn wrong_numbers(ranks: &[RankReport], case: &Case) -> serde_json::Result<Option<String>> {
    let mut faults = BTreeMap::new();
    for rank in ranks {
        let facts = Value::Object(rank.facts.clone());
        let fault = if !case.is_intended(field(&facts, "device")?) {
            "is not on the intended device"
        } else if compare(&facts, 1.0, "")?.status == Status::Fail {
            "computes a wrong product"
        } else if number(rank, "wrong_sums")? > 0.0 {
            "got wrong sums from all-reduce"
        } else if !field::<bool>(&facts, "has_learnt")? {
            "did not learn under DDP"
        } else {
            field::<&str>(&facts, "weights")?;
            continue;
        };
        faults.insert(rank.rank, fault.to_owned());
    }
    let apart = || {
        odd_ones(ranks, "weights", |_, _| {
            "has other weights than the rest after DDP steps".into()
        })
    };
    Ok(grouped(ranks, |rank| faults.get(&rank.rank).cloned()).or_else(apart))
}

fn slow_ranks(
    ranks: &[RankReport],
    on_gpu: bool,
    verdict: &mut Judgement,
) -> serde_json::Result<()> {
    // Of an even number, the middle one on the faster side.
    let typical = |key, like: &RankReport, is_more_faster: bool| {
        let mut values: Vec<_> = ranks
            .iter()
            .filter(|rank| text(rank, "name") == text(like, "name"))
            .map(|rank| number(rank, key))
            .collect::<Result<_, _>>()?;
        values.sort_by(f64::total_cmp);
        serde_json::Result::Ok(values[(values.len() - usize::from(!is_more_faster)) / 2])
    };
    let (slow_below, (times, more)) = if on_gpu {
        (SLOW_ON_GPU, LATE_ON_GPU)
    } else {
        (SLOW_ON_CPU, LATE_ON_CPU)
    };
    let mut slow = Vec::new();
    for rank in ranks {
        let share = number(rank, "tflops")? / typical("tflops", rank, true)?;
        let (own, usual) = (
            number(rank, "own_seconds")?,
            typical("own_seconds", rank, false)?,
        );
        if share < slow_below {
            slow.push((
                share,
                format!(
                    "rank {} computes at {:.0}% of the others' speed",
                    name(rank),
                    100.0 * share
                ),
            ));
        } else if own > usual * times + more {
            slow.push((
                slow_below,
                format!(
                    "rank {} takes {:.0} ms for a step of its own, and the others {:.0} ms",
                    name(rank),
                    own * 1e3,
                    usual * 1e3
                ),
            ));
        }
    }
    slow.sort_by(|a, b| a.0.total_cmp(&b.0));
    if let Some(&(worst, _)) = slow.first() {
        verdict.caution(&format!(
            "slow: {}",
            some_of(slow.iter().map(|(_, words)| words), RANKS_NAMED, "; ")
        ));
        if on_gpu && worst < FAIL_ON_GPU {
            (verdict.status, verdict.fix, verdict.layer) =
                (Status::Fail, Some(NODE_FIX.into()), Some(Layer::Driver));
        }
    }
    Ok(())
}
