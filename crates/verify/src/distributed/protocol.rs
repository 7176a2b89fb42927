//! What the ranks say to each other, in lines of text over TCP.
//!
//! 1. Rank 0 listens on one of the ports after MASTER_PORT, and greets whoever connects.
//! 2. The other rank answers with its number, and then sends each [`Message`] as a line of JSON.
//! 3. Rank 0 sends an empty line as its heartbeat, and at the end [`PASSED`] or [`FAILED`].

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::Rank;

use crate::rank_report::Facts;

pub(super) const LOOPBACK: &str = "127.0.0.1";
pub(super) const PORTS_TRIED: u16 = 4;
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Both sides send heartbeats, so one that is silent for this long is gone.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(20);
pub(super) const PASSED: &str = "passed";
pub(super) const FAILED: &str = "failed";
const MAX_LINE_BYTES: u64 = 4 << 20;

/// What a rank's torchup says about its probe.
#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Message {
    /// The rank has joined.
    Hello {
        host: String,
        facts: Facts,
    },
    /// The probe has begun a step. The facts are those measured since the last one.
    Step {
        name: String,
        facts: Facts,
    },
    /// The rank's torchup is alive. It also says whether a signal has stopped the probe.
    #[serde(rename = "Pulse")]
    Heartbeat {
        is_stopped: bool,
    },
    Done {
        facts: Facts,
    },
    Failed(Failure),
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Failure {
    pub(super) why: String,
    /// Whether the process died, as opposed to raising an exception.
    pub(super) is_death: bool,
    /// The last lines that the probe printed.
    pub(super) output: String,
}

/// What the monitor hears about the rank with this number.
#[derive(Debug)]
pub(super) enum RankEvent {
    Message(usize, Message),
    Disconnected(usize),
}

/// Rank 0 speaks first, so that nothing is sent to another program that has the port.
pub(super) fn greeting(rank: &Rank) -> String {
    format!(
        "torchup {} of {} ranks\n",
        rank.master_port, rank.world_size
    )
}

/// Returns the ports on which rank 0 may listen. At the top of the range they count downwards.
pub(super) fn candidate_ports(rank: &Rank) -> Vec<u16> {
    let mut ports = Vec::new();
    for offset in 1..=PORTS_TRIED {
        match rank.master_port.checked_add(offset) {
            Some(port) => ports.push(port),
            None => ports.push(rank.master_port - offset),
        }
    }
    ports
}

pub(super) fn master_host(rank: &Rank) -> Result<&str> {
    rank.master_addr.as_deref().ok_or_else(|| {
        Error::new(
            ErrorKind::NoMaster,
            "this launcher does not name its hosts",
            "give every rank MASTER_ADDR, the host of rank 0",
        )
    })
}

/// Reads a line with its newline. Returns `None` if the connection ends or the line is too long.
pub(super) async fn read_line(reader: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut line = String::new();
    reader
        .take(MAX_LINE_BYTES)
        .read_line(&mut line)
        .await
        .ok()?;
    if line.ends_with('\n') {
        Some(line)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ranks of one job may run different releases of torchup.
    #[test]
    fn the_messages_keep_their_released_form() {
        for line in [
            r#"{"Hello":{"host":"n1","facts":{}}}"#,
            r#"{"Step":{"name":"a barrier","facts":{}}}"#,
            r#"{"Pulse":{"is_stopped":false}}"#,
            r#"{"Done":{"facts":{"tflops":1.5}}}"#,
            r#"{"Failed":{"why":"ECC","is_death":false,"output":""}}"#,
        ] {
            let message: Message = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&message).unwrap(), line);
        }
    }
}
