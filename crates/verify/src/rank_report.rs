//! What rank 0 has learnt about each rank of a job.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What a probe has measured, by name. Each probe has keys of its own.
pub(crate) type Facts = Map<String, Value>;

/// The measurements of a check that runs as ranks.
#[derive(Deserialize, Serialize)]
pub(crate) struct JobReport {
    pub(crate) ranks: Vec<RankReport>,
}

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct RankReport {
    pub(crate) rank: usize,
    /// This is empty if the rank never joined.
    pub(crate) host: String,
    /// If the rank is to blame for the job's failure, the rest of a sentence that begins with it.
    #[serde(rename = "trouble", default, skip_serializing_if = "Option::is_none")]
    pub(crate) fault: Option<String>,
    /// What the rank has measured. It has only some of the keys if the job ended early.
    #[serde(flatten)]
    pub(crate) facts: Facts,
    /// The last lines that the rank printed, if it failed.
    #[serde(skip)]
    pub(crate) output: String,
}

impl RankReport {
    /// Returns a fact that is text, unless the rank has not reported it or it is empty.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.facts
            .get(key)?
            .as_str()
            .filter(|text| !text.is_empty())
    }
}

/// A network that is faster than TCP over Ethernet.
#[derive(Clone, Copy, Deserialize, Serialize, strum::Display)]
pub(crate) enum Fabric {
    Slingshot,
    #[serde(rename = "InfiniBand, RoCE or EFA")]
    #[strum(to_string = "InfiniBand, RoCE or EFA")]
    Rdma,
}
