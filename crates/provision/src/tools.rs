//! The programs that do the work of an action.

use std::path::Path;

use torchup_base::{Error, ErrorKind, Result};
use torchup_venv::site::torch_name;

use crate::download::Downloader;
use crate::events::StepReporter;
use crate::package_set::{Masked, PackageSet};
use crate::runner::ToolRunner;
use crate::sources::Sources;
use crate::spec::Spec;
use crate::uv::{Destination, InstallRequest, Uv, UvProgram};

pub(crate) struct Tools<'a> {
    pub(crate) runner: ToolRunner<'a>,
    pub(crate) downloader: Downloader<'a>,
    /// The compile jobs that a build may run, where it shares the machine with others.
    pub(crate) jobs: Option<usize>,
    uv: Option<Uv<'a>>,
}

impl<'a> Tools<'a> {
    pub(crate) fn new(sources: &Sources, runner: ToolRunner<'a>, uv: Option<&UvProgram>) -> Self {
        Self {
            runner,
            jobs: None,
            downloader: Downloader::new(sources.clone(), runner.log, runner.reporter),
            uv: uv.map(|program| Uv::new(program.clone(), sources.clone(), runner)),
        }
    }

    /// There is no uv only if the first plan had no use for one.
    pub(crate) fn uv(&self) -> Result<&Uv<'a>> {
        self.uv.as_ref().ok_or_else(|| changed_meanwhile("uv"))
    }

    /// Installs Python packages other than torch into `folder`, which lies outside the venv's own.
    pub(crate) fn install_beside(
        &self,
        spec: &Spec,
        requirements: Vec<Masked>,
        folder: &Path,
    ) -> Result<()> {
        if requirements.is_empty() {
            return Ok(());
        }
        let packages = PackageSet {
            requirements,
            excludes: vec![torch_name()],
            ..PackageSet::default()
        };
        let request = InstallRequest {
            destination: Destination::Target(folder.to_owned()),
            ..InstallRequest::new(&spec.venv.python(), packages)
        };
        self.uv()?.install(request, "install the build tools")?;
        Ok(())
    }

    pub(crate) fn reporter(&self) -> &'a StepReporter<'a> {
        self.runner.reporter
    }
}

/// Returns the error for an action that needs something for which the first plan saw no need.
pub(crate) fn changed_meanwhile(what: &str) -> Error {
    Error::new(
        ErrorKind::ChangedMeanwhile,
        format!("{what} is needed after all: the venv changed during this run"),
        "run the command again",
    )
}
