//! The GPUs' state before any probe touches them, and any throttling while the timed ones run.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use torchup_host::GpuState;

const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Telemetry {
    at_start: OnceLock<Vec<GpuState>>,
    later: Mutex<Vec<GpuState>>,
}

impl Telemetry {
    /// Samples until `stop` is dropped. Python takes longer to import torch than the first sample does.
    pub(crate) fn watch(&self, is_wanted: bool, stop: Receiver<()>) {
        self.at_start.get_or_init(|| {
            if is_wanted {
                GpuState::read_with_processes(torchup_base::Settings::of_process())
            } else {
                Vec::new()
            }
        });
        while is_wanted && stop.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let sample = GpuState::read(torchup_base::Settings::of_process());
            self.later
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .extend(sample);
        }
    }

    pub(crate) fn at_start(&self) -> &[GpuState] {
        self.at_start.wait()
    }

    /// The first sample, with all throttling and the highest counts of errors since.
    pub(crate) fn so_far(&self) -> Vec<GpuState> {
        let mut gpus = self.at_start().to_vec();
        for sample in self
            .later
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
        {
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
}
