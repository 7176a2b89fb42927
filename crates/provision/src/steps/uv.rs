//! A recent enough uv.

use torchup_base::{Error, Result};

use super::{Need, Step};
use crate::job::Job;
use crate::uv::obtain::{self, CONFIG};

pub(crate) struct GetUv {
    /// Whether a later step has work for it.
    pub(crate) is_needed: bool,
}

impl Step for GetUv {
    fn id(&self) -> String {
        "uv".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        if !self.is_needed {
            return Need::Met("not needed: there is nothing to install".into());
        }
        if job.request.host_is_remote {
            return Need::Work(format!("find or fetch uv {} or later", CONFIG.minimum));
        }
        job.uv = job.uv.take().or_else(obtain::find);
        match &job.uv {
            Some(uv) => Need::Met(format!("uv {} at {}", uv.version, uv.path.display())),
            None => Need::Work(format!(
                "there is no uv {} or later on PATH",
                CONFIG.minimum
            )),
        }
    }

    fn obstacles(&self, job: &Job) -> Vec<Error> {
        let is_stuck = job.request.offline
            && !job.request.host_is_remote
            && obtain::in_wheelhouse(job).is_none();
        let message = format!(
            "offline, and neither PATH nor a wheelhouse has uv {} or later",
            CONFIG.minimum
        );
        is_stuck
            .then(|| obtain::no_uv(&message))
            .into_iter()
            .collect()
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let source = obtain::install(job)?;
        job.uv = obtain::find();
        Ok(format!("fetched uv {} from {source}", job.uv()?.version))
    }
}
