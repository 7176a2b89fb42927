//! Makes `pip`, `python -m pip` and `uv` act on the venv, without installing a package.
//!
//! A venv of uv's has no pip, so the name would find the system's, which installs into another
//! Python. Each shim is written only where nothing has its name, and a real pip takes precedence.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use torchup_base::{IoContext, Result, Settings, files};
use torchup_venv::Venv;
use torchup_venv::links::PIP_PTH_FILE;

use crate::modes;

const PIP_MODULE: &str = include_str!("../python/pip.py");

/// It finds the venv's Python beside itself, so it still works after the venv has moved.
const PIP_PROGRAM: &str = "#!/bin/sh\n\
    # torchup wrote this, so that pip acts on this venv.\n\
    case $0 in */*) bin=${0%/*} ;; *) bin=. ;; esac\n\
    exec \"$bin/python\" -m pip \"$@\"\n";

/// A folder in a `.pth` file comes after site-packages, and is relative to that.
const PIP_PTH: &str = "../../../.torchup/shims\n";

fn folder(venv: &Venv) -> PathBuf {
    venv.state_dir().join("shims")
}

/// Says whether the venv has been given its shims before.
pub(crate) fn were_added(venv: &Venv) -> bool {
    folder(venv).is_dir()
}

/// Says whether a file is one of the shims, as torchup wrote it.
pub(crate) fn is_shim(venv: &Venv, path: &Path) -> bool {
    match files::name_of(path) {
        "uv" => path.is_symlink() && path.parent() == Some(&venv.bin()),
        PIP_PTH_FILE => has_text(path, PIP_PTH),
        name => name.starts_with("pip") && has_text(path, PIP_PROGRAM),
    }
}

/// Writes those of the shims that are missing.
pub fn add_shims(venv: &Venv, settings: &Settings) -> Result<()> {
    let Some(&minor) = venv.site_minors().first() else {
        return Ok(());
    };
    let module = folder(venv).join("pip.py");
    if !has_text(&module, PIP_MODULE) {
        files::write_atomically(&module, PIP_MODULE.as_bytes())?;
        modes::open_like_the_venv(venv, &folder(venv));
    }
    add_file(venv, &venv.site_packages(minor).join(PIP_PTH_FILE), PIP_PTH)?;
    for name in ["pip", "pip3"] {
        add_file(venv, &venv.bin().join(name), PIP_PROGRAM)?;
    }
    link_uv(venv, settings)
}

fn add_file(venv: &Venv, path: &Path, text: &str) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    // The draft lies in torchup's own folder, so that a kill leaves none among the venv's files.
    let draft = venv
        .state_dir()
        .join(format!(".tmp-shim-{}", std::process::id()));
    let write = if text == PIP_PROGRAM {
        files::write_program_atomically
    } else {
        files::write_atomically
    };
    write(&draft, text.as_bytes())?;
    if fs::rename(&draft, path).is_err() {
        files::remove(&draft)?;
        write(path, text.as_bytes())?;
    }
    modes::open_like_the_venv(venv, path);
    Ok(())
}

/// The uv that torchup has fetched lies in its cache, which is on nobody's PATH.
fn link_uv(venv: &Venv, settings: &Settings) -> Result<()> {
    let link = venv.bin().join("uv");
    if link.exists() {
        return Ok(());
    }
    let mut programs = settings.which_all("uv");
    programs.push(settings.cached_uv());
    let Some(program) = programs
        .iter()
        .find(|program| program.is_absolute() && program.is_file())
    else {
        return Ok(());
    };
    // What is there is a link to a uv that has gone.
    files::remove(&link)?;
    symlink(program, &link).or_could_not("write", &link)
}

fn has_text(path: &Path, text: &str) -> bool {
    path.is_file() && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
}
