//! An interpreter of the right version and with headers: an installed one, else one that uv manages.

use std::cmp::Reverse;

use torchup_base::{Error, Result, dirs, text};
use torchup_host::Os;

use super::{Need, Step};
use crate::job::Job;
use crate::python::{Interpreter, search};
use crate::uv;

pub(super) struct GetPython;

impl Step for GetPython {
    fn id(&self) -> String {
        "python".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        if job.inherits() {
            if job.python.is_none() {
                job.forget_disk();
                job.python = job.base.as_ref().map(|base| base.python.clone());
            }
            return Need::Met(
                job.python
                    .as_ref()
                    .map_or("that of the inherited torch".into(), ToString::to_string),
            );
        }
        if job.request.host_is_remote {
            return Need::Work(format!("find or fetch Python {}", job.target.python));
        }
        if job.python.is_none() {
            job.forget_disk();
            match choose(job) {
                Ok(python) => job.python = Some(python),
                Err(reason) => return Need::Work(reason),
            }
        }
        Need::Met(
            job.python
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
        )
    }

    fn obstacles(&self, job: &Job) -> Vec<Error> {
        let has_local_mirror =
            dirs::env_text("UV_PYTHON_INSTALL_MIRROR").is_some_and(|url| url.starts_with("file:"));
        let is_forbidden = dirs::env_text("UV_PYTHON_DOWNLOADS")
            .is_some_and(|value| matches!(value.as_str(), "never" | "false" | "0"));
        if job.request.host_is_remote
            || !(is_forbidden || (job.request.offline && !has_local_mirror))
        {
            return Vec::new();
        }
        let reason = choose(job).err().unwrap_or_default();
        let kind = if reason.contains("no headers") {
            "python-headers-missing"
        } else {
            "no-python"
        };
        let barrier = if is_forbidden {
            "UV_PYTHON_DOWNLOADS forbids a download"
        } else {
            "offline, none can be downloaded"
        };
        vec![Error::new(
            kind,
            format!("{reason}; {barrier}"),
            install_by_hand(job),
        )]
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let request = match preferred_minors(job).first() {
            Some(minor) => format!(
                ">=3.{minor},<3.{},{}",
                minor + 1,
                job.target.python.specifiers()
            ),
            None => job.target.python.specifiers(),
        };
        // Under Rosetta, uv would fetch a Python for Intel.
        let request = match preferred_minors(job)
            .first()
            .filter(|_| job.request.host.os == Os::Macos)
        {
            Some(minor) => format!("cpython-3.{minor}-macos-{}-none", job.request.host.arch),
            None => request,
        };
        let mut command = uv::command(job, &["python", "install", "--no-bin", &request])?;
        uv::run(
            job,
            uv::impatient(&mut command),
            &format!("download Python {}", job.target.python),
        )
        .map_err(|error| {
            let fix = format!("{}; or set UV_PYTHON_INSTALL_MIRROR", install_by_hand(job));
            Error::new(&error.kind, &error.message, fix).with_excerpt(&error.excerpt)
        })?;
        job.forget_disk();
        job.python = choose(job).ok();
        Ok(job
            .python
            .as_ref()
            .map(|python| format!("downloaded {python}"))
            .unwrap_or_default())
    }
}

/// The error says why none of the installed ones will do.
fn choose(job: &Job) -> std::result::Result<Interpreter, String> {
    let preferred = preferred_minors(job);
    let current = Interpreter::of_venv(job).filter(|python| python.objection(job).is_none());
    if let Some(python) = current
        .clone()
        .filter(|python| minor_of_packages(job).is_none_or(|minor| minor == python.minor()))
    {
        return Ok(python);
    }
    let minors: Vec<_> = job.target.python.minors().collect();
    let recorded = job
        .receipt
        .as_ref()
        .and_then(|receipt| Interpreter::query(&receipt.python.as_ref()?.executable));
    let candidates = current
        .into_iter()
        .chain(recorded)
        .chain(search::installed(|minor| minors.contains(&minor)));
    let (fitting, rejected): (Vec<_>, Vec<_>) =
        candidates.partition(|python| python.objection(job).is_none());
    let rank = |python: &Interpreter| {
        let preference = preferred
            .iter()
            .position(|&minor| minor == python.minor())
            .unwrap_or(usize::MAX);
        (
            !python.has_headers(),
            python.version().any_prerelease(),
            preference,
            Reverse(python.minor()),
        )
    };
    fitting.into_iter().min_by_key(rank).ok_or_else(|| {
        let why = rejected
            .iter()
            .map(|python| format!("{python} {}", python.objection(job).unwrap_or_default()));
        match text::some_of(why, 2, "; ") {
            why if why.is_empty() => format!("no Python {} is installed", job.target.python),
            why => why,
        }
    })
}

/// The version that the venv's packages were installed for, if the profile still allows it.
fn minor_of_packages(job: &Job) -> Option<u64> {
    let present = job.venv().site_minors();
    let recorded = job
        .receipt
        .as_ref()
        .and_then(|receipt| receipt.python.as_ref())
        .map(Interpreter::minor);
    let mut minors = recorded
        .filter(|minor| present.contains(minor))
        .into_iter()
        .chain(present);
    minors.find(|minor| job.target.python.minors().any(|allowed| allowed == *minor))
}

fn preferred_minors(job: &Job) -> Vec<u64> {
    let of_profile = job
        .profile()
        .python_prefer
        .as_ref()
        .map(|version| version.minor);
    let allowed =
        of_profile.filter(|&minor| job.target.python.minors().any(|other| other == minor));
    minor_of_packages(job).into_iter().chain(allowed).collect()
}

fn install_by_hand(job: &Job) -> String {
    let minor = preferred_minors(job)
        .first()
        .copied()
        .or(job.target.python.minors().next())
        .unwrap_or_default();
    format!(
        "install Python 3.{minor} with its headers (on Ubuntu `sudo apt install python3.{minor}-dev`)"
    )
}
