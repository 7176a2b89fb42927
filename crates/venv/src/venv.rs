//! A venv's folder: where things are in it, and whether it is a venv at all.

use std::cmp::Reverse;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use torchup_base::{Error, ErrorKind, Result, Settings, files, text};
use torchup_profile::Origin;

use crate::interpreter::site_packages_under;

const VARIABLE: &str = "TORCHUP_VENV";
const PROJECT_VENV: &str = ".venv";
const PROJECT_MARK: &str = ".torchup/project";

/// The place of a venv, which need not exist.
#[derive(Clone, Debug)]
pub struct Venv {
    path: PathBuf,
    /// A command without `--venv` would take this one.
    is_default: bool,
    /// `up PROJECT` builds it, so nothing of torchup's may lie beside it.
    is_in_project: bool,
}

impl Venv {
    /// Returns the venv at `path`. Without one, that is `TORCHUP_VENV`, else the nearest `.venv` that
    /// `up PROJECT` has built, else `~/venvs/train`.
    pub fn at(path: Option<&Path>, settings: &Settings) -> Result<Self> {
        let default = default_path(settings, None);
        let given = match path {
            Some(path) => settings.expand_home(path),
            None => default.clone(),
        };
        let absolute = std::path::absolute(&given)
            .map_err(|cause| bad_path(&given, &format!("cannot be used: {cause}")))?;
        let path = without_parent_parts(&absolute);
        let Some(text) = path.to_str() else {
            return Err(bad_path(&given, "is not UTF-8"));
        };
        if text.contains(|c: char| c == ':' || c.is_control()) {
            let problem = "has a colon or a control character, so it cannot go on PATH";
            return Err(bad_path(&given, problem));
        }
        Ok(Self {
            is_default: path == default,
            is_in_project: path.join(PROJECT_MARK).exists(),
            path,
        })
    }

    /// Returns the venv for the project in `folder`. That is its `.venv`, unless `path` or
    /// `TORCHUP_VENV` names another.
    pub fn for_project(folder: &Path, path: Option<&Path>, settings: &Settings) -> Result<Self> {
        let own = folder.join(PROJECT_VENV);
        let named = settings.path(VARIABLE);
        let mut venv = Self::at(Some(path.or(named.as_deref()).unwrap_or(&own)), settings)?;
        venv.is_in_project = true;
        venv.is_default = venv.path == default_path(settings, Some(&venv.path));
        Ok(venv)
    }

    pub fn is_in_project(&self) -> bool {
        self.is_in_project
    }

