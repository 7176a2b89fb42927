//! Which of the host's files a container sees. Each is at its own path, so that arguments and receipts hold on both sides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, dirs, files};

use super::Found;
use super::settings::SETTINGS;

fn is_system_folder(path: &Path) -> bool {
    SETTINGS.system_folders.iter().any(|folder| folder == path)
}

pub(super) fn obstacles(needs: &[PathBuf]) -> impl Iterator<Item = Error> {
    needs
        .iter()
        .filter(|path| is_system_folder(path))
        .map(|path| {
            let message = format!(
                "the container needs {} of this machine, which would hide the image's own",
                path.display()
            );
            Error::new(
                ErrorKind::CannotMount,
                message,
                "keep the venv, the profile and the wheelhouse in folders of their own",
            )
        })
}

/// None lies inside another, since uv can link files only within one mount.
pub(super) fn paths(needs: &[PathBuf], image: &Found) -> Vec<PathBuf> {
    let home = dirs::home();
    let settings = SETTINGS
        .path_variables
        .iter()
        .filter_map(|name| dirs::env_path(name));
    let others = settings
        .chain(SETTINGS.settings_files.iter().cloned())
        .chain([home.join(".netrc"), home.clone()]);
    // Some images keep their Python in /root.
    let holds_programs = |path: &PathBuf| {
        std::env::split_paths(&image.search_path)
            .any(|folder| folder.starts_with(path) && !folder.starts_with(home.join(".local")))
    };
    let optional = others
        .chain(std::env::current_dir())
        .filter(|path| path.is_absolute() && path.exists() && !holds_programs(path));
    let wanted = needs
        .iter()
        .map(|path| files::nearest_existing(path).to_owned())
        .chain(optional);
    // A link's target must be there too.
    let all: BTreeSet<_> = wanted
        .flat_map(|path| [path.canonicalize().ok(), Some(path)])
        .flatten()
        .collect();
    let mut outermost: Vec<PathBuf> = Vec::new();
    for path in all
        .into_iter()
        .filter(|path| !is_system_folder(path) && !path.starts_with("/dev"))
    {
        if outermost
            .last()
            .is_none_or(|outer| !path.starts_with(outer))
        {
            outermost.push(path);
        }
    }
    outermost
}

/// All three engines read this as CSV.
pub(super) fn flag(source: &Path, target: &Path, is_read_only: bool) -> String {
    let field = |name: &str, path: &Path| {
        format!("\"{name}={}\"", path.to_string_lossy().replace('"', "\"\""))
    };
    format!(
        "--mount=type=bind,{},{}{}",
        field("source", source),
        field("destination", target),
        if is_read_only { ",readonly" } else { "" }
    )
}
