//! Runs the checks side by side, and reports them in order.

use std::sync::{Mutex, PoisonError, RwLock, mpsc};
use std::time::Instant;

use serde_json::Value;
use torchup_host::{Log, Result, redact, resources};
use torchup_profile::Device;

use crate::checks::{CHECKS, Definition, Needs};
use crate::probe::{Answer, Probes, Stage};
use crate::verdict::Verdict;
use crate::{Check, Status, Subject, judge};

/// A CUDA context and the largest probe's tensors.
const GPU_MIB_PER_PROBE: u64 = 4096;
const HOST_BYTES_PER_PROBE: u64 = 2 << 30;

/// Runs the checks named in `only`, or all that the profile has a use for. `report` hears of each as it is judged.
pub fn run(subject: &Subject, only: &[String], log: &Log, report: &dyn Fn(&Check)) -> Result<Vec<Check>> {
    let is_wanted = |check: &&Definition| match only {
        [] => subject.device.is_some() || check.reason_to_skip(subject).is_none(),
        ids => ids.iter().any(|id| id == check.id),
    };
    let wanted: Vec<_> = CHECKS.iter().filter(is_wanted).collect();
    let probes = Probes::unpack()?;
    let (senders, receivers): (Vec<_>, Vec<_>) = wanted.iter().map(|_| mpsc::channel()).unzip();
    let queue = Mutex::new(wanted.iter().zip(senders));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    // The probes take turns on a GPU by themselves. On the CPU even another's imports would spoil a timing.
    let processor = RwLock::new(());
    let mut checks: Vec<Check> = Vec::new();
    std::thread::scope(|scope| {
        for _ in 0..probes_at_once(subject).min(wanted.len()) {
            scope.spawn(|| {
                while let Some((check, sender)) = next() {
                    let is_alone = check.needs == Needs::TorchAlone && subject.device == Some(Device::Cpu);
                    let _turn = (is_alone.then(|| processor.write()), (!is_alone).then(|| processor.read()));
                    let started = Instant::now();
                    let skipped = check.reason_to_skip(subject).map(|reason| Answer::NotApplicable(reason.into()));
                    let answer = skipped.unwrap_or_else(|| probes.run(check, subject, log));
                    let _ = sender.send((answer, started.elapsed().as_secs_f64()));
                }
            });
        }
        for (definition, receiver) in wanted.iter().zip(receivers) {
            let (answer, seconds) = receiver.recv().unwrap_or((Answer::Died("torchup lost the probe".into()), 0.0));
            let has_no_device =
                checks.first().is_some_and(|first| first.id == "device" && first.status == Status::Fail);
            checks.push(conclude(definition, answer, subject, has_no_device, seconds));
            checks.last().into_iter().for_each(report);
        }
    });
    Ok(checks)
}

fn probes_at_once(subject: &Subject) -> usize {
    let by_gpu = subject.gpu_memory_mib.map(|mib| mib / GPU_MIB_PER_PROBE);
    let by_memory = resources::available_memory().map(|bytes| bytes / HOST_BYTES_PER_PROBE);
    let bounds = by_gpu.into_iter().chain(by_memory).filter_map(|bound| usize::try_from(bound).ok());
    bounds.fold(resources::cores(), usize::min).max(1)
}

fn conclude(definition: &Definition, answer: Answer, subject: &Subject, has_no_device: bool, seconds: f64) -> Check {
    let verdict = match &answer {
        // One cause, one FAIL.
        Answer::Error { stage: Stage::Import | Stage::Device, .. } if has_no_device => {
            Verdict::skip("not run: the device check failed")
        }
        answer => judge::answer(definition, answer, subject),
    };
    let metrics = match answer {
        Answer::Measured(Value::Object(metrics)) | Answer::OnlyWithoutSpaces(Value::Object(metrics)) => metrics,
        _ => serde_json::Map::new(),
    };
    Check {
        id: definition.id,
        status: verdict.status,
        detail: redact(&verdict.detail),
        metrics,
        layer: verdict.layer.unwrap_or(definition.layer),
        fix: verdict.fix,
        seconds: (seconds * 1e3).round() / 1e3,
    }
}
