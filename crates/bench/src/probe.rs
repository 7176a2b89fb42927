//! The Python probe that trains a model: its source, its task, and what its reports mean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use torchup_profile::speeds;

use crate::measurement::{Figures, Measurement};
use crate::models::{Precision, Workload};
use crate::options::BenchOptions;

/// Returns the module among [`SOURCES`] that has a workload's `measure` function.
pub(crate) fn module(workload: Workload) -> &'static str {
    match workload {
        Workload::Lambda => "torchup_lambda.loop",
        Workload::Torchup => "torchup_bench.loop",
    }
}

/// Pairs each path under `python/` with the text of that file.
macro_rules! sources {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../python/", $path))),)*]
    };
}

/// The path and the text of each of the probes' files.
pub(crate) const SOURCES: &[(&str, &str)] = sources![
    "torchup_bench/__init__.py",
    "torchup_bench/decoders.py",
    "torchup_bench/loop.py",
    "torchup_bench/models.py",
    "torchup_bench/process.py",
    "torchup_lambda/__init__.py",
    "torchup_lambda/bert.py",
    "torchup_lambda/gnmt.py",
    "torchup_lambda/loop.py",
    "torchup_lambda/optimisers.py",
    "torchup_lambda/resnet50.py",
    "torchup_lambda/ssd.py",
    "torchup_lambda/tacotron2.py",
    "torchup_lambda/waveglow.py",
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
    #[serde(flatten)]
    work: Work,
    parameters: u64,
    peak_memory_bytes: Option<u64>,
}

/// How much the steps have done.
#[derive(Deserialize)]
#[serde(untagged)]
enum Work {
    /// Every step of torchup's own workload does the same.
    Even {
        items_per_sample: f64,
        flops_per_sample: f64,
    },
    /// In Lambda's suite, each step has its own number of items, for all GPUs together.
    Counted { step_items: Vec<u64> },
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
        if let Work::Counted { step_items } = &timings.work
            && step_items.len() != timings.step_seconds.len()
        {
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
        let mut figures = Figures {
            throughput: 0.0,
            spread: 0.0,
            steps: timings.step_seconds.len(),
            parameters: timings.parameters,
            peak_memory_bytes: timings.peak_memory_bytes,
            mfu: None,
        };
        match timings.work {
            Work::Even {
                items_per_sample,
                flops_per_sample,
            } => {
                let (median, spread) = median_and_spread(timings.step_seconds);
                let samples_per_second = f64::from(pending.batch_size) / median;
                figures.throughput = samples_per_second * items_per_sample * options.gpus as f64;
                figures.spread = spread;
                // The utilisation of a stand-in would say nothing about the GPU.
                if let Some(peak) = self.peak_tflops(pending)
                    && !options.tiny
                {
                    figures.mfu = Some(samples_per_second * flops_per_sample / 1e12 / peak);
                }
            }
            Work::Counted { step_items } => {
                (figures.throughput, figures.spread) =
                    mean_rate_and_spread(&step_items, &timings.step_seconds);
            }
        }
        figures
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

/// Returns the mean of the steps' rates, which is what Lambda reports, and the widest spread among
/// the steps of one batch.
///
/// Steps with the same number of items trained on the same batch. Each counts with their median
/// time, so that a pause of the processor does not lower the figure of a short run.
fn mean_rate_and_spread(step_items: &[u64], step_seconds: &[f64]) -> (f64, f64) {
    let mut seconds_by_batch: BTreeMap<u64, Vec<f64>> = BTreeMap::new();
    for (&items, &seconds) in step_items.iter().zip(step_seconds) {
        seconds_by_batch.entry(items).or_default().push(seconds);
    }
    let mut mean_rate = 0.0;
    let mut widest_spread: f64 = 0.0;
    for (items, seconds) in seconds_by_batch {
        let share_of_steps = seconds.len() as f64 / step_seconds.len() as f64;
        let (median, spread) = median_and_spread(seconds);
        mean_rate += share_of_steps * items as f64 / median;
        widest_spread = widest_spread.max(spread);
    }
    (mean_rate, widest_spread)
}

/// The spread is the gap between the 10th and the 90th percentile, divided by the median.
fn median_and_spread(mut values: Vec<f64>) -> (f64, f64) {
    values.sort_by(f64::total_cmp);
    let median = percentile(&values, 0.5);
    (
        median,
        (percentile(&values, 0.9) - percentile(&values, 0.1)) / median,
    )
}

/// Returns the value nearest to `share` of the way through `sorted`, which must not be empty.
fn percentile(sorted: &[f64], share: f64) -> f64 {
    let last_index = sorted.len() - 1;
    sorted[(last_index as f64 * share).round() as usize]
}

#[cfg(test)]
mod tests {
    use super::mean_rate_and_spread;

    #[test]
    fn each_batch_counts_by_its_share_of_the_steps_and_a_pause_does_not_count() {
        let items = [100, 100, 100, 600];
        let (rate, _) = mean_rate_and_spread(&items, &[1.0, 1.0, 1.0, 2.0]);
        assert_eq!(rate, 150.0);

        let (rate, spread) = mean_rate_and_spread(&items, &[1.0, 5.0, 1.0, 2.0]);
        assert_eq!(rate, 150.0);
        assert_eq!(spread, 4.0);
    }
}
