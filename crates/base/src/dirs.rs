//! Settings for code that is not handed a [`Settings`] yet.

use std::path::{Path, PathBuf};

use crate::settings::Settings;

pub fn env_text(name: &str) -> Option<String> {
    Settings::of_process().text(name).map(Into::into)
}

pub fn env_path(name: &str) -> Option<PathBuf> {
    Settings::of_process().path(name)
}

pub fn env_flag(name: &str) -> bool {
    Settings::of_process().flag(name)
}

pub fn home() -> PathBuf {
    Settings::of_process().home().into()
}

pub fn xdg(variable: &str, under_home: &str) -> PathBuf {
    Settings::of_process().xdg_dir(variable, under_home)
}

pub fn cache() -> PathBuf {
    Settings::of_process().cache_dir()
}

pub fn cached_uv() -> PathBuf {
    Settings::of_process().cached_uv()
}

pub fn expand_home(path: &Path) -> PathBuf {
    Settings::of_process().expand_home(path)
}

pub fn absolute(path: &Path) -> PathBuf {
    crate::files::absolute(path)
}

pub fn default_venv() -> PathBuf {
    Settings::of_process().default_venv()
}

pub fn path_with(folder: &Path) -> std::ffi::OsString {
    Settings::of_process().path_with(folder)
}
