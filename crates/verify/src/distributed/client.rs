//! Another rank's end of its connection to rank 0.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::Rank;

use crate::distributed::protocol::{
    MAX_SILENCE, PASSED, RankEvent, candidate_ports, greeting, master_host, read_line,
};

/// The limit on connecting to one address, and again on waiting for its greeting.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// How a job ended, as far as a rank other than 0 can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JobEnding {
    Passed,
    Failed,
    /// Rank 0 died or fell silent.
    LeaderLost,
}

pub(super) struct Client {
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

impl Client {
    /// Connects to rank 0, which may start later than this rank does.
    pub(super) async fn connect(rank: &Rank, deadline: Duration) -> Result<Self> {
        let host = master_host(rank)?;
        let ports = candidate_ports(rank);
        let started = Instant::now();
        while started.elapsed() < deadline {
            for &port in &ports {
                if let Some(client) = Self::try_port(host, port, rank).await {
                    return Ok(client);
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
        let seconds = deadline.as_secs();
        let last_port = ports.last().unwrap_or(&rank.master_port);
        Err(Error::new(
            ErrorKind::RankLost,
            format!(
                "rank {} could not reach rank 0 on {host} in {seconds} s",
                rank.rank
            ),
            format!(
                "check MASTER_ADDR, and that ports {} to {last_port} are open between the nodes",
                rank.master_port
            ),
        ))
    }

    async fn try_port(host: &str, port: u16, rank: &Rank) -> Option<Self> {
        for address in lookup_host((host, port)).await.ok()? {
            if let Some(client) = Self::try_address(address, rank).await {
                return Some(client);
            }
        }
        None
    }

    async fn try_address(address: SocketAddr, rank: &Rank) -> Option<Self> {
        let Ok(Ok(stream)) = timeout(ATTEMPT_DEADLINE, TcpStream::connect(address)).await else {
            return None;
        };
        let (reader, mut writer) = stream.into_split();
        let mut reader = BufReader::new(reader);
        if read_line_within(&mut reader, ATTEMPT_DEADLINE).await? != greeting(rank) {
            return None;
        }
        let introduction = format!("{}\n", rank.rank);
        writer.write_all(introduction.as_bytes()).await.ok()?;
        Some(Self { reader, writer })
    }

    /// Sends this rank's messages to rank 0 until the job has ended.
    pub(super) async fn report_until_end(
        &mut self,
        events: UnboundedReceiver<RankEvent>,
    ) -> JobEnding {
        let ending = read_ending(&mut self.reader);
        tokio::pin!(ending);
        tokio::select! {
            ending = &mut ending => ending,
            () = send_messages(&mut self.writer, events) => ending.await,
        }
    }

    /// Waits until rank 0's process has ended. A launcher ends all ranks when one has failed, and
    /// must not do so before rank 0 has printed its report.
    pub(super) async fn wait_for_leader_exit(mut self) {
        while read_line_within(&mut self.reader, MAX_SILENCE)
            .await
            .is_some()
        {}
    }
}

/// Returns when there are no more messages, or when one cannot be sent. The reading side finds
/// out whether rank 0 is gone.
async fn send_messages(writer: &mut OwnedWriteHalf, mut events: UnboundedReceiver<RankEvent>) {
    while let Some(RankEvent::Message(_, message)) = events.recv().await {
        let Ok(json) = serde_json::to_string(&message) else {
            return;
        };
        if writer
            .write_all(format!("{json}\n").as_bytes())
            .await
            .is_err()
        {
            return;
        }
    }
}

async fn read_ending(reader: &mut BufReader<OwnedReadHalf>) -> JobEnding {
    while let Some(line) = read_line_within(reader, MAX_SILENCE).await {
        match line.trim() {
            // An empty line is a heartbeat.
            "" => {}
            PASSED => return JobEnding::Passed,
            _ => return JobEnding::Failed,
        }
    }
    JobEnding::LeaderLost
}

async fn read_line_within(
    reader: &mut BufReader<OwnedReadHalf>,
    limit: Duration,
) -> Option<String> {
    timeout(limit, read_line(reader)).await.ok()?
}
