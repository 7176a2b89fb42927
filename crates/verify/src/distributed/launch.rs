//! Sets up the processes of ranks, and runs a whole job on this machine.

use std::net::TcpListener;

use serde_json::json;
use tokio::sync::mpsc;
use torchup_base::{Error, ErrorKind, Result, files, process};
use torchup_host::Rank;
use torchup_profile::Device;

use crate::distributed::fabric::detect_fabric;
use crate::distributed::monitor::{Deadlines, monitor_ranks};
use crate::distributed::protocol::LOOPBACK;
use crate::distributed::rank_process::{RankProcess, supervise_until};
use crate::probe::PythonProbe;
use crate::rank_report::{Facts, RankReport};

/// Sets up a probe as one rank of a job.
pub(super) fn prepare_rank(probe: &PythonProbe, rank: &Rank) -> Result<RankProcess> {
    let target = probe.target;
    let answer_file = probe.folder.answer_file(&format!("rank-{}", rank.rank));
    // An earlier job in this folder may have left its answer.
    files::remove(&answer_file)?;

    let mut command = probe.command(&target.python, &answer_file)?;
    let device = target.device.unwrap_or(Device::Cpu).in_torch();
    command
        .envs(rank.variables())
        .env("TORCHUP_DEVICE", device.to_string());
    // Only NCCL's log says which transport it has taken.
    command
        .env("NCCL_DEBUG", "INFO")
        .env_remove("NCCL_DEBUG_FILE")
        .env_remove("NCCL_DEBUG_SUBSYS");
    // gloo would go by the host's name, which need not resolve.
    if cfg!(target_os = "linux")
        && rank.master_addr.as_deref() == Some(LOOPBACK)
        && target.settings.raw("GLOO_SOCKET_IFNAME").is_none()
    {
        command.env("GLOO_SOCKET_IFNAME", "lo");
    }

    let mut host_facts = Facts::new();
    host_facts.insert("driver".into(), json!(target.host.driver));
    host_facts.insert("fabric".into(), json!(detect_fabric(target.settings)));
    Ok(RankProcess {
        rank: rank.rank,
        command,
        answer_file,
        host_facts,
    })
}

/// Sets up a probe as every rank of a job on this machine.
pub(crate) fn prepare_local_ranks(
    probe: &PythonProbe,
    world_size: usize,
) -> Result<Vec<RankProcess>> {
    let master_port = find_free_port()?;
    let mut processes = Vec::new();
    for number in 0..world_size {
        let rank = Rank {
            rank: number,
            local_rank: number,
            world_size,
            local_size: Some(world_size),
            master_addr: Some(LOOPBACK.into()),
            master_port,
        };
        processes.push(prepare_rank(probe, &rank)?);
    }
    Ok(processes)
}

/// Runs the ranks from [`prepare_local_ranks`] to the end of their job. `on_step` is as in
/// [`monitor_ranks`].
pub(crate) fn run_local_ranks(
    processes: Vec<RankProcess>,
    deadlines: Deadlines,
    on_step: &mut dyn FnMut(&Facts),
) -> Result<Vec<RankReport>> {
    let (sender, events) = mpsc::unbounded_channel();
    let monitor = monitor_ranks(events, processes.len(), deadlines, on_step);
    process::block_on(supervise_until(processes, sender, monitor))
}

fn find_free_port() -> Result<u16> {
    match TcpListener::bind((LOOPBACK, 0)).and_then(|socket| socket.local_addr()) {
        Ok(address) => Ok(address.port()),
        Err(cause) => Err(Error::new(
            ErrorKind::Io,
            format!("could not open a port on {LOOPBACK}: {cause}"),
            "bring `lo` up",
        )),
    }
}
