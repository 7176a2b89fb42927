//! The freeze file and the receipt. They come last, so they only ever describe a good state.

use std::collections::BTreeMap;

use torchup_base::text::count;
use torchup_base::{Result, files};

use super::{Need, Step};
use crate::extension::cache::Key;
use crate::job::Job;
use crate::receipt::Entry;
use crate::site::{Dist, record};
use crate::{Lock, Receipt};

pub(super) struct Freeze;
pub(super) struct WriteReceipt;

impl Step for Freeze {
    fn id(&self) -> String {
        "freeze".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        let path = job.venv().freeze_file();
        match std::fs::read(&path)
            .ok()
            .filter(|_| !job.request.host_is_remote)
        {
            None => Need::Work(format!("{} is not written yet", path.display())),
            Some(text) if text == job.site().freeze().as_bytes() && job.needs().gaps.is_empty() => {
                Need::Met(path.display().to_string())
            }
            Some(_) => Need::Work("the list of packages has changed".into()),
        }
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let path = job.venv().freeze_file();
        files::write_atomically(&path, job.site().freeze().as_bytes())?;
        Ok(format!(
            "{} in {}",
            count(job.site().dists.len(), "package"),
            path.display()
        ))
    }

    fn uses_uv(&self) -> bool {
        false
    }
}

impl Step for WriteReceipt {
    fn id(&self) -> String {
        "receipt".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        let stored = std::fs::read(job.venv().receipt_file())
            .ok()
            .filter(|_| !job.request.host_is_remote);
        match (stored, receipt_of(job).to_json()) {
            _ if job.request.lock.is_some() && Lock::of_venv(job.venv()).is_err() => {
                Need::Work("the venv has no copy of the lock".into())
            }
            (Some(stored), Ok(json)) if stored == json.as_bytes() => Need::Met("up to date".into()),
            (Some(_), _) if job.receipt.as_ref().is_some_and(|receipt| receipt.complete) => {
                Need::Work("the venv or its profile has changed".into())
            }
            (Some(_), _) if Receipt::read(job.venv()).is_none() => {
                Need::Work("it is garbled".into())
            }
            _ => Need::Work("it is not written yet".into()),
        }
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let receipt = receipt_of(job);
        receipt.write(job)?;
        job.receipt = Some(receipt);
        Ok(format!("recorded {}", job.profile().origin))
    }

    fn uses_uv(&self) -> bool {
        false
    }
}

fn receipt_of(job: &Job) -> Receipt {
    let mut receipt = Receipt::begun(job);
    receipt.complete = true;
    receipt.tolerated = job.tolerated.clone();
    let dists = job.site().dists.iter().zip(&job.audit().records);
    receipt.packages = dists
        .map(|(dist, entries)| (dist.name.clone(), entry_of(job, dist, entries)))
        .collect();
    let earlier = job.receipt.as_ref().map(|earlier| &earlier.adopted);
    let adopted = job.profile().extensions.iter().filter_map(|extension| {
        let (dist, key) = (
            job.site().get(&extension.name.normalized)?,
            Key::of(job, extension),
        );
        let key = if job.is_skipped(extension) {
            earlier?.get(&dist.name)?.clone()
        } else {
            key.name
        };
        (!Key::is_of_a_cached_wheel(dist)).then(|| (dist.name.clone(), key))
    });
    receipt.adopted = adopted.collect::<BTreeMap<_, _>>();
    receipt
}

fn entry_of(job: &Job, dist: &Dist, entries: &[record::Entry]) -> Entry {
    let earlier = job
        .receipt
        .as_ref()
        .and_then(|receipt| receipt.packages.get(&dist.name));
    let is_managed = job.needs().managed.contains(&dist.name);
    let is_code = |path: &&String| {
        !path.starts_with("../") && [".py", ".so", ".pth"].iter().any(|end| path.ends_with(end))
    };
    Entry {
        version: dist.version.clone(),
        direct: dist.direct.clone(),
        by_torchup: Key::is_of_a_cached_wheel(dist)
            || match earlier {
                Some(entry) => {
                    entry.by_torchup && (is_managed || entry.installed_ms == dist.installed_ms)
                }
                None => is_managed && !job.found_at_start.contains(&dist.name),
            },
        files: entries.len(),
        installed_ms: dist.installed_ms,
        witness: entries
            .iter()
            .map(|entry| &entry.path)
            .find(is_code)
            .cloned(),
    }
}
