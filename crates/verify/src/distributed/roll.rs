//! Follows all ranks to their end, and decides which of them are to blame where that does not come.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Deadlines;
use super::watch::Message;
use super::wire::{News, SILENCE};

/// After one rank's error, how long the rank that caused it gets to be heard of.
const GRACE: Duration = Duration::from_secs(2);
const STOPPED_FOR: Duration = Duration::from_secs(10);
/// What a rank says when it is another that has gone.
const ECHOES: [&str; 6] = [
    "by peer",
    "remote process exited",
    "Broken pipe",
    "Failed to recv",
    "timed out",
    "Timed out",
];

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct RankReport {
    pub(crate) rank: usize,
    pub(crate) host: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trouble: Option<Trouble>,
    #[serde(flatten)]
    pub(crate) facts: Map<String, Value>,
    #[serde(skip)]
    pub(super) output: String,
}

/// The end of a sentence about a rank.
pub(crate) type Trouble = String;

#[derive(Default)]
struct State {
    report: RankReport,
    heard: Option<Instant>,
    steps: usize,
    step: String,
    stopped_since: Option<Instant>,
    is_done: bool,
    /// Why, and whether it died without an error of its own.
    failure: Option<(String, bool)>,
}

/// `on_step` hears what rank 0 has measured so far, at each step that it begins.
pub(super) fn call(
    news: &Receiver<News>,
    world_size: usize,
    deadlines: Deadlines,
    on_step: &mut dyn FnMut(&Map<String, Value>),
) -> Vec<RankReport> {
    let mut ranks: Vec<_> = (0..world_size)
        .map(|rank| State {
            report: RankReport {
                rank,
                ..RankReport::default()
            },
            ..State::default()
        })
        .collect();
    let (mut last_progress, mut first_error) = (Instant::now(), None);
    let troubles = loop {
        if let Ok((rank, message)) = news.recv_timeout(Duration::from_millis(100))
            && ranks[rank].hear(message)
        {
            last_progress = Instant::now();
            if rank == 0 {
                on_step(&ranks[0].report.facts);
            }
        }
        if ranks.iter().all(|rank| rank.is_done) {
            break Vec::new();
        }
        if ranks.iter().any(|rank| rank.failure.is_some()) {
            first_error.get_or_insert_with(Instant::now);
        }
        // Making the communicator is the last of the slow start.
        let limit = if ranks.iter().all(|rank| rank.steps > 1) {
            deadlines.step
        } else {
            deadlines.start
        };
        let is_settled =
            first_error.is_some_and(|time: Instant| time.elapsed() > GRACE || world_size == 1);
        let troubles = blame(
            &ranks,
            is_settled,
            (last_progress.elapsed() > limit).then_some(limit),
        );
        if !troubles.is_empty() {
            break troubles;
        }
    };
    for (rank, trouble) in troubles {
        ranks[rank].report.trouble = Some(trouble);
    }
    ranks.into_iter().map(|rank| rank.report).collect()
}

impl State {
    /// True if that is progress.
    fn hear(&mut self, message: Option<Message>) -> bool {
        self.heard = Some(Instant::now());
        let facts = match message {
            Some(Message::Hello { host, facts }) => {
                self.report.host = host;
                facts
            }
            Some(Message::Step { name, facts }) => {
                (self.steps, self.step) = (self.steps + 1, name);
                facts
            }
            Some(Message::Done { facts }) => {
                self.is_done = true;
                facts
            }
            Some(Message::Pulse { is_stopped }) => {
                self.stopped_since =
                    is_stopped.then(|| self.stopped_since.unwrap_or_else(Instant::now));
                return false;
            }
            Some(Message::Failed {
                why,
                is_death,
                output,
            }) => {
                (self.failure, self.report.output) = (Some((why, is_death)), output);
                return false;
            }
            None => {
                self.failure = self.failure.take().or((!self.is_done)
                    .then(|| ("its torchup was killed, or its node is gone".into(), true)));
                return false;
            }
        };
        self.report.facts.extend(facts);
        true
    }

    fn place(&self) -> String {
        if self.steps == 0 {
            "while importing torch".into()
        } else {
            format!("in {}", self.step)
        }
    }
}

type Cause<'a> = &'a dyn Fn(&State) -> Option<Trouble>;

