//! Where packages and other files may come from.

use torchup_base::Settings;

use crate::indexes::Indexes;
use crate::spec::Spec;
use crate::wheelhouse::Wheelhouse;

/// This many seconds may a server stay silent on a first request.
pub(crate) const SHORT_TIMEOUT_SECONDS: u64 = 12;

/// The settings that the uv client and the downloader each hold a copy of.
#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) settings: Settings,
    pub(crate) offline: bool,
    pub(crate) wheelhouse: Option<Wheelhouse>,
    pub(crate) indexes: Indexes,
}

impl Sources {
    /// Reads the user's settings for uv and pip.
    pub(crate) fn new(spec: &Spec) -> Self {
        let indexes = Indexes::from_settings(&spec.settings);
        match &spec.wheelhouse {
            Some(wheelhouse) if spec.offline => tracing::info!(
                "Packages come only from {}, because of --offline.",
                wheelhouse.folder.display()
            ),
            None if spec.offline => {
                tracing::info!("Packages come only from uv's cache, because of --offline.");
            }
            _ => indexes.trace(),
        }
        Self {
            settings: spec.settings.clone(),
            offline: spec.offline,
            wheelhouse: spec.wheelhouse.clone(),
            indexes,
        }
    }
}
