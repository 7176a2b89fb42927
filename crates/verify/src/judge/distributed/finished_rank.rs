//! The measurements of a rank that has run to its end.

use serde::Deserialize;
use serde_json::Value;
use torchup_profile::Device;

use crate::judge::comparison::Accuracy;
use crate::rank_report::{Fabric, RankReport};

pub(super) struct FinishedRank<'a> {
    pub(super) report: &'a RankReport,
    pub(super) measured: RankMeasurements,
}

#[derive(Deserialize)]
pub(super) struct RankMeasurements {
    pub(super) device: Device,
    /// The name of the device, as in "NVIDIA H200".
    pub(super) name: String,
    pub(super) backend: String,
    /// The transports that NCCL has taken, as in "P2P" or "NET/IB".
    pub(super) transports: Vec<String>,
    pub(super) fabric: Option<Fabric>,
    #[serde(flatten)]
    pub(super) matmul: Accuracy,
    pub(super) tflops: f64,
    pub(super) wrong_sums: u64,
    pub(super) all_reduce_bytes: f64,
    pub(super) all_reduce_seconds: f64,
    pub(super) has_learnt: bool,
    /// The time that a training step takes this rank when it waits for no other.
    pub(super) own_seconds: f64,
    /// The ranks are compared by this digest of their weights, so none may leave it out.
    #[serde(rename = "weights")]
    _weights: String,
}

impl<'a> FinishedRank<'a> {
    pub(super) fn from_report(report: &'a RankReport) -> serde_json::Result<Self> {
        let measured = serde_json::from_value(Value::Object(report.facts.clone()))?;
        Ok(Self { report, measured })
    }
}
