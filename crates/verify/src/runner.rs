//! Runs the checks side by side, with the timed ones alone on the device, and judges each as it ends.

use std::fs::File;
use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::Instant;

use serde_json::{Map, Value};
use torchup_host::{GpuState, IoContext, Layer, Log, Result, redact, resources};
use torchup_profile::{CHECK_IDS, Device};

use crate::checks::{Definition, Task};
use crate::history::History;
use crate::judge::{self, Case};
use crate::probe::{Answer, Probes, Stage};
use crate::telemetry::Telemetry;
use crate::verdict::Verdict;
use crate::{Check, Status, Subject, command, native};

/// A CUDA context and the cap on a probe's tensors.
const GPU_MIB_PER_PROBE: u64 = 4096;
const HOST_BYTES_PER_PROBE: u64 = 2 << 30;

pub enum Event<'a> {
    Progress(&'a str),
    Judged(&'a Check),
}

enum Message<'a> {
    Progress(String),
    Ended { task: Task<'a>, outcome: Outcome, seconds: f64 },
}

enum Outcome {
    Measured(&'static Definition, Answer),
    Decided(Verdict),
}

struct Run<'a> {
    subject: &'a Subject<'a>,
    log: &'a Log,
    probes: Probes,
    telemetry: Telemetry,
    /// On the CPU even another probe's imports would spoil a timing.
    processor: RwLock<()>,
}

/// Gives the checks in the order of a report. `events` hears of each when it is judged.
pub fn run(subject: &Subject, log: &Log, events: &dyn Fn(Event)) -> Result<Vec<Check>> {
    let tasks = Task::all_for(subject);
    let run =
        Run { subject, log, probes: Probes::unpack()?, telemetry: Telemetry::default(), processor: RwLock::new(()) };
    let on_gpu = subject.device == Some(Device::Cuda);
    let mut timed_left = tasks.iter().filter(|task| on_gpu && task.is_timed()).count();
    let gate = File::options().write(true).open(&run.probes.gate_file).or_could_not("open", &run.probes.gate_file)?;
    let (stop_watching, stop) = mpsc::channel();
    // Where the file system has no locks the probes overlap, which costs only the timings' accuracy.
    let mut timing = (timed_left > 0).then(|| (gate.lock(), gate, stop_watching));

    let history = History::read(&subject.python);
    let queue = Mutex::new(tasks.iter().copied());
    let (sender, messages) = mpsc::channel();
    let mut checks: Vec<Check> = Vec::new();
    std::thread::scope(|scope| {
        let (run, queue) = (&run, &queue);
        let wants_telemetry = on_gpu && tasks.iter().any(|task| task.id() != "native");
        scope.spawn(move || run.telemetry.watch(wants_telemetry, stop));
        let start_worker = |sender: Sender<_>| scope.spawn(move || run.work_through(queue, &sender));
        // The first need not wait to learn how many may run beside it.
        start_worker(sender.clone());
        (1..probes_at_once(subject, run.telemetry.at_start()).min(tasks.len()))
            .for_each(|_| drop(start_worker(sender.clone())));
        drop(sender);

        // A probe that finds no device waits for the verdict of `device`: one cause, one FAIL.
        let mut waiting = Vec::new();
        for message in messages {
            let (task, outcome, seconds) = match message {
                Message::Progress(text) => {
                    events(Event::Progress(&text));
                    continue;
                }
                Message::Ended { task, outcome, seconds } => (task, outcome, seconds),
            };
            timed_left -= usize::from(on_gpu && task.is_timed());
            timing.take_if(|_| timed_left == 0);
            waiting.insert(if task.id() == "device" { 0 } else { waiting.len() }, (task, outcome, seconds));
            for (task, outcome, seconds) in std::mem::take(&mut waiting) {
                let device = checks.iter().find(|check| check.id == "device").map(|check| check.status);
                let outcome = match device {
                    _ if task.id() == "device" || !outcome.found_no_device() => outcome,
                    Some(Status::Fail) => Outcome::Decided(Verdict::skip("not run: the device check failed")),
                    None if tasks.iter().any(|task| task.id() == "device") => {
                        waiting.push((task, outcome, seconds));
                        continue;
                    }
                    _ => outcome,
                };
                let mut check = run.conclude(task, outcome, seconds);
                history.remark_if_slower(&mut check);
                events(Event::Judged(&check));
                checks.push(check);
            }
        }
    });
    checks
        .sort_by_key(|check| (CHECK_IDS.iter().position(|&id| id == check.id).unwrap_or(usize::MAX), check.id.clone()));
    history.store(&checks);
    Ok(checks)
}

fn probes_at_once(subject: &Subject, gpus: &[GpuState]) -> usize {
    let total = subject
        .host
        .gpus
        .iter()
        .filter_map(|gpu| gpu.memory_mib)
        .min()
        .filter(|_| subject.device == Some(Device::Cuda));
    let by_gpu = gpus.iter().filter_map(|gpu| gpu.memory_free_mib).min().or(total).map(|mib| mib / GPU_MIB_PER_PROBE);
    let by_memory = resources::available_memory().map(|bytes| bytes / HOST_BYTES_PER_PROBE);
    let bounds = by_gpu.into_iter().chain(by_memory).filter_map(|bound| usize::try_from(bound).ok());
    bounds.fold(resources::cores(), usize::min).max(1)
}

impl Outcome {
    fn found_no_device(&self) -> bool {
        matches!(self, Self::Measured(_, Answer::Error { stage: Stage::Import | Stage::Device, .. }))
    }
}

impl<'a> Run<'a> {
    fn work_through(&self, queue: &Mutex<impl Iterator<Item = Task<'a>>>, sender: &Sender<Message<'a>>) {
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        while let Some(task) = next() {
            let is_alone = task.is_timed() && self.subject.device == Some(Device::Cpu);
            let _turn = (is_alone.then(|| self.processor.write()), (!is_alone).then(|| self.processor.read()));
            let started = Instant::now();
            let outcome = self.perform(task, &|text| drop(sender.send(Message::Progress(text.into()))));
            let _ = sender.send(Message::Ended { task, outcome, seconds: started.elapsed().as_secs_f64() });
        }
    }

    fn perform(&self, task: Task, progress: &dyn Fn(&str)) -> Outcome {
        let Self { subject, log, probes, .. } = self;
        let wait_for_timed = || drop(File::open(&probes.gate_file).and_then(|gate| gate.lock_shared()));
        let check = match task {
            Task::BuiltIn(check) => check,
            Task::Command(command) => {
                wait_for_timed();
                return Outcome::Decided(command::run(command, subject, log));
            }
        };
        if let Some(reason) = check.reason_to_skip(subject) {
            return Outcome::Decided(judge::inapplicable(check.id, reason, subject));
        }
        let answer = match check.source {
            Some(_) => probes.run(check, subject, log),
            None => native::prepare(subject, log, progress).map_or_else(
                |answer| answer,
                |command| {
                    wait_for_timed();
                    native::run(command, probes.folder(), subject, log)
                },
            ),
        };
        Outcome::Measured(check, answer)
    }

    fn conclude(&self, task: Task, outcome: Outcome, seconds: f64) -> Check {
        let (verdict, mut metrics) = match outcome {
            Outcome::Decided(verdict) => (verdict, Map::new()),
            Outcome::Measured(check, answer) => {
                let verdict =
                    judge::answer(check, &answer, &Case { subject: self.subject, gpus: &self.telemetry.so_far() });
                match answer {
                    Answer::Measured(Value::Object(metrics)) | Answer::OnlyWithoutSpaces(Value::Object(metrics)) => {
                        (verdict, metrics)
                    }
                    _ => (verdict, Map::new()),
                }
            }
        };
        metrics.extend(verdict.metrics);
        let own_layer = if let Task::BuiltIn(check) = task { check.layer } else { Layer::TrainingStep };
        Check {
            id: task.id().into(),
            status: verdict.status,
            detail: redact(&verdict.detail),
            metrics,
            layer: verdict.layer.unwrap_or(own_layer),
            fix: verdict.fix,
            seconds: (seconds * 1e3).round() / 1e3,
        }
    }
}
