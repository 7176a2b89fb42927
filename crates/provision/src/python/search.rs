//! Finds the Pythons that are installed: on PATH, under pyenv, in conda environments, and uv's own.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use torchup_base::{dirs, files};

use super::Interpreter;

/// In order of precedence. Those whose path shows a minor version that `wanted` rejects are not started.
pub(crate) fn installed(wanted: impl Fn(u64) -> bool) -> Vec<Interpreter> {
    let named = dirs::env_path("UV_PYTHON").filter(|path| path.is_file());
    let mut seen = HashSet::new();
    let programs: Vec<_> = named
        .into_iter()
        .chain(folders().iter().flat_map(|folder| programs_in(folder)))
        .filter_map(|program| program.canonicalize().ok())
        .filter(|program| {
            minor_in_name(program).is_none_or(&wanted) && seen.insert(program.clone())
        })
        .collect();
    let mut found: Vec<_> = programs
        .par_iter()
        .filter_map(|program| Interpreter::query(program))
        .collect();
    seen.clear();
    found.retain(|python| wanted(python.minor()) && seen.insert(python.executable.clone()));
    found
}

fn folders() -> Vec<PathBuf> {
    let home = dirs::home();
    let pyenv = dirs::env_path("PYENV_ROOT").unwrap_or_else(|| home.join(".pyenv"));
    let mut folders = Vec::new();
    let mut prefixes = files::list(&pyenv.join("versions"));
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
    {
        // A shim is slow, and fails for every version but the selected one.
        match folder.with_file_name("versions") {
            versions if folder.ends_with("shims") && versions.is_dir() => {
                prefixes.extend(files::list(&versions))
            }
            _ => folders.push(folder),
        }
    }
    prefixes.extend(conda_prefixes(&home));
    let managed = dirs::env_path("UV_PYTHON_INSTALL_DIR")
        .unwrap_or_else(|| dirs::xdg("XDG_DATA_HOME", ".local/share").join("uv/python"));
    prefixes.extend(files::list(&managed).into_iter().rev());
    folders.extend(prefixes.iter().map(|prefix| prefix.join("bin")));
    folders
}

fn conda_prefixes(home: &Path) -> Vec<PathBuf> {
    let of_program =
        dirs::env_path("CONDA_EXE").and_then(|conda| Some(conda.parent()?.parent()?.to_owned()));
    let usual = [
        "miniforge3",
        "miniconda3",
        "anaconda3",
        "mambaforge",
        "micromamba",
        ".conda",
    ]
    .map(|name| home.join(name));
    let roots: Vec<_> = of_program
        .into_iter()
        .chain(dirs::env_path("MAMBA_ROOT_PREFIX"))
        .chain(usual)
        .chain([torchup_host::system_path(
            torchup_base::Settings::of_process(),
            "/opt/conda",
        )])
        .collect();
    let registered =
        std::fs::read_to_string(home.join(".conda/environments.txt")).unwrap_or_default();
    (dirs::env_path("CONDA_PREFIX").into_iter())
        .chain(roots.iter().cloned())
        .chain(
            roots
                .iter()
                .flat_map(|root| files::list(&root.join("envs"))),
        )
        .chain(
            registered
                .lines()
                .filter(|line| line.starts_with('/'))
                .map(PathBuf::from),
        )
        .collect()
}

fn programs_in(folder: &Path) -> Vec<PathBuf> {
    let versioned = (8..=20).rev().map(|minor| format!("python3.{minor}"));
    ["python3".into(), "python".into()]
        .into_iter()
        .chain(versioned)
        .map(|name: String| folder.join(name))
        .filter(|path| path.is_file())
        .collect()
}

fn minor_in_name(program: &Path) -> Option<u64> {
    files::name_of(program)
        .strip_prefix("python3.")?
        .parse()
        .ok()
}
