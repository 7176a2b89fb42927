//! Rank 0's end of the connections to the other ranks.

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::Duration;
use std::{net, thread};

use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{self, MissedTickBehavior};
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::{Rank, resources};

use crate::distributed::protocol::{
    FAILED, HEARTBEAT_INTERVAL, LOOPBACK, PASSED, PORTS_TRIED, RankEvent, candidate_ports,
    greeting, master_host, read_line,
};
use crate::status::Status;

const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(10);

pub(super) struct Server {
    listener: TcpListener,
    greeting: String,
    world_size: usize,
    connections: Connections,
}

/// The writing ends of the connections. They are the standard library's sockets, because they
/// must outlive the runtime. They never block, since rank 0 writes only a byte a second to each.
#[derive(Default)]
pub(super) struct Connections(Vec<net::TcpStream>);

impl Server {
    /// Listens on the first free port after MASTER_PORT.
    pub(super) async fn bind(own_rank: &Rank) -> Result<Self> {
        let Some(listener) = bind_first_free_port(own_rank).await? else {
            return Err(Error::new(
                ErrorKind::RendezvousPortInUse,
                format!(
                    "the {PORTS_TRIED} ports after {} are taken",
                    own_rank.master_port
                ),
                "set another MASTER_PORT",
            ));
        };
        // Each rank takes two descriptors here, and a third in torch's store.
        resources::allow_all_open_files();
        Ok(Self {
            listener,
            greeting: greeting(own_rank),
            world_size: own_rank.world_size,
            connections: Connections::default(),
        })
    }

    /// Accepts ranks, passes on what they say, and sends them heartbeats, for as long as it is
    /// awaited.
    pub(super) async fn serve(&mut self, events: UnboundedSender<RankEvent>) -> Infallible {
        let mut heartbeat = time::interval(HEARTBEAT_INTERVAL);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = heartbeat.tick() => self.connections.broadcast(""),
                accepted = self.listener.accept() => {
                    match accepted.and_then(|(stream, _)| self.greet(stream)) {
                        Ok(stream) => {
                            tokio::spawn(forward_messages(stream, self.world_size, events.clone()));
                        }
                        // That rank tries again, and is blamed if it never gets through.
                        Err(_) => time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
                    }
                }
            }
        }
    }

    pub(super) fn into_connections(self) -> Connections {
        self.connections
    }

    /// Greets a new connection and keeps its writing end. Returns its reading end.
    fn greet(&mut self, stream: TcpStream) -> io::Result<TcpStream> {
        let mut writer = stream.into_std()?;
        let reader = TcpStream::from_std(writer.try_clone()?)?;
        writer.write_all(self.greeting.as_bytes())?;
        self.connections.0.push(writer);
        Ok(reader)
    }
}

impl Connections {
    /// Tells the ranks how the check has ended, and keeps the connections alive until this process
    /// ends. Their closing is how the other ranks learn that the report is out.
    pub(super) fn announce(mut self, status: Status) {
        self.broadcast(if status == Status::Fail {
            FAILED
        } else {
            PASSED
        });
        thread::spawn(move || {
            while !self.0.is_empty() {
                thread::sleep(HEARTBEAT_INTERVAL);
                self.broadcast("");
            }
        });
    }

    /// Sends a line to every rank, and forgets those that are gone.
    fn broadcast(&mut self, text: &str) {
        let line = format!("{text}\n");
        self.0
            .retain_mut(|stream| stream.write_all(line.as_bytes()).is_ok());
    }
}

async fn bind_first_free_port(own_rank: &Rank) -> Result<Option<TcpListener>> {
    let addresses: &[&str] = if master_host(own_rank)? == LOOPBACK {
        &[LOOPBACK]
    } else {
        // The first covers IPv4 too, and the second is for a host without IPv6.
        &["::", "0.0.0.0"]
    };
    for port in candidate_ports(own_rank) {
        for &address in addresses {
            if let Ok(listener) = TcpListener::bind((address, port)).await {
                return Ok(Some(listener));
            }
        }
    }
    Ok(None)
}

/// Turns one connection's lines into events. It ignores a peer that does not name a rank.
async fn forward_messages(
    stream: TcpStream,
    world_size: usize,
    events: UnboundedSender<RankEvent>,
) {
    let mut reader = BufReader::new(stream);
    let Some(first_line) = read_line(&mut reader).await else {
        return;
    };
    let rank = match first_line.trim().parse() {
        Ok(rank) if (1..world_size).contains(&rank) => rank,
        _ => return,
    };
    // Sending fails only once the monitor has ended, when no event matters any more.
    while let Some(line) = read_line(&mut reader).await
        && let Ok(message) = serde_json::from_str(&line)
    {
        let _ = events.send(RankEvent::Message(rank, message));
    }
    let _ = events.send(RankEvent::Disconnected(rank));
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use tokio::sync::mpsc;
    use torchup_base::process::block_on;

    use super::*;
    use crate::distributed::protocol::Message;

    #[test]
    fn a_connection_carries_messages_and_outlives_the_runtime() {
        let (mut worker, connections) = block_on(async {
            let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
            let mut worker = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            worker.write_all(b"1\n{\"Done\":{\"facts\":{}}}\n").unwrap();
            let mut server = Server {
                listener,
                greeting: "hello\n".into(),
                world_size: 2,
                connections: Connections::default(),
            };
            let (sender, mut events) = mpsc::unbounded_channel();
            let event = tokio::select! {
                event = events.recv() => event,
                never = server.serve(sender) => match never {},
            };
            assert!(matches!(
                event,
                Some(RankEvent::Message(1, Message::Done { .. }))
            ));
            (BufReader::new(worker).lines(), server.into_connections())
        })
        .unwrap();

        connections.announce(Status::Warn);
        assert_eq!(worker.next().unwrap().unwrap(), "hello");
        assert!(worker.any(|line| line.unwrap() == PASSED));
        // A heartbeat follows the result, so the connection is still open.
        assert_eq!(worker.next().unwrap().unwrap(), "");
    }
}
