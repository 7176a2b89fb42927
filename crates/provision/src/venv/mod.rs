//! A venv's folder: where things are in it, and whether it is one.

pub(crate) mod moved;
mod turn;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use torchup_base::{Error, ErrorKind, Result, dirs, files};
pub(crate) use turn::Turn;

#[derive(Clone, Debug)]
pub struct Venv {
    path: PathBuf,
}

impl Venv {
    /// `None` is the default, `~/venvs/train`.
    pub fn at(path: Option<&Path>) -> Result<Self> {
        let given = path.map_or_else(dirs::default_venv, dirs::expand_home);
        let refuse = |problem: &str| {
            Error::bad_input(
                ErrorKind::BadVenv,
                format!("the venv's path {given:?} {problem}"),
                "choose another --venv",
            )
        };
        let absolute = std::path::absolute(&given)
            .map_err(|cause| refuse(&format!("cannot be used: {cause}")))?;
        let mut path = PathBuf::new();
        for part in absolute.components() {
            if part == Component::ParentDir {
                path = path.canonicalize().unwrap_or(path);
                path.pop();
            } else {
                path.push(part);
            }
        }
        match path.to_str() {
            Some(text) if !text.contains(|c: char| c == ':' || c.is_control()) => Ok(Self { path }),
            Some(_) => Err(refuse(
                "has a colon or a control character, so it cannot go on PATH",
            )),
            None => Err(refuse("is not UTF-8")),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The command that does `verb` to this venv.
    pub fn command(&self, verb: &str) -> String {
        torchup_base::Settings::of_process().torchup_command(verb, &self.path)
    }

    pub fn bin(&self) -> PathBuf {
        self.path.join("bin")
    }

    pub fn python(&self) -> PathBuf {
        self.path.join("bin/python")
    }

    /// Beside the venv.
    pub(crate) fn freeze_file(&self) -> PathBuf {
        PathBuf::from(format!("{}.freeze.txt", self.path.display()))
    }

    /// torchup's own folder inside the venv.
    pub(crate) fn state(&self) -> PathBuf {
        self.path.join(".torchup")
    }

    pub(crate) fn receipt_file(&self) -> PathBuf {
        self.state().join("receipt.json")
    }

    pub(crate) fn lock_copy(&self) -> PathBuf {
        self.state().join("pylock.toml")
    }

    pub(crate) fn site_packages(&self, minor: u64) -> PathBuf {
        self.path.join(format!("lib/python3.{minor}/site-packages"))
    }

    /// The minor versions of Python for which there is a site-packages, the fullest first.
    pub(crate) fn site_minors(&self) -> Vec<u64> {
        let folders = files::list(&self.path.join("lib"));
        let minors = folders.iter().filter_map(|folder| {
            files::name_of(folder)
                .strip_prefix("python3.")?
                .parse()
                .ok()
        });
        let mut minors: Vec<u64> = minors
            .filter(|&minor| self.site_packages(minor).is_dir())
            .collect();
        if minors.len() > 1 {
            minors.sort_by_cached_key(|&minor| {
                std::cmp::Reverse(files::list(&self.site_packages(minor)).len())
            });
        }
        minors
    }

    /// The keys of `pyvenv.cfg`, if it is there.
    pub(crate) fn config(&self) -> Option<BTreeMap<String, String>> {
        let bytes = std::fs::read(self.path.join("pyvenv.cfg")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Some(
            pairs
                .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
                .collect(),
        )
    }

    pub(crate) fn is_empty(&self) -> bool {
        files::list(&self.path).iter().all(|entry| {
            matches!(
                files::name_of(entry),
                "lost+found" | ".torchup" | ".DS_Store"
            )
        })
    }

    /// Also true of a venv that has lost its `pyvenv.cfg`, but never of a Python installation or a conda environment.
    pub(crate) fn is_venv(&self) -> bool {
        let has_standard_library = || {
            self.site_minors()
                .into_iter()
                .any(|minor| self.site_packages(minor).with_file_name("os.py").exists())
        };
        let activates = || {
            std::fs::read_to_string(self.path.join("bin/activate"))
                .is_ok_and(|text| text.contains("VIRTUAL_ENV"))
        };
        self.path.join("pyvenv.cfg").is_file()
            || Turn::exists(self)
            || (activates() && !self.site_minors().is_empty() && !has_standard_library())
    }

    pub(crate) fn refuse_foreign_folder(&self) -> Result<()> {
        let problem = match std::fs::read_dir(&self.path) {
            Ok(_) if self.is_venv() || self.is_empty() => return Ok(()),
            Ok(_) => "is neither empty nor a venv",
            Err(_) if self.path.is_dir() => "cannot be read",
            Err(_) if self.path.symlink_metadata().is_ok() => "is not a folder",
            Err(_) => return Ok(()),
        };
        let message = format!("{} {problem}; nothing was touched", self.path.display());
        Err(Error::bad_input(
            ErrorKind::NotAVenv,
            message,
            "give --venv a new or empty folder, or an existing venv",
        ))
    }

    /// Fails unless Python would start as this venv's: without `pyvenv.cfg` it would be the base Python.
    pub fn require_usable(&self) -> Result<()> {
        let up = format!("run `{}`", self.command("up"));
        if self.path.join("pyvenv.cfg").is_file() && self.python().is_file() {
            Ok(())
        } else if self.is_venv() {
            Err(Error::new(
                ErrorKind::BrokenVenv,
                format!(
                    "the venv at {} has lost its Python or its pyvenv.cfg",
                    self.path.display()
                ),
                up,
            ))
        } else {
            Err(Error::new(
                ErrorKind::NoVenv,
                format!("there is no venv at {}", self.path.display()),
                up,
            ))
        }
    }
}
