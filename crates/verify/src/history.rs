//! The last result of each check, kept for each environment, so that a slower one can say so.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use torchup_base::{dirs, files};

use crate::{Check, Status};

const FORMAT: u32 = 1;
/// Runs on one healthy GPU differ by a few percent.
const MARKEDLY_SLOWER: f64 = 0.8;
const SPEEDS: [(&str, &str); 2] = [("tflops", "TFLOPS"), ("gbps", "GB/s")];

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct History {
    format: u32,
    python: PathBuf,
    /// Each check as in the report, with its `date`.
    checks: Map<String, Value>,
}

impl History {
    fn path(python: &Path) -> PathBuf {
        dirs::cache()
            .join("results")
            .join(torchup_base::digest::key([python.as_os_str().as_encoded_bytes()]) + ".json")
    }

    pub(crate) fn read(python: &Path) -> Self {
        let stored = std::fs::read(Self::path(python))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        Self {
            format: FORMAT,
            python: python.into(),
            checks: stored
                .filter(|stored| stored.format == FORMAT)
                .unwrap_or_default()
                .checks,
        }
    }

    /// A run that fails or is skipped carries the last sound result along, as `before`.
    fn last_sound(&self, id: &str) -> Option<&Value> {
        let last = self.checks.get(id)?;
        if last["status"] == "fail" || last["status"] == "skip" {
            last.get("before")
        } else {
            Some(last)
        }
    }

    /// Only like is compared with like. A CPU's figures move with its load, so there it is just a remark.
    pub(crate) fn remark_if_slower(&self, check: &mut Check) {
        let Some(last) = self
            .last_sound(&check.id)
            .filter(|_| check.status != Status::Fail)
        else {
            return;
        };
        let now = Value::Object(check.metrics.clone());
        let conditions = |metrics: &Value| {
            let device = &metrics["devices"][0];
            [
                &metrics["dtype"],
                &metrics["size"],
                &metrics["bytes"],
                &device["name"],
                &device["burn_products"].is_null().into(),
            ]
            .map(Value::clone)
        };
        for (key, unit) in SPEEDS
            .into_iter()
            .filter(|_| conditions(&now) == conditions(&last["metrics"]))
        {
            let Some((before, after)) = last["metrics"][key].as_f64().zip(now[key].as_f64()) else {
                continue;
            };
            if after < before * MARKEDLY_SLOWER {
                let (percent, date) = (
                    100.0 * (1.0 - after / before),
                    last["date"].as_str().unwrap_or_default(),
                );
                check.detail += &format!(
                    "; {percent:.0}% slower than the {} {unit} of {date}",
                    crate::judge::figure(before)
                );
                check.status = if now["devices"][0]["name"] == "CPU" {
                    check.status
                } else {
                    Status::Warn
                };
            }
        }
    }

    /// A cache that cannot be written costs only the next comparison.
    pub(crate) fn store(mut self, checks: &[Check]) {
        checks.iter().for_each(|check| self.add(check));
        let _ = files::write_atomically(
            &Self::path(&self.python),
            &serde_json::to_vec_pretty(&self).unwrap_or_default(),
        );
    }

    fn add(&mut self, check: &Check) {
        let mut entry = serde_json::to_value(check).unwrap_or_default();
        entry["date"] = crate::notebook::now().into();
        if let Some(sound) = self
            .last_sound(&check.id)
            .filter(|_| matches!(check.status, Status::Fail | Status::Skip))
        {
            entry["before"] = sound.clone();
        }
        self.checks.insert(check.id.clone(), entry);
    }
}

/// The last result of each check in an environment, as in a report and with its `date`.
pub fn last_results(python: &Path) -> Vec<Value> {
    History::read(python).checks.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn against_stored(tflops: f64, size: u64) -> Check {
        let mut history: History = serde_json::from_str(include_str!(
            "../../../tests/fixtures/formats/result-1.json"
        ))
        .unwrap();
        let metrics = json!({"dtype": "bf16", "size": size, "tflops": tflops, "devices": [{"name": "NVIDIA L4"}]});
        let (id, detail, metrics) = (
            "matmul".into(),
            "fine".into(),
            metrics.as_object().unwrap().clone(),
        );
        let mut check = Check {
            id,
            status: Status::Pass,
            detail,
            metrics,
            layer: torchup_base::Layer::Driver,
            fix: None,
            finding: None,
            seconds: 1.0,
        };
        // Crashes in between must not cost the figure to compare with.
        let crash = Check {
            status: Status::Fail,
            metrics: Map::new(),
            ..check.clone()
        };
        [&crash, &crash]
            .into_iter()
            .for_each(|crash| history.add(crash));
        history.remark_if_slower(&mut check);
        check
    }

    #[test]
    fn a_markedly_slower_result_of_the_same_kind_says_so() {
        let slower = against_stored(40.0, 8192);
        assert_eq!(
            (slower.status, &*slower.detail),
            (
                Status::Warn,
                "fine; 33% slower than the 60 TFLOPS of 2026-12-01 09:30 UTC"
            )
        );
        assert_eq!(
            [
                against_stored(55.0, 8192).status,
                against_stored(5.0, 512).status
            ],
            [Status::Pass; 2]
        );
    }
}
