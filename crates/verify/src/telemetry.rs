//! The GPUs' state before any probe touches them, and any throttling while the timed ones run.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use torchup_base::Settings;
use torchup_host::GpuState;

const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Telemetry {
    first_sample: OnceLock<Vec<GpuState>>,
    later_samples: Mutex<Vec<GpuState>>,
}

impl Telemetry {
    /// Makes telemetry that knows of no GPU, for a run in which nothing calls [`Self::sample`].
    pub(crate) fn disabled() -> Self {
        Self {
            first_sample: OnceLock::from(Vec::new()),
            ..Self::default()
        }
    }

    /// Samples the GPUs until the sender of `stop` is dropped. The first sample shows them
    /// untouched, because Python takes longer to import torch than nvidia-smi takes to answer.
    pub(crate) fn sample(&self, settings: &Settings, stop: Receiver<()>) {
        self.first_sample
            .get_or_init(|| GpuState::read_with_processes(settings));
        while stop.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let sample = GpuState::read(settings);
            self.later_samples().extend(sample);
        }
    }

    /// Returns the first sample, and blocks until there is one.
    pub(crate) fn first_sample(&self) -> &[GpuState] {
        self.first_sample.wait()
    }

    /// Returns the first sample, with all throttling and the highest count of errors seen since.
    pub(crate) fn accumulated(&self) -> Vec<GpuState> {
        let mut gpus = self.first_sample().to_vec();
        for sample in self.later_samples().iter() {
            let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.uuid == sample.uuid) else {
                continue;
            };
            gpu.ecc_uncorrected = gpu.ecc_uncorrected.max(sample.ecc_uncorrected);
            gpu.throttling.extend(&sample.throttling);
            gpu.throttling.sort_unstable();
            gpu.throttling.dedup();
        }
        gpus
    }

    fn later_samples(&self) -> MutexGuard<'_, Vec<GpuState>> {
        self.later_samples
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
