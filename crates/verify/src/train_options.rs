//! The size and length of the `train` check.

use serde::Serialize;

/// The size and length of the `train` check.
#[derive(Clone, Serialize)]
pub struct TrainOptions {
    pub steps: u32,
    /// The width of each layer. The default is 2048 on a GPU and 512 on the CPU.
    pub size: Option<u32>,
    pub layers: u32,
    pub batch_size: u32,
    /// One of `bf16`, `fp16` and `fp32`. The default is bf16 where that is native, else fp32.
    pub precision: Option<String>,
    pub seed: u64,
}

impl Default for TrainOptions {
    fn default() -> Self {
        Self {
            steps: 50,
            size: None,
            layers: 8,
            batch_size: 16,
            precision: None,
            seed: 0,
        }
    }
}
