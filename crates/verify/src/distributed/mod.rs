//! The distributed check. Each rank's torchup watches its own probe and reports to rank 0 over a connection of its own,
//! so that a rank which dies or hangs inside a collective can still be named.

mod guest;
mod roll;
mod watch;
mod wire;

use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

pub use guest::ProbeRunner;
pub(crate) use roll::RankReport;
use serde_json::json;
use torchup_base::{Error, ErrorKind, Result, dirs};
use torchup_host::{Host, Rank};
use torchup_profile::Device;

use crate::checks::Definition;
use crate::judge::{self, Case};
use crate::probe::{Answer, Probes};
use crate::transcript::Transcript;
use crate::{Status, VerifyTarget};

/// For starting and importing torch, which hundreds of ranks do slowly on one file system.
const START_SECONDS: u64 = 300;
/// For each step after that.
const STEP_SECONDS: u64 = 60;

#[derive(Clone, Copy)]
struct Deadlines {
    start: Duration,
    step: Duration,
}

impl Deadlines {
    fn from_env() -> Self {
        let set = crate::options::timeout_seconds();
        Self {
            start: Duration::from_secs(set.unwrap_or(START_SECONDS)),
            step: Duration::from_secs(set.unwrap_or(STEP_SECONDS)),
        }
    }
}

/// As rank 0 of a launcher's job, or as the parent of a rank for each GPU here.
pub(crate) fn lead(
    probes: &Probes,
    check: &Definition,
    subject: &VerifyTarget,
    transcript: &Transcript,
) -> Answer {
    if subject.device == Some(Device::Mps) {
        return Answer::NotApplicable("torch.distributed has no backend for Apple's GPU".into());
    }
    let (sender, news) = mpsc::channel();
    let launched = subject.options.rank.as_ref();
    let by_default = if subject.device == Some(Device::Cpu) {
        2
    } else {
        visible_gpus(subject.host).max(1)
    };
    let world_size = subject.options.ranks.map_or(by_default, Into::into);
    let started = launched.map_or_else(
        || local_ranks(world_size).map(|ranks| (ranks, None)),
        |own| {
            Ok((
                vec![own.clone()],
                Some(wire::Hub::open(own, sender.clone())?),
            ))
        },
    );
    let (own_ranks, hub) = match started {
        Ok(started) => started,
        Err(error) => return Answer::Refused(error),
    };
    let command = |answer_file: &Path| probes.command(&subject.python, check, subject, answer_file);
    let probe = watch::Probe {
        subject,
        folder: probes.folder(),
        command: &command,
    };
    let ranks = probe.run_ranks(&own_ranks, sender, || {
        roll::call(
            &news,
            own_ranks[0].world_size,
            Deadlines::from_env(),
            &mut |_| {},
        )
    });
    // Only the first that is to blame: the errors of the others are its echoes.
    let blamed = ranks
        .iter()
        .find(|rank| rank.trouble.is_some())
        .unwrap_or(&ranks[0]);
    transcript.add(&format!(
        "--- check distributed, rank {} on {}\n{}",
        blamed.rank, blamed.host, blamed.output
    ));
    let answer = Answer::Measured(json!({"ranks": ranks}));
    let has_passed =
        judge::answer(check, &answer, &Case { subject, gpus: &[] }).status != Status::Fail;
    hub.into_iter().for_each(|hub| hub.announce(has_passed));
    answer
}

/// As any other rank of a launcher's job. True if rank 0 says that the check has passed.
pub fn run_as_worker_rank(subject: &VerifyTarget) -> Result<bool> {
    let check = Definition::distributed();
    let Some(rank) = subject
        .options
        .rank
        .as_ref()
        .filter(|_| check.reason_to_skip(subject).is_none())
    else {
        return Ok(true);
    };
    let (probes, spoke) = (
        Probes::unpack()?,
        wire::Spoke::connect(rank, Deadlines::from_env().start)?,
    );
    let command = |answer_file: &Path| probes.command(&subject.python, check, subject, answer_file);
    let probe = watch::Probe {
        subject,
        folder: probes.folder(),
        command: &command,
    };
    let verdict = probe.run_while(
        std::slice::from_ref(rank),
        &|_, message| spoke.send(&message),
        || spoke.verdict(),
    );
    verdict.iter().for_each(|_| spoke.wait_for_the_end());
    // One rank is enough to say so.
    let lost = || {
        let message = format!(
            "rank 0 on {} died or hung during the distributed check",
            rank.master_addr.as_deref().unwrap_or_default()
        );
        Error::new(
            ErrorKind::RankLost,
            message,
            "see that host's own output, and run `torchup verify` there",
        )
    };
    verdict
        .or((rank.rank != 1).then_some(false))
        .ok_or_else(lost)
}

/// How many of its GPUs this process may use.
pub fn visible_gpus(host: &Host) -> usize {
    let chosen = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]
        .iter()
        .find_map(|name| dirs::env_text(name));
    chosen.map_or(host.gpus.len(), |list| {
        list.split(',').count().min(host.gpus.len())
    })
}

fn local_ranks(world_size: usize) -> Result<Vec<Rank>> {
    let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
    let master_port = free
        .map_err(|cause| {
            Error::new(
                ErrorKind::Io,
                format!("could not open a port on 127.0.0.1: {cause}"),
                "bring `lo` up",
            )
        })?
        .port();
    let rank = |rank| Rank {
        rank,
        local_rank: rank,
        world_size,
        local_size: Some(world_size),
        master_addr: Some("127.0.0.1".into()),
        master_port,
    };
    Ok((0..world_size).map(rank).collect())
}
