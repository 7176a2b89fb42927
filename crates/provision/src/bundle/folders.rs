//! Builds a wheel of each package that comes from a folder, so that a bundle can hold it.

use std::path::Path;

use torchup_base::{Error, ErrorKind, Result, digest, files};
use url::Url;

use crate::lock::{Lock, LockedFile};
use crate::lock_resolver::LockResolver;
use crate::step::had_no_effect;

pub(super) fn build_wheels(lock: &mut Lock, resolver: &LockResolver) -> Result<()> {
    for package in lock.packages_mut() {
        let Some(source) = package.directory().map(Path::to_owned) else {
            continue;
        };
        let output = resolver
            .scratch
            .path()
            .join(format!("wheel-{}", package.name));
        resolver
            .tools
            .uv()?
            .build_wheel(&source, &output, &resolver.interpreter)?;
        let mut built = files::list(&output).into_iter();
        let wheel = built
            .find(|file| files::name_of(file).ends_with(".whl"))
            .unwrap_or_default();
        let name = files::name_of(&wheel);
        let (Some(Ok(version)), Ok(url)) = (
            name.split('-').nth(1).map(str::parse),
            Url::from_file_path(&wheel),
        ) else {
            return Err(had_no_effect(&format!(
                "there is no wheel of {}",
                package.name
            )));
        };
        let fits_python = !name.contains("-cp3")
            || name.contains("-abi3-")
            || name.contains(&format!("-cp3{}-", resolver.minor));
        if !(name.ends_with("-any.whl") || resolver.spec.is_for_this_platform() && fits_python) {
            return Err(Error::new(
                ErrorKind::CannotBundle,
                format!(
                    "{} has compiled code, and {name} is not for the bundle's machine",
                    package.name
                ),
                "make the bundle on a machine of that kind, with that Python",
            ));
        }
        package.replace_with_wheel(version, LockedFile::new(&url, digest::hex_of_file(&wheel)?));
    }
    Ok(())
}
