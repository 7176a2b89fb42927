//! What `up` asks of indexes and caches, apart from the actions of its plan.

use std::time::Instant;

use torchup_base::{ErrorKind, Result};
use torchup_profile::Device;
use torchup_profile::builds::{self, Index};
use url::Url;

use super::{Prepared, Provisioner};
use crate::address::file_name;
use crate::download::Downloader;
use crate::events::Event;
use crate::extension::{WHEEL_CACHE, can_be_had_ready, share_installed};
use crate::fit::Discoveries;
use crate::platform::python_to_resolve_with;
use crate::run::PlannedState;
use crate::runner::ToolRunner;
use crate::sources::Sources;
use crate::spec::Spec;
use crate::state::{State, UvSearch};
use crate::step::StepId;
use crate::tools::Tools;
use crate::trial::{self, TrialResolver};
use crate::uv::UvProgram;
use crate::wheelhouse::version_in_name;

impl Provisioner<'_> {
    /// Finds out what only a download or a resolver can tell, and plans again if that changes the
    /// spec. A run with nothing to install is spared both.
    pub(super) fn settle(&mut self, mut prepared: Prepared) -> Result<Prepared> {
        if self.lacks_pinned_python(&mut prepared)? {
            let discoveries = Discoveries {
                lacks_pinned_python: true,
                ..self.spec.discoveries.clone()
            };
            let wanted = self.spec.python.clone();
            self.spec = Spec::with_discoveries(&self.request, discoveries)?;
            self.reporter.warn(&format!("Python {wanted} from .python-version cannot be had here, so another that the project allows is used"));
            prepared = self.prepare()?;
        }

        if self.can_have_small_torch(&prepared) {
            let discoveries = Discoveries {
                has_cpu_index: true,
                ..self.spec.discoveries.clone()
            };
            self.spec = Spec::with_discoveries(&self.request, discoveries)?;
            prepared = self.prepare()?;
        }

        let spec = &self.spec;
        let receipt = prepared.current.state.snapshot.receipt();
        let is_new_request = spec.change.names_to_upgrade().is_some()
            || receipt.is_none_or(|receipt| {
                !receipt.complete || !receipt.is_same_request(&spec.blank_receipt)
            });
        let has_written_build = !self.dry_run && spec.has_written_build();
        let needs_trial = has_written_build
            || is_new_request
                && (trial::is_needed(spec, self.dry_run)
                    || trial::may_outrun_driver(spec, self.dry_run));
        if prepared.preflight.is_err() || !prepared.current.plan.installs() || !needs_trial {
            return Ok(prepared);
        }
        if !self.dry_run {
            self.run(prepared.timings, false)
                .fetch_uv(&mut prepared.current)?;
        }

        let state = &prepared.current.state;
        let uv = match &state.notes.uv {
            UvSearch::Found(uv) => Some(uv.clone()),
            UvSearch::NotDone => UvProgram::find(&spec.settings),
            UvSearch::Missing => None,
        };
        let (Some(uv), Some((python, platform))) = (
            uv,
            python_to_resolve_with(spec, state.snapshot.python.as_ref()),
        ) else {
            return Ok(prepared);
        };
        let trial = TrialResolver {
            request: &self.request,
            runner: ToolRunner::new(spec, self.log, &self.reporter),
            uv: &uv,
            python,
            platform,
            installed: &state.snapshot.site,
        };
        self.reporter.send(Event::Started {
            id: &StepId::Packages,
            reason: "asking what they need of torch",
        });
        let settled = trial.settle(spec, is_new_request)?;
        let must_plan_again =
            settled.discoveries != spec.discoveries || !settled.problems.is_empty();
        self.spec = settled;
        if must_plan_again {
            return self.prepare();
        }
        prepared.preflight_started = Instant::now();
        Ok(prepared)
    }

    /// The default index's torch brings gigabytes of CUDA. The `cpu` track does without them where
    /// that goes around no index of the user's, and costs no wait.
    fn can_have_small_torch(&self, prepared: &Prepared) -> bool {
        let spec = &self.spec;
        let Some(torch) = spec.own_torch() else {
            return false;
        };
        let Some(version) = &torch.version else {
            return false;
        };
        let is_open = match &prepared.current.state.snapshot.site.torch {
            Some(own) => {
                own.build.as_deref() == Some("cpu") && own.incompatibility(torch).is_some()
            }
            None => true,
        };
        let applies = is_open
            && spec.profile.track.as_deref() == Some("cpu")
            && torch.from_default_index
            && torch.build.device == Some(Device::Cuda)
            && torch.device == Device::Cpu
            && !torch.is_explicit
            && spec.lock().is_none()
            && spec.generation().is_none()
            && spec.wheelhouse.is_none();
        if !applies || spec.offline || self.dry_run {
            return false;
        }
        let sources = Sources::new(spec);
        if sources.indexes.urls().next().is_some() {
            return false;
        }
        let index = Index {
            build: builds::table().cpu_build(),
            is_nightly: false,
        };
        let Ok(url) = Url::parse(&format!("{}/torch/", index.url(&spec.settings))) else {
            return false;
        };
        let downloader = Downloader::new(sources, self.log, &self.reporter).without_waiting();
        let Ok(page) = downloader.page(&url) else {
            return false;
        };
        // The files are on another server than the page, which a firewall may not allow.
        let wheel = page.links().into_iter().find(|link| {
            let name = file_name(link).replace("%2B", "+");
            version_in_name(&name, "torch", &spec.host)
                .is_some_and(|own| own.to_string() == format!("{version}+cpu"))
        });
        wheel.is_some_and(|wheel| downloader.can_fetch(&wheel))
    }

    /// Asks the wheel cache and the index of prebuilt wheels for what would have to be compiled, and
    /// plans again if they have any of it.
    pub(super) fn look_for_ready_wheels(&self, current: PlannedState) -> PlannedState {
        let spec = &self.spec;
        let mut ready = Vec::new();
        for build in current.plan.builds() {
            if let Some(extension) = spec.extension(&build.name)
                && !(build.cached || extension.editable || spec.is_remote)
            {
                let runner = ToolRunner::new(spec, self.log, &self.reporter);
                let tools = Tools::new(&Sources::new(spec), runner, None);
                if can_be_had_ready(spec, &current.state.snapshot, &tools, extension) {
                    ready.push(build.name.clone());
                }
            }
        }
        if ready.is_empty() {
            return current;
        }
        let mut state = current.state;
        state.notes.ready_elsewhere.extend(ready);
        PlannedState::new(spec, state)
    }

    pub(super) fn share_wheels(&self, state: &State) {
        let spec = &self.spec;
        if spec.settings.text(WHEEL_CACHE).is_some() {
            let runner = ToolRunner::new(spec, self.log, &self.reporter);
            let tools = Tools::new(&Sources::new(spec), runner, None);
            share_installed(spec, &state.snapshot, &tools);
        }
    }

    /// Has uv download the Python in `.python-version` if none is installed. Returns true if that fails.
    fn lacks_pinned_python(&self, prepared: &mut Prepared) -> Result<bool> {
        let spec = &self.spec;
        let has_pin = spec
            .project()
            .is_some_and(|project| project.python_pin.is_some());
        if !has_pin || spec.inherits() || prepared.current.state.no_python.is_none() {
            return Ok(false);
        }
        if prepared.preflight.is_err() || self.dry_run {
            return Ok(prepared.preflight.is_err() && spec.problems.is_empty());
        }
        let run = self.run(prepared.timings, false);
        run.fetch_uv(&mut prepared.current)?;
        match run.try_step(&StepId::Python, &mut prepared.current) {
            Err(error) if error.kind != ErrorKind::Interrupted => Ok(true),
            outcome => outcome.map(|()| false),
        }
    }
}
