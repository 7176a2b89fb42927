//! What a caller knows about the place where something failed.

use std::path::Path;

use torchup_base::Settings;
use torchup_host::Host;

/// The machine and the venv for which a fix is worded.
#[derive(Clone, Copy)]
pub struct FailureContext<'a> {
    pub settings: &'a Settings,
    /// This is `None` if no host is at hand. A fix then names no driver, GPU or torch build.
    pub host: Option<&'a Host>,
    /// This is the venv in which the tool ran. Without it, the paths in the output tell which it
    /// was.
    pub venv: Option<&'a Path>,
}
