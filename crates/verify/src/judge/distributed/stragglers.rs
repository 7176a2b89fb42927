//! Finds the ranks that hold the others back.

use torchup_base::Layer;
use torchup_base::text::some_of;
use torchup_profile::Device;

use crate::judge::context::JudgeContext;
use crate::judge::distributed::finished_rank::FinishedRank;
use crate::judge::distributed::naming::{RANKS_NAMED, rank_label};
use crate::judgement::{Fix, Judgement};
use crate::status::Status;

pub(super) const BAD_NODE_FIX: &str =
    "run `torchup verify` on that host, and leave it out of the job if that fails too";

/// How far a rank may be behind the median rank with the same kind of device.
struct Limits {
    /// A matmul below this share of the median's speed is a warning.
    warn_below: f64,
    /// A matmul below this share is a failure.
    fail_below: Option<f64>,
    /// A rank's own time in a training step may be this many times the median's,
    /// plus `step_slack_seconds`.
    step_factor: f64,
    step_slack_seconds: f64,
}

const GPU_LIMITS: Limits = Limits {
    warn_below: 0.85,
    fail_below: Some(0.5),
    step_factor: 2.0,
    step_slack_seconds: 0.005,
};

/// Ranks that share a processor differ widely.
const CPU_LIMITS: Limits = Limits {
    warn_below: 0.1,
    fail_below: None,
    step_factor: 4.0,
    step_slack_seconds: 0.04,
};

struct Straggler {
    /// Its matmul's share of the median's speed. A rank that is late only in its training step
    /// gets the limit instead, which puts it after the slow ones.
    share: f64,
    description: String,
}

/// Adds the slow ranks to a judgement, and fails it if one is very slow.
pub(super) fn judge_stragglers(
    ranks: &[FinishedRank],
    context: &JudgeContext,
    judgement: &mut Judgement,
) {
    let limits = match context.environment.device {
        Some(Device::Cpu) => &CPU_LIMITS,
        _ => &GPU_LIMITS,
    };
    let mut stragglers: Vec<Straggler> = ranks
        .iter()
        .filter_map(|rank| compare_with_peers(rank, ranks, limits))
        .collect();
    stragglers.sort_by(|a, b| a.share.total_cmp(&b.share));
    let Some(slowest) = stragglers.first() else {
        return;
    };
    let descriptions = stragglers.iter().map(|straggler| &straggler.description);
    judgement.add_warning(&format!(
        "slow: {}",
        some_of(descriptions, RANKS_NAMED, "; ")
    ));
    if limits.fail_below.is_some_and(|limit| slowest.share < limit) {
        judgement.status = Status::Fail;
        judgement.fix = Some(Fix::Specific(BAD_NODE_FIX.into()));
        judgement.layer = Some(Layer::Driver);
    }
}

/// `rank` must be one of `ranks`.
fn compare_with_peers(
    rank: &FinishedRank,
    ranks: &[FinishedRank],
    limits: &Limits,
) -> Option<Straggler> {
    let mut peer_tflops = Vec::new();
    let mut peer_seconds = Vec::new();
    for peer in ranks {
        if peer.measured.name == rank.measured.name {
            peer_tflops.push(peer.measured.tflops);
            peer_seconds.push(peer.measured.own_seconds);
        }
    }
    peer_tflops.sort_by(f64::total_cmp);
    peer_seconds.sort_by(f64::total_cmp);
    // With an even number of peers, each median is the middle one on the faster side.
    let usual_tflops = peer_tflops[peer_tflops.len() / 2];
    let usual_seconds = peer_seconds[(peer_seconds.len() - 1) / 2];

    let label = rank_label(rank.report);
    let share = rank.measured.tflops / usual_tflops;
    if share < limits.warn_below {
        let percent = 100.0 * share;
        let description = format!("rank {label} computes at {percent:.0}% of the others' speed");
        return Some(Straggler { share, description });
    }
    let own_seconds = rank.measured.own_seconds;
    if own_seconds > usual_seconds * limits.step_factor + limits.step_slack_seconds {
        return Some(Straggler {
            share: limits.warn_below,
            description: format!(
                "rank {label} takes {:.0} ms for a step of its own, and the others {:.0} ms",
                own_seconds * 1e3,
                usual_seconds * 1e3
            ),
        });
    }
    None
}
