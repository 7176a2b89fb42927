//! The programs that do the work of an action.

use torchup_base::{Error, ErrorKind, Result};

use crate::download::Downloader;
use crate::events::StepReporter;
use crate::runner::ToolRunner;
use crate::sources::Sources;
use crate::uv::{Uv, UvProgram};

pub(crate) struct Tools<'a> {
    pub(crate) runner: ToolRunner<'a>,
    pub(crate) downloader: Downloader<'a>,
    uv: Option<Uv<'a>>,
}

impl<'a> Tools<'a> {
    pub(crate) fn new(sources: &Sources, runner: ToolRunner<'a>, uv: Option<&UvProgram>) -> Self {
        Self {
            runner,
            downloader: Downloader::new(sources.clone(), runner),
            uv: uv.map(|program| Uv::new(program.clone(), sources.clone(), runner)),
        }
    }

    /// There is no uv only if the first plan had no use for one.
    pub(crate) fn uv(&self) -> Result<&Uv<'a>> {
        self.uv.as_ref().ok_or_else(|| changed_meanwhile("uv"))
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
