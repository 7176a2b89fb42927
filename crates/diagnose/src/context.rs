//! What a rule about an environment can look at.

use std::path::Path;

use torchup_base::{ErrorKind, Settings};
use torchup_failures::{FailureContext, SitePackages, known_fix};
use torchup_host::Host;
use torchup_venv::environment::{InspectedEnvironment, Package};

#[derive(Clone, Copy)]
pub(crate) struct RuleContext<'a> {
    pub(crate) host: &'a Host,
    pub(crate) environment: &'a InspectedEnvironment,
    pub(crate) settings: &'a Settings,
}

impl RuleContext<'_> {
    /// Returns the folder that an install would write to. It is empty if the environment has none.
    pub(crate) fn install_folder(&self) -> &Path {
        match self.environment.folders.first() {
            Some(folder) => folder,
            None => Path::new(""),
        }
    }

    /// Returns the commands that add a package to the environment.
    pub(crate) fn install_site(&self) -> SitePackages {
        SitePackages::new(self.install_folder(), self.settings)
    }

    /// Returns the commands that change a package in the folder where it is.
    pub(crate) fn site_of(&self, package: &Package) -> SitePackages {
        SitePackages::new(&package.site, self.settings)
    }

    /// Returns the fix that `explain` gives for this kind of failure in the folder `site`.
    pub(crate) fn known_fix(&self, kind: &ErrorKind, site: &Path) -> String {
        let context = FailureContext {
            settings: self.settings,
            host: Some(self.host),
            venv: None,
        };
        known_fix(kind, site, context)
    }
}