    /// Returns the empty file by which a venv is known to be a project's.
    pub fn project_mark(&self) -> PathBuf {
        self.path.join(PROJECT_MARK)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the command line that does `verb` to this venv.
    pub fn command(&self, verb: &str) -> String {
        if self.is_default {
            format!("torchup {verb}")
        } else {
            format!("torchup {verb} --venv {}", text::shell_word(&self.path))
        }
    }

    /// Returns the folder of the user's files that changes have displaced.
    pub fn saved_dir(&self) -> PathBuf {
        self.state_dir().join("saved")
    }

    pub fn bin(&self) -> PathBuf {
        self.path.join("bin")
    }

    pub fn python(&self) -> PathBuf {
        self.path.join("bin/python")
    }

    pub fn config_file(&self) -> PathBuf {
        self.path.join("pyvenv.cfg")
    }

    /// Returns the path of the freeze file. It lies beside the venv, except where git would see it.
    pub fn freeze_file(&self) -> PathBuf {
        if self.is_in_project {
            return self.state_dir().join("freeze.txt");
        }
        PathBuf::from(format!("{}.freeze.txt", self.path.display()))
    }

    /// Returns torchup's own folder inside the venv.
    pub fn state_dir(&self) -> PathBuf {
        self.path.join(".torchup")
    }

    pub fn receipt_file(&self) -> PathBuf {
        self.state_dir().join("receipt.json")
    }

    /// Returns the path of the copy that `up --lock` keeps of its `pylock.toml`.
    pub fn pylock_copy(&self) -> PathBuf {
        self.state_dir().join("pylock.toml")
    }

    /// Returns the file that `add`, `remove` and `upgrade` edit. A built-in track has no file, so
    /// the venv keeps the changes to it.
    pub fn editable_profile(&self, origin: &Origin) -> PathBuf {
        match origin {
            Origin::File(path) => path.clone(),
            Origin::Track(_) => self.state_dir().join("changes.toml"),
        }
    }

    /// Returns the copy of the host file that `up --for` was given.
    pub fn host_file(&self) -> PathBuf {
        self.state_dir().join("host.json")
    }

    /// Returns the file that `up` locks while it changes the venv.
    pub fn lock_file(&self) -> PathBuf {
        self.state_dir().join("lock")
    }

    /// Returns the file that lists the programs inside the venv's packages.
    pub fn programs_file(&self) -> PathBuf {
        self.state_dir().join("programs")
    }

    /// Returns the site-packages for a minor version of Python, free-threaded or not.
    pub fn site_packages(&self, minor: u64) -> PathBuf {
        site_packages_under(&self.path, minor, self.is_free_threaded(minor))
    }

    /// Says whether the venv is laid out for the free-threaded build of this minor version.
    pub fn is_free_threaded(&self, minor: u64) -> bool {
        let has_standard_site = site_packages_under(&self.path, minor, false).is_dir();
        let has_free_threaded_site = site_packages_under(&self.path, minor, true).is_dir();
        if has_standard_site != has_free_threaded_site {
            return has_free_threaded_site;
        }
        let name = format!("python3.{minor}t");
        match self.python().canonicalize() {
            Ok(python) => {
                files::name_of(&python) == name
                    || self.bin().join(name).canonicalize().ok() == Some(python)
            }
            Err(_) => false,
        }
    }

    /// Returns each site-packages in the venv with its minor version of Python, the fullest first.
    pub(crate) fn sites(&self) -> Vec<(u64, PathBuf)> {
        let mut sites = Vec::new();
        for folder in files::list(&self.path.join("lib")) {
            let site = folder.join("site-packages");
            if let Some(version) = files::name_of(&folder).strip_prefix("python3.")
                && let Ok(minor) = version.strip_suffix('t').unwrap_or(version).parse()
                && site.is_dir()
                && !is_link_to_sibling(&folder)
            {
                sites.push((minor, site));
            }
        }
        if sites.len() > 1 {
            sites.sort_by_cached_key(|(_, site)| Reverse(files::list(site).len()));
        }
        sites
    }

    /// Returns the minor versions of Python that have a site-packages here, the fullest first.
    pub fn site_minors(&self) -> Vec<u64> {
        let mut minors = Vec::new();
        for (minor, _) in self.sites() {
            if !minors.contains(&minor) {
                minors.push(minor);
            }
        }
        minors
    }

    /// Says whether the folder is missing, or holds only what a file system or torchup put there.
    pub fn is_empty(&self) -> bool {
        files::list(&self.path).iter().all(|entry| {
            matches!(
                files::name_of(entry),
                "lost+found" | ".torchup" | ".DS_Store"
            )
        })
    }

    /// Says whether the folder is a venv. One that has lost its `pyvenv.cfg` still counts, but a
    /// Python installation or a conda environment never does.
    pub fn is_venv(&self) -> bool {
        if self.config_file().is_file() || self.lock_file().is_file() {
            return true;
        }
        let Ok(activate) = fs::read_to_string(self.bin().join("activate")) else {
            return false;
        };
        let minors = self.site_minors();
        let has_standard_library = minors
            .iter()
            .any(|&minor| self.site_packages(minor).with_file_name("os.py").exists());
        activate.contains("VIRTUAL_ENV") && !minors.is_empty() && !has_standard_library
    }

    /// Fails if the path holds something other than a venv, so that `up` never writes into it.
    pub fn refuse_foreign_folder(&self) -> Result<()> {
        let problem = match fs::read_dir(&self.path) {
            Ok(_) if self.is_venv() || self.is_empty() => return Ok(()),
            Ok(_) => "is neither empty nor a venv",
            Err(_) if self.path.is_dir() => "cannot be read",
            Err(_) if self.path.symlink_metadata().is_ok() => "is not a folder",
            Err(_) => return Ok(()),
        };
        Err(Error::bad_input(
            ErrorKind::NotAVenv,
            format!("{} {problem}; nothing was touched", self.path.display()),
            "give --venv a new or empty folder, or an existing venv",
        ))
    }

    /// Fails unless `bin/python` would start as this venv's Python. Without `pyvenv.cfg` it would
    /// start as the base Python.
    pub fn require_usable(&self) -> Result<()> {
        if self.config_file().is_file() && self.python().is_file() {
            return Ok(());
        }
        let path = self.path.display();
        let fix = format!("run `{}`", self.command("up"));
        if self.is_venv() {
            let message = format!("the venv at {path} has lost its Python or its pyvenv.cfg");
            Err(Error::new(ErrorKind::BrokenVenv, message, fix))
        } else {
            let message = format!("there is no venv at {path}");
            Err(Error::new(ErrorKind::NoVenv, message, fix))
        }
    }
}

/// Returns the venv that a command without `--venv` takes, once the project's venv `new` is built.
fn default_path(settings: &Settings, new: Option<&Path>) -> PathBuf {
    if let Some(path) = settings.path(VARIABLE) {
        return files::absolute(&settings.expand_home(&path));
    }
    for folder in files::absolute(Path::new(".")).ancestors() {
        let path = folder.join(PROJECT_VENV);
        if Some(path.as_path()) == new
            || (path.join(PROJECT_MARK).exists() && !is_open_to_all(folder))
        {
            return path;
        }
    }
    settings.default_venv()
}

/// Anyone can put a venv into a folder such as /tmp, and its Python must not run unasked.
fn is_open_to_all(folder: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    folder
        .metadata()
        .is_ok_and(|metadata| metadata.mode() & STICKY != 0)
}

/// Such a link is another name for a folder, as `python3.13` can be for `python3.13t`.
fn is_link_to_sibling(folder: &Path) -> bool {
    if !folder.is_symlink() {
        return false;
    }
    let (Ok(target), Some(parent)) = (folder.canonicalize(), folder.parent()) else {
        return false;
    };
    parent.canonicalize().ok().as_deref() == target.parent()
}

fn bad_path(given: &Path, problem: &str) -> Error {
    Error::bad_input(
        ErrorKind::BadVenv,
        format!("the venv's path {given:?} {problem}"),
        "choose another --venv",
    )
}

/// Resolves each `..` as the kernel would, and follows no link that comes after the last one.
fn without_parent_parts(absolute: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            path = path.canonicalize().unwrap_or(path);
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}
