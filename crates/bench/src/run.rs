//! Trains each model in a process of its own, and turns the times of its steps into figures.

use std::collections::VecDeque;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::{Gpu, Host, Image, resources};
use torchup_profile::{Device, Profile, speeds};

use crate::record::Figures;
use crate::{Measurement, Model, Precision, Record, Recorder, name};

/// The probe's module, among [`SOURCES`].
pub const PROBE: &str = "torchup_bench.loop";
pub const SOURCES: [(&str, &str); 4] = [
    (
        "torchup_bench/__init__.py",
        include_str!("../python/torchup_bench/__init__.py"),
    ),
    (
        "torchup_bench/decoders.py",
        include_str!("../python/torchup_bench/decoders.py"),
    ),
    (
        "torchup_bench/loop.py",
        include_str!("../python/torchup_bench/loop.py"),
    ),
    (
        "torchup_bench/models.py",
        include_str!("../python/torchup_bench/models.py"),
    ),
];
const TINY_BATCH: u32 = 4;
/// Where the GPU does not say, as under MIG.
const ASSUMED_MIB: u64 = 16 << 10;
/// The variables that can change a speed.
const TUNING: [&str; 8] = [
    "NCCL_",
    "PYTORCH_",
    "TORCH_",
    "TORCHINDUCTOR_",
    "CUDA_",
    "CUDNN_",
    "CUBLAS",
    "NVIDIA_TF32",
];

pub struct Plan {
    pub models: Vec<&'static Model>,
    pub precisions: Vec<Precision>,
    pub gpus: usize,
    pub compile: bool,
    /// Small models, which prove only that the benchmark runs.
    pub tiny: bool,
    /// How long to time each.
    pub seconds: f64,
}

/// What rank 0 of the probe has reported so far.
pub type Measured = Map<String, Value>;

/// Runs the probe with a task, as so many ranks, and passes on each of its reports.
pub type RunProbe<'a> = &'a dyn Fn(&Value, usize, &mut dyn FnMut(&Measured)) -> Result<()>;

/// The environment to measure.
pub struct Subject<'a> {
    pub host: &'a Host,
    pub profile: &'a Profile,
    pub device: Device,
    pub run_probe: RunProbe<'a>,
}

pub enum Event<'a> {
    Started {
        model: &'a str,
        precision: Precision,
        batch_size: u32,
    },
    Finished(&'a Measurement),
}

#[derive(Deserialize)]
struct Timed {
    step_seconds: Vec<f64>,
    is_finite: bool,
    items_per_sample: f64,
    flops_per_sample: f64,
    parameters: u64,
    peak_memory_bytes: Option<u64>,
}

struct Bench<'a> {
    plan: &'a Plan,
    subject: &'a Subject<'a>,

    events: &'a dyn Fn(Event),
}

/// An error leaves what had finished in `folder`.
pub fn run(
    plan: &Plan,
    subject: &Subject,
    folder: &Path,
    events: &dyn Fn(Event),
) -> Result<Recorder> {
    let name = name::of_row(plan, gpu(subject));
    let record = Record {
        name,
        gpus: plan.gpus,
        compile: plan.compile,
        tiny: plan.tiny,
        environment: environment(subject),
        ..Record::default()
    };
    let mut recorder = Recorder::open(folder, record)?;
    let bench = Bench {
        plan,
        subject,
        events,
    };
    plan.models
        .iter()
        .try_for_each(|model| bench.train(model, &mut recorder))?;
    Ok(recorder)
}

/// The first that is visible.
fn gpu<'a>(subject: &Subject<'a>) -> Option<&'a Gpu> {
    let index = std::env::var("CUDA_VISIBLE_DEVICES")
        .ok()
        .and_then(|list| list.split(',').next()?.parse().ok());
    subject
        .host
        .gpus
        .get(index.unwrap_or(0))
        .filter(|_| subject.device != Device::Cpu)
}

fn environment(subject: &Subject) -> Map<String, Value> {
    let is_tuning = |name: &String| {
        TUNING.iter().any(|start| name.starts_with(start)) && !torchup_base::is_secret_name(name)
    };
    let own = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let of_profile = subject.profile.public_env().into_iter();
    let variables: std::collections::BTreeMap<_, _> = of_profile
        .chain(own)
        .filter(|(name, _)| is_tuning(name))
        .collect();
    let limits = torchup_host::GpuState::read(torchup_base::Settings::of_process())
        .first()
        .and_then(|state| state.power_limit_watts);
    let facts = json!({
        "torchup": env!("CARGO_PKG_VERSION"), "host": resources::host_name(), "os": subject.host.os, "arch": subject.host.arch,
        "glibc": subject.host.glibc, "cores": resources::cores(), "driver": subject.host.driver, "gpu": gpu(subject), "power_limit_watts": limits,
        "track": subject.profile.name(), "container": Image::current(torchup_base::Settings::of_process()), "variables": variables,
    });
    facts.as_object().cloned().unwrap_or_default()
}

