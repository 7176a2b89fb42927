//! Lets a cluster's login node remember the GPU that `up --for` has built a venv for.

use std::path::{Path, PathBuf};

use torchup_base::{IoContext, Result, Settings, files};
use torchup_host::Host;
use torchup_launch::job::find_scheduler;
use torchup_venv::Venv;

use crate::context::Context;

pub(crate) fn has_scheduler(settings: &Settings) -> bool {
    find_scheduler(settings).is_some()
}

/// Returns the host file that the venv was built for, if this is a login node.
///
/// Anywhere else, as in a container that was started without its GPU, a missing GPU is a fault.
pub(super) fn remembered_host_file(context: &Context, venv: &Venv) -> Option<PathBuf> {
    let file = venv.host_file();
    if file.is_file() && has_scheduler(context.settings) && context.host().has_no_gpu_hardware() {
        return Some(file);
    }
    None
}

pub(crate) fn remember_host(file: &Path, host: &Host) -> Result<()> {
    let json = serde_json::to_vec_pretty(host)
        .map_err(std::io::Error::from)
        .or_could_not("write", file)?;
    files::write_atomically(file, &json)
}
