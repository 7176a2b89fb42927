//! Runs the checks side by side, with the timed ones alone on the device.

use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::Instant;

use torchup_base::{Log, Result};
use torchup_host::{GpuState, resources};
use torchup_profile::Device;

use crate::checks::{Needs, Task};
use crate::gate::Gate;
use crate::ledger::{Ended, Ledger, Outcome};
use crate::probe::Probes;
use crate::telemetry::Telemetry;
use crate::transcript::Transcript;
use crate::{Check, VerifyTarget, command, distributed, judge, native};

/// A CUDA context and the cap on a probe's tensors.
const GPU_MIB_PER_PROBE: u64 = 4096;
const HOST_BYTES_PER_PROBE: u64 = 2 << 30;

pub enum Event<'a> {
    Progress(&'a str),
    Judged(&'a Check),
}

enum Message<'a> {
    Progress(String),
    Ended(Ended<'a>),
}

struct Run<'a> {
    subject: &'a VerifyTarget<'a>,
    log: &'a Log,
    probes: Probes,
    telemetry: Telemetry,
    /// On the CPU even another probe's imports would spoil a timing.
    processor: RwLock<()>,
}

/// Gives the checks in the order of a report. `events` hears of each when it is judged.
pub fn run(subject: &VerifyTarget, log: &Log, events: &dyn Fn(Event)) -> Result<Vec<Check>> {
    let tasks = Task::all_for(subject);
    let run = Run {
        subject,
        log,
        probes: Probes::unpack()?,
        telemetry: Telemetry::default(),
        processor: RwLock::new(()),
    };
    let on_gpu = subject.device.is_some_and(|device| device != Device::Cpu);
    let is_timed_on_gpu = |task: &Task| on_gpu && task.is_timed();
    let (stop_watching, stop) = mpsc::channel();
    let timed = tasks.iter().copied().filter(is_timed_on_gpu).count();
    let mut gate = Gate::close(&run.probes.gate_file, timed, stop_watching)?;
    let mut ledger = Ledger::new(subject, &tasks, &run.telemetry, events);
    let queue = Mutex::new(tasks.iter().copied());
    let (sender, messages) = mpsc::channel();
    std::thread::scope(|scope| {
        let (run, queue) = (&run, &queue);
        let wants_telemetry = subject.device == Some(Device::Cuda)
            && tasks
                .iter()
                .any(|task| !matches!(task.id(), "native" | "distributed"));
        scope.spawn(move || run.telemetry.watch(wants_telemetry, stop));
        let start_worker =
            |sender: Sender<_>| scope.spawn(move || run.work_through(queue, &sender));
        // The first need not wait to learn how many may run beside it.
        start_worker(sender.clone());
        (1..probes_at_once(subject, run.telemetry.at_start()).min(tasks.len()))
            .for_each(|_| drop(start_worker(sender.clone())));
        drop(sender);
        for message in messages {
            match message {
                Message::Progress(text) => events(Event::Progress(&text)),
                Message::Ended(ended) => {
                    if is_timed_on_gpu(&ended.task) {
                        gate.timed_probe_ended();
                    }
                    ledger.enter(ended);
                }
            }
        }
    });
    Ok(ledger.close())
}

fn probes_at_once(subject: &VerifyTarget, gpus: &[GpuState]) -> usize {
    let total = subject
        .host
        .gpus
        .iter()
        .filter_map(|gpu| gpu.memory_mib)
        .min()
        .filter(|_| subject.device != Some(Device::Cpu));
    let by_gpu = gpus
        .iter()
        .filter_map(|gpu| gpu.memory_free_mib)
        .min()
        .or(total)
        .map(|mib| mib / GPU_MIB_PER_PROBE);
    let by_memory = resources::available_memory(torchup_base::Settings::of_process())
        .map(|bytes| bytes / HOST_BYTES_PER_PROBE);
    let bounds = by_gpu
        .into_iter()
        .chain(by_memory)
        .filter_map(|bound| usize::try_from(bound).ok());
    bounds.fold(resources::cores(), usize::min).max(1)
}

impl<'a> Run<'a> {
    fn work_through(
        &self,
        queue: &Mutex<impl Iterator<Item = Task<'a>>>,
        sender: &Sender<Message<'a>>,
    ) {
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        while let Some(task) = next() {
            let is_alone = task.is_timed() && self.subject.device == Some(Device::Cpu);
            let _turn = (
                is_alone.then(|| self.processor.write()),
                (!is_alone).then(|| self.processor.read()),
            );
            let started = Instant::now();
            let transcript = Transcript::new(self.log);
            let outcome = self.perform(task, &transcript, &|text| {
                drop(sender.send(Message::Progress(text.into())))
            });
            let (seconds, output) = (started.elapsed().as_secs_f64(), transcript.into_text());
            let _ = sender.send(Message::Ended(Ended {
                task,
                outcome,
                seconds,
                output,
            }));
        }
    }

    fn perform(&self, task: Task, transcript: &Transcript, progress: &dyn Fn(&str)) -> Outcome {
        let Self {
            subject,
            log,
            probes,
            ..
        } = self;
        let wait_for_timed = || Gate::wait_until_open(&probes.gate_file);
        let check = match task {
            Task::BuiltIn(check) => check,
            Task::Command(command) => {
                wait_for_timed();
                return Outcome::Decided(command::run(command, subject, transcript));
            }
        };
        if let Some(reason) = check.reason_to_skip(subject) {
            return Outcome::Decided(judge::inapplicable(check.id, reason, subject));
        }
        let answer = match check.source {
            Some(_) if check.needs == Needs::Ranks => {
                wait_for_timed();
                distributed::lead(probes, check, subject, transcript)
            }
            Some(_) => probes.run(check, subject, transcript),
            None => native::prepare(subject, log, progress).map_or_else(
                |answer| answer,
                |command| {
                    wait_for_timed();
                    native::run(command, probes.folder(), subject, transcript)
                },
            ),
        };
        Outcome::Measured(check, answer)
    }
}
