//! Where packages and other files may come from.

use std::path::PathBuf;

use pep508_rs::PackageName;
use torchup_base::Settings;
use torchup_profile::{Project, Requirement};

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
    /// The project whose settings uv works under, in place of those of the working folder.
    pub(crate) project: Option<Project>,
    /// The packages to leave out if the index has none of their name.
    pub(crate) optional: Vec<PackageName>,
    /// The profile's requirements, which know their files and lines.
    pub(crate) written: Vec<Requirement>,
    /// The folders that uv may build.
    pub(crate) local: Vec<PathBuf>,
}

impl Sources {
    /// Makes the sources of a download that belongs to no venv.
    pub(crate) fn from_settings(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            offline: false,
            wheelhouse: None,
            indexes: Indexes::from_settings(settings),
            project: None,
            optional: Vec::new(),
            written: Vec::new(),
            local: Vec::new(),
        }
    }

    /// Reads the user's settings for uv and pip.
    pub(crate) fn new(spec: &Spec) -> Self {
        let mut indexes = Indexes::from_settings(&spec.settings);
        let mut written = spec.profile.packages.clone();
        if let Some(project) = spec.project() {
            written.extend_from_slice(&project.constraints);
            indexes.add_project(&spec.settings, project);
        }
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
            project: spec.project().cloned(),
            optional: spec.optional.clone(),
            written,
            local: spec.profile.local_sources(),
        }
    }
}
