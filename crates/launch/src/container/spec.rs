//! The description of a container.

use std::path::PathBuf;

use torchup_base::process::Finished;
use torchup_base::{Error, Settings};
use torchup_host::{Host, Vendor};
use torchup_profile::ImageName;

use super::engine::Engine;
use super::failure::{self, EngineAction};

/// Everything about a container but the command that it runs.
pub struct Container<'a> {
    pub settings: &'a Settings,
    pub host: &'a Host,
    pub engine: Engine,
    pub image: &'a ImageName,
    /// The vendor whose GPUs are passed in, if any are.
    pub gpu_vendor: Option<Vendor>,
    /// The profile's extra arguments for `docker run` or `podman run`.
    pub engine_args: &'a [String],
    /// The paths that must be visible inside. The working folder, the home folder and the settings
    /// of pip and uv are mounted without being listed here.
    pub required_paths: Vec<PathBuf>,
}

impl Container<'_> {
    /// Turns a failed run of this container's engine into an error that names the cause.
    pub(super) fn explain_failure(&self, action: EngineAction, finished: &Finished) -> Error {
        failure::explain(self.settings, self.host, self.engine.name, action, finished)
    }
}
