//! What every action has at hand.

use std::path::Path;

use torchup_base::Result;
use torchup_venv::{Interpreter, Snapshot};

use crate::package_set::PackageSet;
use crate::plan::Displaced;
use crate::saved::SavedFiles;
use crate::spec::Spec;
use crate::tools::{Tools, changed_meanwhile};
use crate::uv::InstallRequest;

pub(super) struct ApplyContext<'a> {
    pub(super) spec: &'a Spec,
    /// The venv as it was when the action was planned.
    pub(super) snapshot: &'a Snapshot,
    pub(super) tools: &'a Tools<'a>,
    pub(super) saved: &'a SavedFiles,
}

impl ApplyContext<'_> {
    pub(super) fn python(&self) -> Result<&Interpreter> {
        self.snapshot
            .python
            .as_ref()
            .ok_or_else(|| changed_meanwhile("Python"))
    }

    pub(super) fn warn(&self, text: &str) {
        self.tools.reporter().warn(text);
    }

    pub(super) fn save_copy(&self, path: &Path) -> Result<()> {
        self.saved.copy(path, self.tools.reporter())
    }

    pub(super) fn move_aside(&self, path: &Path) -> Result<()> {
        self.saved.move_aside(path, self.tools.reporter())
    }

    pub(super) fn keep_displaced(&self, displaced: &Displaced) -> Result<()> {
        for path in &displaced.save {
            self.save_copy(path)?;
        }
        for path in &displaced.move_aside {
            self.move_aside(path)?;
        }
        Ok(())
    }

    /// Returns the request to install `packages` into the venv.
    pub(super) fn install_request(&self, packages: PackageSet) -> Result<InstallRequest> {
        let mut request = InstallRequest::new(&self.spec.venv.python(), packages);
        if let Some(lock) = self.spec.lock()
            && !request.packages.locked.is_empty()
        {
            let sources = &self.tools.uv()?.sources;
            let wheelhouse = self.spec.wheelhouse.as_ref();
            request.pylock =
                Some(lock.subset(&request.packages.locked, wheelhouse, &sources.indexes)?);
        }
        Ok(request)
    }
}
