//! Recognises the files of the pip that comes with Python.
//!
//! A vendor or an administrator may patch that wheel and leave its RECORD as it was. Every venv of
//! `python -m venv` then has a file that differs from its row, and that is no damage.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use zip::ZipArchive;

use crate::interpreter::Interpreter;
use crate::site::{Dist, Site};

/// Debian and Fedora keep the wheel here, and RHEL in the second.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/share/python-wheels", "/usr/share/python3-wheels"];

/// Says whether the file `path` of `dist` is just as it is in Python's own wheel of pip.
pub(super) fn is_as_bundled(python: &Interpreter, site: &Site, dist: &Dist, path: &str) -> bool {
    if dist.name.as_ref() != "pip" {
        return false;
    }
    let Ok(installed) = fs::read(site.path.join(path)) else {
        return false;
    };
    let mut folders: Vec<PathBuf> = SYSTEM_FOLDERS.iter().map(PathBuf::from).collect();
    if let Some(prefix) = python.executable.ancestors().nth(2) {
        let site_packages = python.site_packages_under(prefix);
        folders.push(site_packages.with_file_name("ensurepip").join("_bundled"));
    }
    let name = format!("pip-{}-py3-none-any.whl", dist.version);
    folders.iter().any(|folder| {
        read_member(&folder.join(&name), path).is_ok_and(|bundled| bundled == installed)
    })
}

fn read_member(wheel: &Path, path: &str) -> io::Result<Vec<u8>> {
    let mut archive = ZipArchive::new(File::open(wheel)?)?;
    let mut bytes = Vec::new();
    io::copy(&mut archive.by_name(path)?, &mut bytes)?;
    Ok(bytes)
}
