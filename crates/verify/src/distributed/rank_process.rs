//! Supervises the probe of one rank, and says how it fares.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{self, Instant, MissedTickBehavior};
use torchup_base::process::{Child, Finished};
use torchup_base::redact;
use torchup_host::resources;

use crate::answer::Answer;
use crate::distributed::fabric::{NCCL_LOG_MARK, parse_transports};
use crate::distributed::protocol::{Failure, HEARTBEAT_INTERVAL, Message, RankEvent};
use crate::probe::read_answer_file;
use crate::rank_report::Facts;

/// The probe prints this before the JSON of each step that it begins.
const STEP_MARK: &str = "torchup-step ";
const OUTPUT_LINES_KEPT: usize = 60;
const MAX_EXCEPTION_CHARS: usize = 200;

/// The probe of one rank, ready to start.
pub(crate) struct RankProcess {
    pub(super) rank: usize,
    pub(crate) command: Command,
    pub(super) answer_file: PathBuf,
    /// What torchup itself knows about this host.
    pub(super) host_facts: Facts,
}

/// Runs the processes for as long as `until` takes, and then ends those that still run. What they
/// say goes to `events`.
pub(super) async fn supervise_until<T>(
    processes: Vec<RankProcess>,
    events: UnboundedSender<RankEvent>,
    until: impl Future<Output = T>,
) -> T {
    // No value is ever sent: dropping the sender is the signal to stop.
    let (keep_running, stop) = watch::channel(());
    let mut tasks = JoinSet::new();
    for process in processes {
        let reporter = RankReporter {
            rank: process.rank,
            events: events.clone(),
        };
        tasks.spawn(supervise(process, reporter, stop.clone()));
    }
    let outcome = until.await;
    drop(keep_running);
    tasks.join_all().await;
    outcome
}

struct RankReporter {
    rank: usize,
    events: UnboundedSender<RankEvent>,
}

impl RankReporter {
    fn send(&self, message: Message) {
        // This fails only once the job has ended, when no message matters any more.
        let _ = self.events.send(RankEvent::Message(self.rank, message));
    }
}

async fn supervise(
    mut process: RankProcess,
    reporter: RankReporter,
    mut stop: watch::Receiver<()>,
) {
    reporter.send(Message::Hello {
        host: resources::host_name(),
        facts: process.host_facts,
    });
    let mut child = match Child::spawn(&mut process.command) {
        Ok(child) => child,
        Err(error) => {
            return reporter.send(Message::Failed(Failure {
                why: error.message.clone(),
                is_death: true,
                output: String::new(),
            }));
        }
    };
    let mut heartbeat = time::interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            line = child.next_line() => {
                let Some(line) = line else { break };
                if let Some(step) = parse_step(&line) {
                    reporter.send(step);
                }
            }
            _ = heartbeat.tick() => {
                let is_stopped = is_stopped(child.pid());
                reporter.send(Message::Heartbeat { is_stopped });
            }
            _ = stop.changed() => return child.terminate().await,
        }
    }
    let finished = child.finish().await;
    reporter.send(final_message(
        finished,
        &read_answer_file(&process.answer_file),
    ));
}

fn parse_step(line: &str) -> Option<Message> {
    let (_, json) = line.split_once(STEP_MARK)?;
    let (name, facts) = serde_json::from_str(json).ok()?;
    Some(Message::Step { name, facts })
}

/// Says whether a signal has stopped a process. Without /proc, as on macOS, it says no.
fn is_stopped(pid: u32) -> bool {
    let Ok(stat) = fs::read_to_string(format!("/proc/{pid}/stat")) else {
        return false;
    };
    // The state follows the program's name, which is in parentheses and may itself hold some.
    stat.rsplit_once(") ")
        .is_some_and(|(_, rest)| rest.starts_with('T'))
}

/// Returns the message for a probe that has ended. `written` is the text of its answer file.
fn final_message(mut finished: Finished, written: &str) -> Message {
    let transports = parse_transports(&finished.lines);
    finished
        .lines
        .retain(|line| !line.contains(STEP_MARK) && !line.contains(NCCL_LOG_MARK));
    let answer = Answer::from_process(&finished, "Python", written);
    let is_death = matches!(answer, Answer::Died(_));
    let why = match answer {
        Answer::Measured(Value::Object(mut facts)) => {
            facts.insert("transports".into(), transports.into());
            return Message::Done { facts };
        }
        Answer::Error { message, .. } => {
            let first_line = message.lines().next().unwrap_or("");
            first_line.chars().take(MAX_EXCEPTION_CHARS).collect()
        }
        Answer::NotApplicable(why) | Answer::Died(why) => why,
        _ => "its answer makes no sense".into(),
    };
    Message::Failed(Failure {
        why: redact(&why),
        is_death,
        output: redact(&finished.tail(OUTPUT_LINES_KEPT).join("\n")),
    })
}