impl Bench<'_> {
    /// After a failure a new process takes up what is left, so that nothing of the old one holds memory.
    fn train(&self, model: &Model, recorder: &mut Recorder) -> Result<()> {
        let mut left: VecDeque<_> = self
            .plan
            .precisions
            .iter()
            .map(|&precision| self.blank(model, precision))
            .collect();
        while !left.is_empty() {
            let runs: Vec<_> = left
                .iter()
                .map(|run| (run.precision, run.batch_size))
                .collect();
            let Plan {
                compile,
                tiny,
                seconds,
                gpus,
                ..
            } = self.plan;
            let task = json!({"model": model.name, "runs": runs, "compile": compile, "tiny": tiny, "seconds": seconds});
            let (mut stored, mut has_begun) = (Ok(()), false);
            self.announce(left.front());
            let outcome = (self.subject.run_probe)(&task, *gpus, &mut |measured| {
                if let Some(environment) = measured.get("environment").and_then(Value::as_object) {
                    recorder.record.environment.extend(environment.clone());
                    has_begun = true;
                }
                while let Some(result) = left.front().and_then(|run| self.judge(run, measured)) {
                    left.pop_front();
                    stored =
                        std::mem::replace(&mut stored, Ok(())).and(self.finish(result, recorder));
                    self.announce(left.front());
                }
            });
            stored?;
            let error = outcome.err().unwrap_or_else(|| {
                Error::new(
                    ErrorKind::StepFailed,
                    "its answer makes no sense",
                    "see the log",
                )
            });
            if let Some(run) = left.front_mut().filter(|run| {
                has_begun
                    && run.batch_size > 1
                    && error.kind == torchup_base::ErrorKind::GpuOutOfMemory
            }) {
                (run.batch_size, run.halvings) = (run.batch_size / 2, run.halvings + 1);
                continue;
            }
            // What fails before its first precision would fail for the others too.
            for run in left.drain(
                ..if has_begun {
                    left.len().min(1)
                } else {
                    left.len()
                },
            ) {
                self.finish(
                    Measurement {
                        status: "failed".into(),
                        reason: Some(error.message.clone()),
                        fix: Some(error.fix.clone()),
                        ..run
                    },
                    recorder,
                )?;
            }
        }
        Ok(())
    }

    fn announce(&self, run: Option<&Measurement>) {
        run.iter().for_each(|run| {
            (self.events)(Event::Started {
                model: &run.model,
                precision: run.precision,
                batch_size: run.batch_size,
            })
        });
    }

    fn finish(&self, measurement: Measurement, recorder: &mut Recorder) -> Result<()> {
        recorder
            .add(measurement.clone())
            .inspect(|()| (self.events)(Event::Finished(&measurement)))
    }

    fn blank(&self, model: &Model, precision: Precision) -> Measurement {
        let gpu = gpu(self.subject);
        // Unified memory is the system's too, and filling it can freeze the machine.
        let is_unified = gpu.is_some_and(Gpu::has_unified_memory);
        let memory_mib = gpu.and_then(|gpu| gpu.memory_mib).unwrap_or(ASSUMED_MIB)
            / if is_unified { 3 } else { 1 };
        Measurement {
            model: model.name.clone(),
            precision,
            tf32: precision == Precision::Fp32 && gpu.and_then(Gpu::sm).is_some_and(|sm| sm >= 80),
            status: "ok".into(),
            unit: model.unit.clone(),
            batch_size: if self.plan.tiny {
                TINY_BATCH
            } else {
                model.batch_size(precision, memory_mib)
            },
            halvings: 0,
            figures: None,
            reason: None,
            fix: None,
        }
    }

    /// `None` until the probe has reported this precision.
    fn judge(&self, run: &Measurement, measured: &Measured) -> Option<Measurement> {
        let (answer, run) = (measured.get(run.precision.as_str())?, run.clone());
        if let Some(reason) = answer["skipped"].as_str() {
            return Some(Measurement {
                status: "skipped".into(),
                reason: Some(reason.into()),
                ..run
            });
        }
        let mut timed = Timed::deserialize(answer)
            .ok()
            .filter(|timed| !timed.step_seconds.is_empty())?;
        if !timed.is_finite {
            let (reason, fix) = (
                "the loss or its gradients are not finite, so its speed is void",
                "run `torchup verify`",
            );
            return Some(Measurement {
                status: "failed".into(),
                reason: Some(reason.into()),
                fix: Some(fix.into()),
                ..run
            });
        }
        timed.step_seconds.sort_by(f64::total_cmp);
        let percentile = |share: f64| {
            timed.step_seconds[((timed.step_seconds.len() - 1) as f64 * share).round() as usize]
        };
        let samples_per_second = f64::from(run.batch_size) / percentile(0.5);
        let peak = measured
            .get("environment")
            .and_then(|environment| speeds::peak_tflops(environment["device"].as_str()?));
        let peak = peak
            .filter(|_| !self.plan.tiny && (run.tf32 || run.precision != Precision::Fp32))
            .map(|peak| if run.tf32 { peak / 2.0 } else { peak });
        let figures = Figures {
            throughput: samples_per_second * timed.items_per_sample * self.plan.gpus as f64,
            spread: (percentile(0.9) - percentile(0.1)) / percentile(0.5),
            steps: timed.step_seconds.len(),
            parameters: timed.parameters,
            peak_memory_bytes: timed.peak_memory_bytes,
            mfu: peak.map(|peak| samples_per_second * timed.flops_per_sample / 1e12 / peak),
        };
        Some(Measurement {
            figures: Some(figures),
            ..run
        })
    }
}
