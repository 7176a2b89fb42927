//! What every action has at hand.

use std::path::PathBuf;

use torchup_base::Result;
use torchup_venv::{Interpreter, Snapshot};

use crate::package_set::PackageSet;
use crate::spec::Spec;
use crate::tools::{Tools, changed_meanwhile};
use crate::transaction::{Exchange, Transaction};
use crate::uv::InstallRequest;

pub(super) struct ApplyContext<'a> {
    pub(super) spec: &'a Spec,
    /// The venv as it was when the action was planned.
    pub(super) snapshot: &'a Snapshot,
    pub(super) tools: &'a Tools<'a>,
    pub(super) transaction: &'a Transaction<'a>,
}

impl ApplyContext<'_> {
    pub(super) fn python(&self) -> Result<&Interpreter> {
        self.snapshot
            .python
            .as_ref()
            .ok_or_else(|| changed_meanwhile("Python"))
    }

    /// Returns the venv's Python, or before a change of Python the one that it is about to get.
    fn program_for_uv(&self) -> Result<PathBuf> {
        let python = self.python()?;
        let layout = &self.snapshot.layout;
        if layout.config.is_some()
            && layout
                .python
                .as_ref()
                .is_some_and(|own| own.executable == python.executable)
        {
            Ok(self.spec.venv.python())
        } else {
            Ok(python.executable.clone())
        }
    }

    pub(super) fn warn(&self, text: &str) {
        self.tools.reporter().warn(text);
    }

    pub(super) fn exchange(&self) -> Result<Exchange<'_>> {
        Exchange::new(self.transaction, self.snapshot)
    }

    /// Returns the request to install `packages` into the venv.
    pub(super) fn install_request(&self, packages: PackageSet) -> Result<InstallRequest> {
        let mut request = InstallRequest::new(&self.program_for_uv()?, packages);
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
