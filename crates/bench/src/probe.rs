//! The Python probe that trains a model: its source, its task, and what its reports mean.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use torchup_profile::speeds;

use crate::measurement::{Figures, Measurement};
use crate::models::Precision;
use crate::options::BenchOptions;

/// The module among [`SOURCES`] that has the probe's `measure` function.
pub(crate) const MODULE: &str = "torchup_bench.loop";

/// The path and the text of each of the probe's files.
pub(crate) const SOURCES: [(&str, &str); 4] = [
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

/// What one process of the probe is asked to do.
#[derive(Serialize)]
pub(crate) struct Task<'a> {
    pub(crate) model: &'a str,
    /// Each precision to train in, with its batch size.
    pub(crate) runs: Vec<(Precision, u32)>,
    pub(crate) compile: bool,
    pub(crate) tiny: bool,
    pub(crate) seconds: f64,
}

/// Everything that rank 0 of the probe has reported so far. It has the key `environment` once
/// torch is set up, and a key for each precision that is done.
pub(crate) struct ProbeReport<'a> {
    pub(crate) values: &'a Map<String, Value>,
}

/// The probe's report on a precision that it has trained in.
#[derive(Deserialize)]
struct Timings {
    step_seconds: Vec<f64>,
    is_finite: bool,
    items_per_sample: f64,
    flops_per_sample: f64,
    parameters: u64,
    peak_memory_bytes: Option<u64>,
}

impl ProbeReport<'_> {
    pub(crate) fn environment(&self) -> Option<&Map<String, Value>> {
        self.values.get("environment")?.as_object()
    }

    /// Returns `pending` with its result filled in, or `None` if the probe has not reported it yet.
    pub(crate) fn complete(
        &self,
        pending: &Measurement,
        options: &BenchOptions,
    ) -> Option<Measurement> {
        let answer = self.values.get(pending.precision.as_str())?;
        if let Some(reason) = answer["skipped"].as_str() {
            return Some(pending.clone().skipped(reason));
        }
        // An answer that cannot be read stays pending, and is recorded as failed at the probe's end.
        let timings = Timings::deserialize(answer).ok()?;
        if timings.step_seconds.is_empty() {
            return None;
        }
        if !timings.is_finite {
            return Some(pending.clone().failed(
                "the loss or its gradients are not finite, so its speed is void",
                "run `torchup verify`",
            ));
        }
        let figures = self.compute_figures(timings, pending, options);
        Some(pending.clone().succeeded(figures))
    }

    fn compute_figures(
        &self,
        timings: Timings,
        pending: &Measurement,
        options: &BenchOptions,
    ) -> Figures {
        let mut step_seconds = timings.step_seconds;
        step_seconds.sort_by(f64::total_cmp);
        let median = percentile(&step_seconds, 0.5);
        let samples_per_second = f64::from(pending.batch_size) / median;
        let achieved_tflops = samples_per_second * timings.flops_per_sample / 1e12;
        // The utilisation of a stand-in would say nothing about the GPU.
        let mfu = match self.peak_tflops(pending) {
            Some(peak) if !options.tiny => Some(achieved_tflops / peak),
            _ => None,
        };
        Figures {
            throughput: samples_per_second * timings.items_per_sample * options.gpus as f64,
            spread: (percentile(&step_seconds, 0.9) - percentile(&step_seconds, 0.1)) / median,
            steps: step_seconds.len(),
            parameters: timings.parameters,
            peak_memory_bytes: timings.peak_memory_bytes,
            mfu,
        }
    }

    /// Returns the GPU's peak speed in a measurement's precision, if it is known.
    fn peak_tflops(&self, pending: &Measurement) -> Option<f64> {
        let gpu_name = self.environment()?.get("device")?.as_str()?;
        let peak_in_16_bits = speeds::peak_tflops(gpu_name)?;
        match pending.precision {
            Precision::Fp16 | Precision::Bf16 => Some(peak_in_16_bits),
            Precision::Fp32 if pending.tf32 => Some(peak_in_16_bits / 2.0),
            Precision::Fp32 => None,
        }
    }
}

/// Returns the value nearest to `share` of the way through `sorted`, which must not be empty.
fn percentile(sorted: &[f64], share: f64) -> f64 {
    let last_index = sorted.len() - 1;
    sorted[(last_index as f64 * share).round() as usize]
}
