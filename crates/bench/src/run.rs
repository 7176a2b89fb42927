//! Trains each model in a process of its own, and records the results.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use torchup_base::text::count;
use torchup_base::{Error, ErrorKind, IoContext, Log, Result};
use torchup_host::{Gpu, VisibleGpus};
use torchup_profile::{Device, Profile};
use torchup_verify::{ProbeRunner, VerifyTarget};

use crate::environment::MachineDescription;
use crate::measurement::{Measurement, MeasurementStatus};
use crate::models::{Model, Precision};
use crate::name;
use crate::options::BenchOptions;
use crate::probe::{self, ProbeReport, Task};
use crate::record::{BenchReport, Recorder};
use crate::selection::ModelRuns;

const TINY_BATCH_SIZE: u32 = 4;
/// A GPU that does not report its memory, as under MIG, is taken to have this much.
const ASSUMED_MEMORY_MIB: u64 = 16 << 10;
/// TF32 came with Ampere, whose compute capability is 8.0.
const FIRST_SM_WITH_TF32: u32 = 80;

/// The progress of a benchmark.
pub enum BenchEvent<'a> {
    Started {
        model: &'a str,
        precision: Precision,
        batch_size: u32,
    },
    Finished(&'a Measurement),
}

/// A benchmark that suits its machine, and is ready to run.
pub struct Benchmark<'a> {
    target: &'a VerifyTarget<'a>,
    profile: &'a Profile,
    options: BenchOptions,
    /// The first visible GPU, or `None` if the training runs on the CPU.
    gpu: Option<&'a Gpu>,
}

impl<'a> Benchmark<'a> {
    /// Prepares to measure the environment `target`, which was built from `profile`.
    ///
    /// Fails if the profile has no torch, if its device does not work, or if more GPUs are asked
    /// for than this process can see.
    pub fn new(
        target: &'a VerifyTarget<'a>,
        profile: &'a Profile,
        mut options: BenchOptions,
    ) -> Result<Self> {
        let Some(device) = target.device else {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("{} has no torch", profile.origin),
                "install it with `torchup add torch`, or name another venv with --venv",
            ));
        };
        device.require(target.host)?;

        let mut gpu = None;
        if device == Device::Cpu {
            tracing::info!("The models are tiny stand-ins, because they train on the CPU.");
            options.tiny = true;
        } else {
            let visible = VisibleGpus::new(target.host, target.settings);
            require_enough_gpus(options.gpus, visible.count())?;
            // If every GPU is hidden the training fails, and its row must not be named for the CPU.
            gpu = visible.first(target.host).or(target.host.gpus.first());
        }
        Ok(Self {
            target,
            profile,
            options,
            gpu,
        })
    }

    /// Says whether small stand-ins are trained in place of the models. They always are on the CPU.
    pub fn is_tiny(&self) -> bool {
        self.options.tiny
    }

    /// Trains every model, and writes the results into `folder`.
    ///
    /// A model that fails is a result, and its output goes to `log`. After an error, the results
    /// that were finished are still in the folder.
    pub fn run(
        &self,
        folder: &Path,
        log: &Log,
        on_event: &dyn Fn(BenchEvent),
    ) -> Result<BenchReport> {
        let runner = ProbeRunner::new(
            self.target,
            probe::module(self.options.workload),
            probe::SOURCES,
        )?;
        let name = name::row_name(self.target.settings, &self.options, self.gpu);
        let machine = MachineDescription::new(
            self.target.settings,
            self.target.host,
            self.profile,
            self.gpu,
        );
        let mut recorder = Recorder::open(folder, name, &self.options, &machine)?;
        for runs in &self.options.runs {
            let training = ModelTraining {
                model: runs.model,
                options: &self.options,
                runner: &runner,
                log,
                on_event,
                recorder: &mut recorder,
                pending: self.pending_measurements(runs),
            };
            training.run()?;
        }
        Ok(recorder.into_report())
    }

    /// Returns a measurement without a result for each precision.
    fn pending_measurements(&self, runs: &ModelRuns) -> VecDeque<Measurement> {
        let model = runs.model;
        let has_tf32 = self
            .gpu
            .and_then(Gpu::sm)
            .is_some_and(|sm| sm >= FIRST_SM_WITH_TF32);
        let mut pending = VecDeque::new();
        for &precision in &runs.precisions {
            let batch_size = if self.options.tiny {
                TINY_BATCH_SIZE
            } else {
                model.batch_size(precision, self.usable_memory_mib())
            };
            pending.push_back(Measurement {
                model: model.name.clone(),
                precision,
                tf32: precision == Precision::Fp32 && has_tf32,
                status: MeasurementStatus::Ok,
                unit: model.unit.clone(),
                batch_size,
                halvings: 0,
                figures: None,
                reason: None,
                fix: None,
            });
        }
        pending
    }

    fn usable_memory_mib(&self) -> u64 {
        let Some(gpu) = self.gpu else {
            return ASSUMED_MEMORY_MIB;
        };
        let memory_mib = gpu.memory_mib.unwrap_or(ASSUMED_MEMORY_MIB);
        // Unified memory is the system's too, and filling it can freeze the machine.
        if gpu.has_unified_memory() {
            memory_mib / 3
        } else {
            memory_mib
        }
    }
}

