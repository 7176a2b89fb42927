//! `configs/containers.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    host_variables: Vec<String>,
    pub(super) path_variables: Vec<String>,
    pub(super) settings_files: Vec<PathBuf>,
    pub(super) system_folders: Vec<PathBuf>,
    pub(super) gpu_flags: BTreeMap<String, GpuFlags>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GpuFlags {
    pub(super) nvidia: Vec<String>,
    pub(super) amd: Vec<String>,
}

pub(super) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../configs/containers.toml"))
        .expect("the embedded table is valid")
});

impl Settings {
    pub(super) fn stays_outside(&self, variable: &str) -> bool {
        let matches = |pattern: &String| {
            pattern
                .strip_suffix('*')
                .map_or(variable == pattern, |start| variable.starts_with(start))
        };
        self.host_variables.iter().any(matches)
    }
}