/// The surest cause that any rank shows. None while there is still hope. `overdue` is the deadline that has passed.
fn blame(ranks: &[State], is_settled: bool, overdue: Option<Duration>) -> Vec<(usize, Trouble)> {
    let is_running = |rank: &State| !rank.is_done && rank.failure.is_none();
    let is_final = is_settled || overdue.is_some();
    let least = ranks
        .iter()
        .filter(|rank| is_running(rank))
        .map(|rank| rank.steps)
        .min();
    let is_someone_ahead = ranks
        .iter()
        .any(|rank| rank.is_done || Some(rank.steps) > least);
    let seconds = overdue.unwrap_or_default().as_secs();
    let error = |rank: &State| {
        Some(format!(
            "failed {}: {}",
            rank.place(),
            rank.failure.as_ref()?.0
        ))
    };
    let is_echo = |rank: &State| {
        rank.failure
            .as_ref()
            .is_some_and(|(why, _)| ECHOES.iter().any(|echo| why.contains(echo)))
    };
    let causes: [Cause; 7] = [
        &|rank| {
            rank.failure
                .as_ref()
                .filter(|(_, is_death)| *is_death)
                .map(|(why, _)| format!("died {}: {why}", rank.place()))
        },
        &|rank| {
            rank.stopped_since
                .filter(|since| is_final || since.elapsed() > STOPPED_FOR)
                .map(|_| format!("is stopped by a signal, {}", rank.place()))
        },
        &|rank| {
            rank.heard
                .filter(|time| {
                    is_running(rank)
                        && time.elapsed() > overdue.map_or(SILENCE, |limit| SILENCE.min(limit / 2))
                })
                .map(|_| {
                    format!(
                        "fell silent {}: it is stopped, or its node hangs",
                        rank.place()
                    )
                })
        },
        &|rank| error(rank).filter(|_| is_final && !is_echo(rank)),
        &|rank| {
            (overdue.is_some() && rank.heard.is_none())
                .then(|| format!("did not join in {seconds} s"))
        },
        &|rank| error(rank).filter(|_| is_final),
        &|rank| {
            let others = if is_someone_ahead {
                "while the others wait"
            } else {
                "as all do: look at the network"
            };
            (overdue.is_some() && is_running(rank) && Some(rank.steps) == least)
                .then(|| format!("hung {} for {seconds} s, {others}", rank.place()))
        },
    ];
    let blamed = |cause: Cause| {
        Vec::from_iter(
            ranks
                .iter()
                .filter_map(|rank| Some((rank.report.rank, cause(rank)?))),
        )
    };
    causes
        .into_iter()
        .map(blamed)
        .find(|troubles| !troubles.is_empty())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three ranks, of which those in `steps` have joined and begun that many steps.
    fn troubles(steps: &[usize], last: Vec<News>) -> Vec<String> {
        let (sender, news) = std::sync::mpsc::channel();
        for (rank, &number) in steps.iter().enumerate() {
            (0..number).for_each(|_| {
                sender
                    .send((
                        rank,
                        Some(Message::Step {
                            name: "x".into(),
                            facts: Map::new(),
                        }),
                    ))
                    .unwrap()
            });
        }
        last.into_iter().for_each(|news| sender.send(news).unwrap());
        let alive = steps.len();
        std::thread::spawn(move || {
            while (0..alive).all(|rank| {
                sender
                    .send((rank, Some(Message::Pulse { is_stopped: false })))
                    .is_ok()
            }) {
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let second = Duration::from_secs(1);
        let ranks = call(
            &news,
            3,
            Deadlines {
                start: 3 * second,
                step: 3 * second,
            },
            &mut |_| {},
        );
        ranks
            .into_iter()
            .filter_map(|rank| Some(format!("{} {}", rank.rank, rank.trouble?)))
            .collect()
    }

    #[test]
    fn the_rank_that_the_others_wait_for_is_to_blame() {
        assert_eq!(
            troubles(&[5, 4, 5], Vec::new()),
            ["1 hung in x for 3 s, while the others wait"]
        );
        assert_eq!(troubles(&[1, 1], Vec::new()), ["2 did not join in 3 s"]);
    }

    #[test]
    fn an_echo_is_not_blamed() {
        let failed = |rank, why: &str| {
            (
                rank,
                Some(Message::Failed {
                    why: why.into(),
                    is_death: false,
                    output: String::new(),
                }),
            )
        };
        assert_eq!(
            troubles(&[3; 3], vec![failed(0, "closed by peer"), failed(2, "ECC")]),
            ["2 failed in x: ECC"]
        );
        assert_eq!(
            troubles(&[3; 3], vec![failed(0, "closed by peer"), (1, None)]),
            ["1 died in x: its torchup was killed, or its node is gone"]
        );
    }
}
