//! The compilers on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::system_path;
use torchup_base::{dirs, files, process};

/// The compiler in `CC`, else the first that Triton would try.
pub fn cc(_settings: &torchup_base::Settings) -> Option<PathBuf> {
    compiler("CC", &["gcc", "clang"])
}

/// The compiler in `CXX`, else the first of the usual names.
pub fn cxx(_settings: &torchup_base::Settings) -> Option<PathBuf> {
    compiler("CXX", &["c++", "g++", "clang++"])
}

fn compiler(variable: &str, names: &[&str]) -> Option<PathBuf> {
    match dirs::env_text(variable) {
        Some(command) => which::which(&command)
            .or_else(|_| which::which(command.split(' ').next().unwrap_or_default()))
            .ok(),
        None => names.iter().find_map(|name| which::which(name).ok()),
    }
}

/// Each CUDA toolkit's folder and version, in the order in which torch would take them. `first` goes before all.
pub fn cuda_toolkits(
    settings: &torchup_base::Settings,
    first: Option<PathBuf>,
) -> Vec<(PathBuf, String)> {
    let named = first.into_iter().chain(
        ["CUDA_HOME", "CUDA_PATH"]
            .into_iter()
            .filter_map(dirs::env_path),
    );
    let on_path = which::which("nvcc")
        .ok()
        .and_then(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let usual = ["/usr/local", "/opt"]
        .into_iter()
        .flat_map(|folder| files::list(&system_path(settings, folder)));
    let homes = named
        .chain(on_path)
        .chain(usual.filter(|home| files::name_of(home).starts_with("cuda")));
    let version_of = |home: &Path| {
        let banner = process::capture_stdout(
            Command::new(home.join("bin/nvcc")).arg("--version"),
            Duration::from_secs(30),
        )?;
        Some(
            banner
                .split_once("release ")?
                .1
                .split(',')
                .next()?
                .trim()
                .to_owned(),
        )
    };
    homes
        .filter_map(|home| Some((home.clone(), version_of(&home)?)))
        .collect()
}
