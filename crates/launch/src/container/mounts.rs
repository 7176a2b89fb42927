//! Decides which of the host's files a container sees.
//!
//! Each is mounted at its own path, so that arguments and receipts mean the same on both sides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, Settings, files};

use super::config::CONFIG;
use super::image::LocalImage;

#[derive(Clone, Copy)]
pub(super) enum Access {
    ReadOnly,
    ReadWrite,
}

/// Returns an error for each required path whose mount would hide the image's own files.
pub(super) fn unmountable_path_errors(required_paths: &[PathBuf]) -> Vec<Error> {
    let mut errors = Vec::new();
    for path in required_paths {
        if CONFIG.is_system_folder(path) {
            errors.push(Error::new(
                ErrorKind::CannotMount,
                format!(
                    "the container needs {} of this machine, which would hide the image's own",
                    path.display()
                ),
                "keep the venv, the profile and the wheelhouse in folders of their own",
            ));
        }
    }
    errors
}

/// Returns the paths to mount. None of them lies inside another, because uv can make hard links
/// only within one mount.
pub(super) fn paths_to_mount(
    settings: &Settings,
    required_paths: &[PathBuf],
    image: &LocalImage,
) -> Vec<PathBuf> {
    let mut wanted = Vec::new();
    for path in required_paths {
        wanted.push(files::nearest_existing(path).to_owned());
    }
    for path in optional_paths(settings) {
        if path.is_absolute() && path.exists() && !hides_programs(&path, image, settings.home()) {
            wanted.push(path);
        }
    }

    let mut sorted = BTreeSet::new();
    for path in wanted {
        // A symbolic link works inside only if its target is there too.
        if let Ok(target) = path.canonicalize() {
            sorted.insert(target);
        }
        sorted.insert(path);
    }

    // In sorted order, everything inside a folder comes directly after that folder.
    let mut outermost: Vec<PathBuf> = Vec::new();
    for path in sorted {
        let is_covered = outermost.last().is_some_and(|last| path.starts_with(last));
        if !is_covered && !CONFIG.is_system_folder(&path) && !path.starts_with("/dev") {
            outermost.push(path);
        }
    }
    outermost
}

/// Returns the paths that are useful inside, but that a container can start without.
fn optional_paths(settings: &Settings) -> Vec<PathBuf> {
    let mut paths = CONFIG.settings_files.clone();
    for name in &CONFIG.path_variables {
        if let Some(path) = settings.path(name) {
            paths.push(path);
        }
    }
    paths.push(settings.home().join(".netrc"));
    paths.push(settings.home().to_owned());
    if let Ok(working_dir) = std::env::current_dir() {
        paths.push(working_dir);
    }
    paths
}

/// Says whether a mount at `path` would hide a folder on the image's PATH. Some images keep their
/// Python in `/root`, for example. `~/.local` does not count, as it is meant for the user's programs.
fn hides_programs(path: &Path, image: &LocalImage, home: &Path) -> bool {
    let users_programs = home.join(".local");
    std::env::split_paths(&image.search_path)
        .any(|folder| folder.starts_with(path) && !folder.starts_with(&users_programs))
}

/// Returns the argument for a bind mount. All three engines read its value as a row of CSV.
pub(super) fn mount_flag(source: &Path, target: &Path, access: Access) -> String {
    let source = csv_field("source", source);
    let target = csv_field("destination", target);
    match access {
        Access::ReadOnly => format!("--mount=type=bind,{source},{target},readonly"),
        Access::ReadWrite => format!("--mount=type=bind,{source},{target}"),
    }
}

fn csv_field(key: &str, path: &Path) -> String {
    let escaped = path.to_string_lossy().replace('"', "\"\"");
    format!("\"{key}={escaped}\"")
}
