//! Runs one rank's probe, and tells how it fares.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use torchup_base::process::{self, Activity};
use torchup_base::{files, redact, signals};
use torchup_host::{Rank, resources, system_path};
use torchup_profile::Device;

use super::wire::News;
use crate::VerifyTarget;
use crate::probe::{self, Answer};

/// The probe prints this before the JSON of each step that it begins.
const STEP_MARK: &str = "torchup-step ";
const PULSE: Duration = Duration::from_secs(1);
const OUTPUT_LINES: usize = 60;

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Message {
    Hello {
        host: String,
        facts: Map<String, Value>,
    },
    /// With what it has measured since the last one.
    Step {
        name: String,
        facts: Map<String, Value>,
    },
    Pulse {
        is_stopped: bool,
    },
    Done {
        facts: Map<String, Value>,
    },
    Failed {
        why: String,
        is_death: bool,
        output: String,
    },
}

pub(super) struct Probe<'a> {
    pub(super) subject: &'a VerifyTarget<'a>,
    pub(super) folder: &'a Path,
    /// Takes the file for the answer.
    pub(super) command: &'a (dyn Fn(&Path) -> Command + Sync),
}

impl Probe<'_> {
    /// Runs it as each of `ranks`, for as long as `wait` takes.
    pub(super) fn run_while<T>(
        &self,
        ranks: &[Rank],
        tell: &(dyn Fn(usize, Message) + Sync),
        wait: impl FnOnce() -> T,
    ) -> T {
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            for rank in ranks {
                scope.spawn(move || run(self, rank, is_over, &|message| tell(rank.rank, message)));
            }
            let outcome = wait();
            is_over.store(true, Ordering::Relaxed);
            outcome
        })
    }

    pub(super) fn run_ranks<T>(
        &self,
        ranks: &[Rank],
        news: Sender<News>,
        wait: impl FnOnce() -> T,
    ) -> T {
        self.run_while(
            ranks,
            &|rank, message| drop(news.send((rank, Some(message)))),
            wait,
        )
    }
}

fn run(
    &Probe {
        subject,
        folder,
        command,
    }: &Probe,
    rank: &Rank,
    is_over: &AtomicBool,
    tell: &dyn Fn(Message),
) {
    let facts = [
        ("driver".into(), subject.host.driver.clone().into()),
        ("fabric".into(), fast_fabric().into()),
    ];
    tell(Message::Hello {
        host: resources::host_name(),
        facts: facts.into_iter().collect(),
    });
    let answer_file = folder.join(format!("rank-{}.json", rank.rank));
    let mut command = command(&answer_file);
    command.envs(rank.variables()).env(
        "TORCHUP_DEVICE",
        subject.device.unwrap_or(Device::Cpu).in_torch().to_string(),
    );
    // Only NCCL's log says which transport it has taken.
    command
        .env("NCCL_DEBUG", "INFO")
        .env_remove("NCCL_DEBUG_FILE")
        .env_remove("NCCL_DEBUG_SUBSYS");
    if subject.options.rank.is_none() {
        command.env_remove("TORCHELASTIC_USE_AGENT_STORE");
    }
    // gloo would go by the host's name, which need not resolve.
    if rank.master_addr.as_deref() == Some("127.0.0.1")
        && cfg!(target_os = "linux")
        && std::env::var_os("GLOO_SOCKET_IFNAME").is_none()
    {
        command.env("GLOO_SOCKET_IFNAME", "lo");
    }
    let (mut child, mut last_pulse) = (0, Instant::now());
    let finished = process::run(&mut command, None, &mut |activity| {
        match activity {
            Activity::Started { pid } => child = pid,
            Activity::Line(line) => line
                .split_once(STEP_MARK)
                .and_then(|(_, json)| serde_json::from_str(json).ok())
                .into_iter()
                .for_each(|(name, facts)| tell(Message::Step { name, facts })),
            Activity::Quiet { .. } => {}
        }
        if is_over.load(Ordering::Relaxed) {
            signals::end_child(child);
        } else if last_pulse.elapsed() > PULSE {
            last_pulse = Instant::now();
            tell(Message::Pulse {
                is_stopped: is_stopped(child),
            });
        }
    });
    let mut finished = match finished {
        Ok(finished) => finished,
        Err(error) => {
            return tell(Message::Failed {
                why: error.message.clone(),
                is_death: true,
                output: String::new(),
            });
        }
    };
    let transports = transports(&finished.lines);
    finished
        .lines
        .retain(|line| !line.contains(STEP_MARK) && !line.contains("NCCL INFO"));
    let (why, is_death) = match probe::answer_of(
        &finished,
        "Python",
        &std::fs::read_to_string(answer_file).unwrap_or_default(),
    ) {
        Answer::Measured(Value::Object(mut facts)) => {
            facts.insert("transports".into(), transports.into());
            return tell(Message::Done { facts });
        }
        Answer::Error { message, .. } => (
            message
                .lines()
                .next()
                .unwrap_or_default()
                .chars()
                .take(200)
                .collect(),
            false,
        ),
        Answer::NotApplicable(why) => (why, false),
        Answer::Died(how) => (how, true),
        _ => ("its answer makes no sense".into(), false),
    };
    tell(Message::Failed {
        why: redact(&why),
        is_death,
        output: redact(&finished.tail(OUTPUT_LINES).join("\n")),
    });
}

fn is_stopped(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    status
        .rsplit_once(") ")
        .is_some_and(|(_, rest)| rest.starts_with('T'))
}

/// A network faster than Ethernet over TCP that this host is on.
fn fast_fabric() -> Option<&'static str> {
    let list = |folder| files::list(&system_path(torchup_base::Settings::of_process(), folder));
    let is_active = |port: &std::path::PathBuf| {
        std::fs::read_to_string(port.join("state")).is_ok_and(|state| state.contains("ACTIVE"))
    };
    let adapter = list("/sys/class/infiniband")
        .into_iter()
        .find(|adapter| files::list(&adapter.join("ports")).iter().any(is_active));
    let has_slingshot = !list("/sys/class/cxi").is_empty()
        || list("/sys/class/net")
            .iter()
            .any(|name| files::name_of(name).starts_with("hsn"));
    has_slingshot
        .then_some("Slingshot")
        .or(adapter.map(|_| "InfiniBand, RoCE or EFA"))
}

/// From "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM" and "… [send] via NET/IB/0/GDRDMA": `P2P`, `SHM`, `NET/IB` and so on.
fn transports(lines: &[String]) -> Vec<String> {
    let routes = lines
        .iter()
        .filter(|line| line.contains("NCCL INFO") && line.contains(" -> "))
        .filter_map(|line| Some(line.split_once(" via ")?.1));
    let name = |route: &str| match route.strip_prefix("NET/") {
        Some(network) => format!(
            "NET/{}",
            network.split('/').next().unwrap_or_default().trim()
        ),
        None => route
            .split(['/', ' '])
            .next()
            .unwrap_or_default()
            .to_owned(),
    };
    Vec::from_iter(routes.map(name).collect::<std::collections::BTreeSet<_>>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_nccls_transports() {
        let log = "n1:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read\n\
                   n1:7:9 [0] NCCL INFO Channel 01/0 : 7[3] -> 0[0] [receive] via NET/AWS Libfabric/0/GDRDMA\n\
                   n1:7:9 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct\nsent via mail";
        assert_eq!(
            super::transports(&Vec::from_iter(log.lines().map(Into::into))),
            ["NET/AWS Libfabric", "P2P", "SHM"]
        );
    }
}
