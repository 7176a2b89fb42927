//! The environment variables as they were when torchup started, and the folders that they name.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::secrets::mask_variable;

/// A copy of the environment variables.
///
/// `main` makes one and hands it down, so no other code reads the process's environment, and a
/// test can give a function any variables that it likes. Cloning is cheap. The type has no `Debug`,
/// because variables can hold credentials.
#[derive(Clone)]
pub struct Settings {
    variables: Arc<BTreeMap<OsString, OsString>>,
    home: PathBuf,
}

impl Settings {
    /// Reads this process's environment.
    #[expect(
        clippy::disallowed_methods,
        reason = "this is the one place that reads it"
    )]
    pub fn from_process() -> Self {
        Self {
            variables: Arc::new(env::vars_os().collect()),
            home: env::home_dir().unwrap_or_else(|| PathBuf::from("/")),
        }
    }

    /// Makes settings that hold exactly these variables.
    pub fn from_variables(variables: &[(&str, &str)]) -> Self {
        let mut map = BTreeMap::new();
        for (name, value) in variables {
            map.insert(OsString::from(name), OsString::from(value));
        }
        let home = match map.get(OsStr::new("HOME")) {
            Some(home) => PathBuf::from(home),
            None => PathBuf::from("/"),
        };
        Self {
            variables: Arc::new(map),
            home,
        }
    }

    /// Returns a variable's value, even if it is empty.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.variables
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
    }

    /// Returns a variable's value. An empty one counts as unset.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.raw(name)?.to_str().filter(|value| !value.is_empty())
    }

    /// Returns a variable's value as a path. An empty one counts as unset.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let value = self.raw(name).filter(|value| !value.is_empty())?;
        Some(PathBuf::from(value))
    }

    /// Says whether a switch such as `UV_OFFLINE` is on.
    pub fn flag(&self, name: &str) -> bool {
        match self.text(name) {
            Some(value) => matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on"),
            None => false,
        }
    }

    /// Returns the name and value of every variable that is UTF-8, sorted by name.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables
            .iter()
            .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
    }

    /// Returns the name of every variable, sorted, even if its value is not UTF-8.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().filter_map(|name| name.to_str())
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Expands `~` and `~/x`. A shell does not do that in `--venv=~/x` or inside a file.
    pub fn expand_home(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => path.to_owned(),
        }
    }

    /// Returns an XDG base folder. The specification says to ignore a relative one.
    pub fn xdg_dir(&self, variable: &str, default_under_home: &str) -> PathBuf {
        match self.path(variable) {
            Some(path) if path.is_absolute() => path,
            _ => self.home.join(default_under_home),
        }
    }

    /// Returns the folder of torchup's cache.
    pub fn cache_dir(&self) -> PathBuf {
        self.xdg_dir("XDG_CACHE_HOME", ".cache").join("torchup")
    }

    /// Returns the folder of uv's cache.
    pub fn uv_cache_dir(&self) -> PathBuf {
        match self.path("UV_CACHE_DIR") {
            Some(path) => crate::files::absolute(&path),
            None => self.xdg_dir("XDG_CACHE_HOME", ".cache").join("uv"),
        }
    }

    /// Returns where torchup keeps the uv that it has fetched. The path names the platform,
    /// because machines of several kinds can share one home folder.
    pub fn cached_uv(&self) -> PathBuf {
        let platform = format!("{}-{}", env::consts::OS, env::consts::ARCH);
        self.cache_dir().join("uv").join(platform).join("uv")
    }

    pub fn temp_dir(&self) -> PathBuf {
        self.path("TMPDIR").unwrap_or_else(|| PathBuf::from("/tmp"))
    }

    pub fn default_venv(&self) -> PathBuf {
        self.home.join("venvs/train")
    }

    /// Returns the folders on PATH, in order.
    pub fn search_path(&self) -> Vec<PathBuf> {
        match self.raw("PATH") {
            Some(path) => env::split_paths(path).collect(),
            None => Vec::new(),
        }
    }

    /// Returns the value of PATH with `folder` in front.
    pub fn path_with(&self, folder: &Path) -> OsString {
        let mut path = folder.as_os_str().to_owned();
        path.push(":");
        match self.path("PATH") {
            Some(rest) => path.push(rest),
            None => path.push("/usr/local/bin:/usr/bin:/bin"),
        }
        path
    }

    /// Finds a program as a shell would.
    pub fn which(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        // The search stops at the first match, since later folders may be on a slow file system.
        let working_dir = crate::files::absolute(Path::new("."));
        which::which_in(program, self.raw("PATH"), working_dir).ok()
    }

    /// Finds every program of this name, in the order of PATH.
    pub fn which_all(&self, program: impl AsRef<OsStr>) -> Vec<PathBuf> {
        let working_dir = crate::files::absolute(Path::new("."));
        match which::which_in_all(program, self.raw("PATH"), working_dir) {
            Ok(found) => found.collect(),
            Err(_) => Vec::new(),
        }
    }
}

/// Has `redact` mask the value of every secret variable. `main` calls this once, at the start.
pub fn mask_secrets(settings: &Settings) {
    for (name, value) in settings.variables() {
        mask_variable(name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::redact;

    #[test]
    fn masks_the_secret_variables_of_the_settings() {
        mask_secrets(&Settings::from_variables(&[
            ("A_TOKEN", "hunter2"),
            ("B_TOKEN", "hunter2-and-more"),
            ("SHORT_KEY", "true"),
            ("TOKEN_FILE", "/dev/null"),
            ("EDITOR", "emacsclient"),
        ]));
        assert_eq!(
            redact("hunter2 hunter2-and-more true /dev/null emacsclient"),
            "**** **** true /dev/null emacsclient"
        );
    }
}
