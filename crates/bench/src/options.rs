//! What the user can choose about a benchmark.

use crate::models::{Model, Precision};

pub struct BenchOptions {
    /// The models to train, as [`select_models`](crate::models::select_models) returns them.
    pub models: Vec<&'static Model>,
    /// The precisions to train each model in. An empty list means all of them.
    pub precisions: Vec<Precision>,
    /// The number of GPUs to train on together, with DDP.
    pub gpus: usize,
    /// Whether to use `torch.compile`.
    pub compile: bool,
    /// Whether to train small stand-ins, which prove only that the benchmark runs.
    pub tiny: bool,
    /// How long to time each model in each precision.
    pub seconds: f64,
}

impl BenchOptions {
    /// Returns each chosen precision once, in the order in which they are run.
    pub(crate) fn ordered_precisions(&self) -> Vec<Precision> {
        Precision::ALL
            .into_iter()
            .filter(|precision| self.precisions.is_empty() || self.precisions.contains(precision))
            .collect()
    }
}
