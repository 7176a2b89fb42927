//! Decides which ranks are to blame for a job that does not come to its end.

use std::time::Duration;

use crate::distributed::protocol::MAX_SILENCE;
use crate::distributed::rank_state::RankState;

/// A rank that a signal has stopped for this long is not going to be continued.
const MAX_STOPPED: Duration = Duration::from_secs(10);
/// These are torch's and NCCL's words in the error of a rank that has only noticed another's end.
const ECHOES: [&str; 6] = [
    "by peer",
    "remote process exited",
    "Broken pipe",
    "Failed to recv",
    "timed out",
    "Timed out",
];

/// How much longer the job may be given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The job may still finish, or the true cause of an error may still be heard of.
    Waiting,
    /// A rank has failed, and the others have had their time to say why.
    Failed,
    /// No rank has made progress within this deadline.
    Overdue(Duration),
}

/// A rank that is to blame.
pub(super) struct Culprit {
    pub(super) rank: usize,
    /// The rest of a sentence that begins with the rank.
    pub(super) fault: String,
}

/// Returns a rank's fault if the rank shows this rule's cause.
type Rule = fn(&RankState, &Evidence) -> Option<String>;

/// The rules, with the surest cause first.
const RULES: [Rule; 7] = [
    died,
    stopped,
    fell_silent,
    raised_own_error,
    never_joined,
    raised_any_error,
    hung,
];

/// Returns the ranks that show the surest cause that any rank shows. It returns none for as long
/// as the job should be left to run.
pub(super) fn find_culprits(ranks: &[RankState], phase: Phase) -> Vec<Culprit> {
    let evidence = Evidence::new(ranks, phase);
    let mut culprits = Vec::new();
    for rule in RULES {
        for (rank, state) in ranks.iter().enumerate() {
            if let Some(fault) = rule(state, &evidence) {
                culprits.push(Culprit { rank, fault });
            }
        }
        if !culprits.is_empty() {
            break;
        }
    }
    culprits
}

/// What the rules know about the job as a whole.
struct Evidence {
    phase: Phase,
    /// The number of steps that the hindmost running rank has begun.
    fewest_steps: usize,
    is_any_rank_ahead: bool,
}

impl Evidence {
    fn new(ranks: &[RankState], phase: Phase) -> Self {
        let running = ranks.iter().filter(|rank| rank.is_running());
        let fewest_steps = running.map(|rank| rank.steps_begun).min().unwrap_or(0);
        let is_any_rank_ahead = ranks
            .iter()
            .any(|rank| rank.is_done || rank.steps_begun > fewest_steps);
        Self {
            phase,
            fewest_steps,
            is_any_rank_ahead,
        }
    }
}

fn died(rank: &RankState, _: &Evidence) -> Option<String> {
    let failure = rank.failure.as_ref()?;
    if !failure.is_death {
        return None;
    }
    Some(format!("died {}: {}", rank.position(), failure.why))
}

fn stopped(rank: &RankState, evidence: &Evidence) -> Option<String> {
    let stopped_for = rank.stopped_since?.elapsed();
    if evidence.phase == Phase::Waiting && stopped_for <= MAX_STOPPED {
        return None;
    }
    Some(format!("is stopped by a signal, {}", rank.position()))
}

fn fell_silent(rank: &RankState, evidence: &Evidence) -> Option<String> {
    let limit = match evidence.phase {
        // A short deadline must not turn a silent rank into one that merely hangs.
        Phase::Overdue(deadline) => MAX_SILENCE.min(deadline / 2),
        Phase::Waiting | Phase::Failed => MAX_SILENCE,
    };
    if !rank.is_running() || rank.last_heard?.elapsed() <= limit {
        return None;
    }
    Some(format!(
        "fell silent {}: it is stopped, or its node hangs",
        rank.position()
    ))
}

fn raised_own_error(rank: &RankState, evidence: &Evidence) -> Option<String> {
    let why = &rank.failure.as_ref()?.why;
    if ECHOES.iter().any(|echo| why.contains(echo)) {
        return None;
    }
    raised_any_error(rank, evidence)
}

fn never_joined(rank: &RankState, evidence: &Evidence) -> Option<String> {
    match evidence.phase {
        Phase::Overdue(deadline) if rank.last_heard.is_none() => {
            Some(format!("did not join in {} s", deadline.as_secs()))
        }
        _ => None,
    }
}

fn raised_any_error(rank: &RankState, evidence: &Evidence) -> Option<String> {
    if evidence.phase == Phase::Waiting {
        return None;
    }
    let why = &rank.failure.as_ref()?.why;
    Some(format!("failed {}: {why}", rank.position()))
}

fn hung(rank: &RankState, evidence: &Evidence) -> Option<String> {
    let Phase::Overdue(deadline) = evidence.phase else {
        return None;
    };
    if !rank.is_running() || rank.steps_begun != evidence.fewest_steps {
        return None;
    }
    let others = if evidence.is_any_rank_ahead {
        "while the others wait"
    } else {
        "as all do: look at the network"
    };
    Some(format!(
        "hung {} for {} s, {others}",
        rank.position(),
        deadline.as_secs()
    ))
}
