//! The two roles in a check that runs as ranks: the leader, which judges, and the workers.

use tokio::sync::mpsc;
use torchup_base::{Error, ErrorKind, Result, process};
use torchup_host::{Rank, VisibleGpus};
use torchup_profile::Device;

use crate::answer::Answer;
use crate::distributed::client::{Client, JobEnding};
use crate::distributed::launch::{prepare_local_ranks, prepare_rank, run_local_ranks};
use crate::distributed::monitor::{Deadlines, monitor_ranks};
use crate::distributed::rank_process::{RankProcess, supervise_until};
use crate::distributed::server::{Connections, Server};
use crate::judge::answer::judge_answer;
use crate::probe::PythonProbe;
use crate::probe_folder::ProbeFolder;
use crate::rank_report::{JobReport, RankReport};
use crate::registry::CheckId;
use crate::selection::validate_ids;
use crate::target::VerifyTarget;
use crate::transcript::Transcript;

const DEFAULT_CPU_RANKS: usize = 2;

/// Runs a check as rank 0 of a launcher's job or, without a launcher, as the parent of all ranks.
pub(crate) fn run_as_leader(
    folder: &ProbeFolder,
    target: &VerifyTarget,
    id: &CheckId,
    transcript: &Transcript,
) -> Answer {
    if target.device == Some(Device::Mps) {
        return Answer::NotApplicable("torch.distributed has no backend for Apple's GPU".into());
    }
    let probe = PythonProbe::for_check(folder, target, id);
    let answer = match &target.options.rank {
        Some(own_rank) => lead_launched_job(&probe, id, own_rank, transcript),
        None => lead_local_job(&probe, id, transcript),
    };
    answer.unwrap_or_else(Answer::NotStarted)
}

fn lead_local_job(probe: &PythonProbe, id: &CheckId, transcript: &Transcript) -> Result<Answer> {
    let world_size = local_world_size(probe.target);
    tracing::info!("No launcher has started this process, so it starts {world_size} ranks itself.");
    let processes = prepare_local_ranks(probe, world_size)?;
    let deadlines = Deadlines::from_settings(probe.target.settings);
    let reports = run_local_ranks(processes, deadlines, &mut |_| {})?;
    Ok(into_answer(reports, id, transcript))
}

fn local_world_size(target: &VerifyTarget) -> usize {
    match target.options.ranks {
        Some(ranks) => ranks.into(),
        None if target.device == Some(Device::Cpu) => DEFAULT_CPU_RANKS,
        None => VisibleGpus::new(target.host, target.settings)
            .count()
            .max(1),
    }
}

fn lead_launched_job(
    probe: &PythonProbe,
    id: &CheckId,
    own_rank: &Rank,
    transcript: &Transcript,
) -> Result<Answer> {
    let target = probe.target;
    let own_process = prepare_rank(probe, own_rank)?;
    let deadlines = Deadlines::from_settings(target.settings);
    let (reports, connections) = process::block_on(serve_job(own_process, own_rank, deadlines))??;
    let answer = into_answer(reports, id, transcript);
    let context = target.judge_context(id, &[]);
    connections.announce(judge_answer(id.definition().judge, &answer, &context).status);
    Ok(answer)
}

/// Runs rank 0's own probe, and follows all ranks to the end of the job.
async fn serve_job(
    own_process: RankProcess,
    own_rank: &Rank,
    deadlines: Deadlines,
) -> Result<(Vec<RankReport>, Connections)> {
    let mut server = Server::bind(own_rank).await?;
    let (sender, events) = mpsc::unbounded_channel();
    let on_step = &mut |_: &_| {};
    let monitor = monitor_ranks(events, own_rank.world_size, deadlines, on_step);
    let reports = tokio::select! {
        reports = supervise_until(vec![own_process], sender.clone(), monitor) => reports,
        never = server.serve(sender) => match never {},
    };
    Ok((reports, server.into_connections()))
}

fn into_answer(reports: Vec<RankReport>, id: &CheckId, transcript: &Transcript) -> Answer {
    // Only the first rank that is to blame is logged, since the others' errors are its echoes.
    let blamed = reports.iter().find(|report| report.fault.is_some());
    if let Some(report) = blamed.or(reports.first()) {
        transcript.add(&format!(
            "--- check {id}, rank {} on {}\n{}",
            report.rank, report.host, report.output
        ));
    }
    Answer::from_measurements(&JobReport { ranks: reports })
}

/// Takes part in the distributed check as a rank other than 0 of a launcher's job. Returns whether
/// the check has passed, which only rank 0 decides and reports.
pub fn run_as_worker_rank(target: &VerifyTarget) -> Result<bool> {
    let id = CheckId::Distributed;
    let Some(rank) = &target.options.rank else {
        return Ok(true);
    };
    // In these two cases rank 0 starts no job either, and waits for nobody.
    validate_ids(target)?;
    if id
        .definition()
        .requires
        .reason_to_skip(&target.environment())
        .is_some()
    {
        return Ok(true);
    }
    let folder = ProbeFolder::unpack(target.settings)?;
    let own_process = prepare_rank(&PythonProbe::for_check(&folder, target, &id), rank)?;
    let deadlines = Deadlines::from_settings(target.settings);
    match process::block_on(join_job(own_process, rank, deadlines))?? {
        JobEnding::Passed => Ok(true),
        // One rank is enough to say that rank 0 is lost.
        JobEnding::LeaderLost if rank.rank == 1 => Err(leader_lost(rank)),
        JobEnding::Failed | JobEnding::LeaderLost => Ok(false),
    }
}

/// Runs a worker's own probe, and reports on it to rank 0 until the end of the job.
async fn join_job(
    own_process: RankProcess,
    rank: &Rank,
    deadlines: Deadlines,
) -> Result<JobEnding> {
    let mut client = Client::connect(rank, deadlines.start).await?;
    let (sender, events) = mpsc::unbounded_channel();
    let ending = supervise_until(vec![own_process], sender, client.report_until_end(events)).await;
    if ending != JobEnding::LeaderLost {
        client.wait_for_leader_exit().await;
    }
    Ok(ending)
}

fn leader_lost(rank: &Rank) -> Error {
    let host = rank.master_addr.as_deref().unwrap_or("");
    Error::new(
        ErrorKind::RankLost,
        format!("rank 0 on {host} died or hung during the distributed check"),
        "see that host's own output, and run `torchup verify` there",
    )
}
