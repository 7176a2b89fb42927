//! What `up`, `lock` and `bundle` have in common: from their arguments to a request.

use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, Result, dirs};
use torchup_host::Host;
use torchup_profile::{Name, Profile};
use torchup_provision::{Request, Venv};

use crate::args::Supply;
use crate::selection::Selection;

impl Supply {
    pub(crate) fn host(&self) -> Result<Host> {
        self.host.as_deref().map_or_else(
            || {
                Ok(torchup_profile::tracks::detect(
                    torchup_base::Settings::of_process(),
                ))
            },
            Host::from_file,
        )
    }

    pub(crate) fn wheelhouse(&self) -> Result<Option<PathBuf>> {
        self.wheelhouse.as_deref().map(existing_folder).transpose()
    }

    pub(crate) fn amend(&self, selection: &mut Selection) -> Result<()> {
        selection.torch_build = self.torch_build.clone().or(selection.torch_build.take());
        selection.skipped = known_extensions(self.skip.clone(), &selection.profile)?;
        Ok(())
    }

    pub(crate) fn request<'a>(
        &self,
        selection: &'a Selection,
        host: &'a Host,
        venv: &'a Venv,
    ) -> Result<Request<'a>> {
        Ok(Request {
            host_is_remote: self.host.is_some(),
            torch_build: selection.torch_build.clone(),
            skip: selection.skipped.clone(),
            offline: self.offline || dirs::env_flag("UV_OFFLINE"),
            wheelhouse: self.wheelhouse()?,
            ..Request::new(&selection.profile, host, venv)
        })
    }
}

fn existing_folder(given: &Path) -> Result<PathBuf> {
    dirs::expand_home(given)
        .canonicalize()
        .ok()
        .filter(|path| path.is_dir())
        .ok_or_else(|| {
            Error::bad_input(
                ErrorKind::BadArguments,
                format!("the wheelhouse {} is not a folder", given.display()),
                "check its path",
            )
        })
}

fn known_extensions(names: Vec<Name>, profile: &Profile) -> Result<Vec<Name>> {
    let known: Vec<_> = profile
        .extensions
        .iter()
        .map(|extension| &extension.name)
        .collect();
    let Some(unknown) = names.iter().find(|name| !known.contains(name)) else {
        return Ok(names);
    };
    let fix = if known.is_empty() {
        "leave out --skip".into()
    } else {
        format!("it has {}", torchup_base::text::some_of(known, 10, ", "))
    };
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        format!("{} has no extension `{unknown}` to skip", profile.origin),
        fix,
    ))
}
