//! The interpreter that `--python` names.

use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, Result, Settings, files};

/// Finds an interpreter by its path, or by its name on PATH. Links are not followed, because a
/// venv's Python is a link to the base one.
pub(crate) fn find_interpreter(settings: &Settings, given: &Path) -> Result<PathBuf> {
    match settings.which(settings.expand_home(given)) {
        Some(path) => Ok(files::absolute(&path)),
        None => Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("{} is not a program", given.display()),
            "give --python the path of an interpreter",
        )),
    }
}