/// One GPU is always allowed, because torch may find one that was not detected.
fn require_enough_gpus(requested: usize, visible: usize) -> Result<()> {
    if requested <= visible.max(1) {
        return Ok(());
    }
    let visible = count(visible, "GPU");
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        format!("{requested} GPUs were asked for, and this process sees {visible}"),
        "lower --gpus, or NUM_GPU",
    ))
}

/// The training of one model in each precision.
struct ModelTraining<'a> {
    model: &'a Model,
    options: &'a BenchOptions,
    runner: &'a ProbeRunner<'a>,
    log: &'a Log,
    on_event: &'a dyn Fn(BenchEvent),
    recorder: &'a mut Recorder,
    /// The precisions that have no result yet. The first is the one that is being trained.
    pending: VecDeque<Measurement>,
}

/// How one process of the probe ended.
struct ProbeExit {
    /// Whether it got as far as its first precision.
    began_training: bool,
    error: Option<Error>,
}

impl ModelTraining<'_> {
    /// Runs the probe until each precision has a result. After a failure a new process takes up
    /// what is left, so that nothing of the old one holds memory.
    fn run(mut self) -> Result<()> {
        while !self.pending.is_empty() {
            let exit = self.run_probe()?;
            self.handle_unfinished(exit)?;
        }
        Ok(())
    }

    /// Runs one process of the probe on all that is pending. An error means that a result could not
    /// be written; a failure of the probe itself is in the `ProbeExit`.
    fn run_probe(&mut self) -> Result<ProbeExit> {
        let task = Task {
            model: &self.model.name,
            runs: self
                .pending
                .iter()
                .map(|pending| (pending.precision, pending.batch_size))
                .collect(),
            compile: self.options.compile,
            tiny: self.options.tiny,
            seconds: self.options.seconds,
        };
        let task = serde_json::to_value(task)
            .map_err(io::Error::from)
            .or_could_not("run", Path::new(probe::module(self.options.workload)))?;
        let mut began_training = false;
        let mut write_errors = Vec::new();
        self.announce_next();
        let outcome = self
            .runner
            .run(&task, self.options.gpus, self.log, &mut |values| {
                let report = ProbeReport { values };
                if let Some(environment) = report.environment() {
                    self.recorder.extend_environment(environment);
                    began_training = true;
                }
                write_errors.extend(self.record_finished(&report));
            });
        match write_errors.into_iter().next() {
            Some(error) => Err(error),
            None => Ok(ProbeExit {
                began_training,
                error: outcome.err(),
            }),
        }
    }

    /// Records each pending precision that `report` has a result for. Returns the errors of writing
    /// them, which cannot stop a probe that is running.
    fn record_finished(&mut self, report: &ProbeReport) -> Vec<Error> {
        let mut errors = Vec::new();
        while let Some(pending) = self.pending.front()
            && let Some(measurement) = report.complete(pending, self.options)
        {
            self.pending.pop_front();
            if let Err(error) = self.record(&measurement) {
                errors.push(error);
            }
            self.announce_next();
        }
        errors
    }

    /// Deals with the precision that the probe ended in, if there is one. It is tried again with
    /// half the batch if memory ran out, and otherwise recorded as failed.
    fn handle_unfinished(&mut self, exit: ProbeExit) -> Result<()> {
        let Some(current) = self.pending.front_mut() else {
            return Ok(());
        };
        let error = exit.error.unwrap_or_else(|| {
            Error::new(
                ErrorKind::StepFailed,
                "its answer makes no sense",
                "see the log",
            )
        });
        if exit.began_training && error.kind == ErrorKind::GpuOutOfMemory && current.batch_size > 1
        {
            current.batch_size /= 2;
            current.halvings += 1;
            tracing::info!(
                "{} ran out of memory, so it is tried again with a batch of {}.",
                current.model,
                current.batch_size
            );
            return Ok(());
        }

        while let Some(pending) = self.pending.pop_front() {
            self.record(&pending.failed(&error.message, &error.fix))?;
            // A failure in training may be that precision's alone. One before the training would
            // happen again for each of the others, so they all fail with it.
            if exit.began_training {
                break;
            }
        }
        Ok(())
    }

    fn announce_next(&self) {
        if let Some(next) = self.pending.front() {
            (self.on_event)(BenchEvent::Started {
                model: &next.model,
                precision: next.precision,
                batch_size: next.batch_size,
            });
        }
    }

    fn record(&mut self, measurement: &Measurement) -> Result<()> {
        self.recorder.add(measurement)?;
        (self.on_event)(BenchEvent::Finished(measurement));
        Ok(())
    }
}
