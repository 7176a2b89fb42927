//! The connection from each rank to rank 0: lines of JSON over TCP, on one of the ports after MASTER_PORT.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use torchup_base::{Error, ErrorKind, Result};
use torchup_host::Rank;

use super::watch::Message;

const PORTS_TRIED: u16 = 4;
const MAX_LINE_BYTES: u64 = 4 << 20;
const PULSE: Duration = Duration::from_secs(1);
/// Either side speaks every second, so one that is silent for this long is gone.
pub(super) const SILENCE: Duration = Duration::from_secs(20);
const PASSED: &str = "passed";
const FAILED: &str = "failed";

/// A rank, and its message; or `None` once its connection has ended.
pub(super) type News = (usize, Option<Message>);

/// Rank 0 speaks first, so that nothing is sent to another program that has the port.
fn greeting(rank: &Rank) -> String {
    format!(
        "torchup {} of {} ranks\n",
        rank.master_port, rank.world_size
    )
}

fn ports(rank: &Rank) -> impl Iterator<Item = u16> + use<> {
    let first = rank.master_port;
    (1..=PORTS_TRIED).map(move |offset| first.checked_add(offset).unwrap_or_else(|| first - offset))
}

fn master(rank: &Rank) -> Result<&str> {
    let fix = "give every rank MASTER_ADDR, the host of rank 0";
    rank.master_addr.as_deref().ok_or_else(|| {
        Error::new(
            ErrorKind::NoMaster,
            "this launcher does not name its hosts",
            fix,
        )
    })
}

fn read_line(reader: &mut impl BufRead) -> Option<String> {
    let mut line = String::new();
    reader
        .take(MAX_LINE_BYTES)
        .read_line(&mut line)
        .ok()
        .filter(|_| line.ends_with('\n'))
        .map(|_| line)
}

/// Its connections last until the process ends, which is how the others learn that the report is out.
#[derive(Clone, Default)]
pub(super) struct Hub(Arc<Mutex<Vec<TcpStream>>>);

impl Hub {
    pub(super) fn open(own: &Rank, news: Sender<News>) -> Result<Self> {
        let hosts: &[&str] = if master(own)? == "127.0.0.1" {
            &["127.0.0.1"]
        } else {
            &["::", "0.0.0.0"]
        };
        let listener = ports(own)
            .find_map(|port| {
                hosts
                    .iter()
                    .find_map(|&host| TcpListener::bind((host, port)).ok())
            })
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::RendezvousPortInUse,
                    format!(
                        "the {PORTS_TRIED} ports after {} are taken",
                        own.master_port
                    ),
                    "set another MASTER_PORT",
                )
            })?;
        // Each rank takes two descriptors here, and a third in torch's store.
        torchup_host::resources::allow_all_open_files();
        let (hub, greeting, world_size) = (Self::default(), greeting(own), own.world_size);
        let (accepting, pulsing) = (hub.clone(), hub.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream
                    .set_write_timeout(Some(PULSE))
                    .and_then(|()| stream.write_all(greeting.as_bytes()));
                accepting.streams().extend(stream.try_clone());
                let news = news.clone();
                std::thread::spawn(move || listen(stream, world_size, &news));
            }
        });
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(PULSE);
                pulsing.say("");
            }
        });
        Ok(hub)
    }

    pub(super) fn announce(self, has_passed: bool) {
        self.say(if has_passed { PASSED } else { FAILED });
    }

    fn streams(&self) -> MutexGuard<'_, Vec<TcpStream>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn say(&self, word: &str) {
        self.streams()
            .retain_mut(|stream| stream.write_all(format!("{word}\n").as_bytes()).is_ok());
    }
}

fn listen(stream: TcpStream, world_size: usize, news: &Sender<News>) {
    let mut reader = BufReader::new(stream);
    let named = read_line(&mut reader).and_then(|line| line.trim().parse().ok());
    let Some(rank) = named.filter(|rank| (1..world_size).contains(rank)) else {
        return;
    };
    while let Some(message) =
        read_line(&mut reader).and_then(|line| serde_json::from_str(&line).ok())
    {
        let _ = news.send((rank, Some(message)));
    }
    let _ = news.send((rank, None));
}

pub(super) struct Spoke {
    stream: TcpStream,
    reader: Mutex<BufReader<TcpStream>>,
}

impl Spoke {
    pub(super) fn connect(rank: &Rank, deadline: Duration) -> Result<Self> {
        let (host, started) = (master(rank)?, Instant::now());
        let try_address = |address| {
            let mut stream = TcpStream::connect_timeout(&address, 5 * PULSE).ok()?;
            stream.set_read_timeout(Some(5 * PULSE)).ok()?;
            let mut reader = BufReader::new(stream.try_clone().ok()?);
            read_line(&mut reader).filter(|line| *line == greeting(rank))?;
            stream
                .set_read_timeout(Some(SILENCE))
                .and_then(|()| writeln!(stream, "{}", rank.rank))
                .ok()?;
            Some(Self {
                stream,
                reader: reader.into(),
            })
        };
        while started.elapsed() < deadline {
            let mut addresses =
                ports(rank).flat_map(|port| (host, port).to_socket_addrs().into_iter().flatten());
            if let Some(spoke) = addresses.find_map(try_address) {
                return Ok(spoke);
            }
            std::thread::sleep(PULSE / 5);
        }
        let message = format!(
            "rank {} could not reach rank 0 on {host} in {} s",
            rank.rank,
            deadline.as_secs()
        );
        let fix = format!(
            "check MASTER_ADDR, and that ports {} to {} are open between the nodes",
            rank.master_port,
            ports(rank).last().unwrap_or_default()
        );
        Err(Error::new(ErrorKind::RankLost, message, fix))
    }

    pub(super) fn send(&self, message: &Message) {
        let _ = (&self.stream)
            .write_all((serde_json::to_string(message).unwrap_or_default() + "\n").as_bytes());
    }

    fn next_line(&self) -> Option<String> {
        read_line(&mut *self.reader.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// `None` if rank 0 has died or fallen silent.
    pub(super) fn verdict(&self) -> Option<bool> {
        std::iter::from_fn(|| self.next_line())
            .find(|line| !line.trim().is_empty())
            .map(|word| word.trim() == PASSED)
    }

    /// A launcher ends all ranks when one has failed, and must not do so before rank 0 has reported.
    pub(super) fn wait_for_the_end(&self) {
        while self.next_line().is_some() {}
    }
}
