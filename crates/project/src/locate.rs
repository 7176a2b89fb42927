//! Chooses the file that describes a project, and tells its kind.

use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::text::shell_word;
use torchup_base::{Error, ErrorKind, Result, files};

/// The files that a folder is searched for, the best first.
const FILE_NAMES: [&str; 8] = [
    "torchup.toml",
    "pyproject.toml",
    "requirements.txt",
    "environment.yml",
    "environment.yaml",
    "conda.yaml",
    "conda.yml",
    "setup.py",
];
const EXPECTED: &str = "a pyproject.toml, a requirements file, a conda environment.yml, \
                        a script with inline metadata, or a torchup profile";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Profile,
    Pyproject,
    Requirements,
    Conda,
    Script,
    /// Only building it tells what it needs.
    SetupPy,
}

#[derive(Clone, Debug)]
pub struct ProjectFile {
    /// An absolute path, whose folder has its links followed.
    pub path: PathBuf,
    pub kind: Kind,
    /// The other files in the folder that could have been chosen.
    pub passed_over: Vec<&'static str>,
}

impl Kind {
    /// Tells a file's kind from its name.
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = files::name_of(path).to_lowercase();
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        match extension {
            _ if name == "pyproject.toml" => Some(Self::Pyproject),
            _ if name == "setup.py" => Some(Self::SetupPy),
            "toml" => Some(Self::Profile),
            "yml" | "yaml" => Some(Self::Conda),
            "py" | "" => Some(Self::Script),
            "txt" | "in" | "pip" => Some(Self::Requirements),
            _ if name.contains("requirements") => Some(Self::Requirements),
            _ => None,
        }
    }
}

impl ProjectFile {
    /// Returns the file at `path`, or the best one in the folder at `path`.
    pub fn find(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Self::in_folder(path);
        }
        let shown = path.display();
        let absolute = files::absolute(path);
        let folder = absolute
            .parent()
            .and_then(|folder| folder.canonicalize().ok());
        let folder = match folder {
            Some(folder) if path.is_file() => folder,
            _ => {
                return Err(bad_project(
                    format!("{shown} is neither a folder nor a file"),
                    "check the path",
                ));
            }
        };
        let name = files::name_of(&absolute);
        if name.starts_with("pylock.") {
            let fix = format!("run `torchup up --lock {}`", shell_word(path));
            return Err(bad_project(
                format!("{shown}:1: this is a lock, not a project"),
                &fix,
            ));
        }
        match Kind::from_path(path) {
            Some(kind) => Ok(Self {
                path: folder.join(name),
                kind,
                passed_over: Vec::new(),
            }),
            None => Err(bad_project(
                format!("{shown}:1: expected {EXPECTED}"),
                "name one of those, or the project's folder",
            )),
        }
    }

    fn in_folder(given: &Path) -> Result<Self> {
        let folder = given
            .canonicalize()
            .unwrap_or_else(|_| files::absolute(given));
        let mut names: Vec<&str> = FILE_NAMES
            .into_iter()
            .filter(|name| folder.join(name).is_file())
            .collect();
        // Many projects have a pyproject.toml only for the settings of their tools.
        if let Some(index) = names.iter().position(|&name| name == "pyproject.toml")
            && !lists_packages(&folder.join("pyproject.toml"))
        {
            let name = names.remove(index);
            names.push(name);
        }
        if names.is_empty() {
            let mut others = files::list(&folder);
            others.retain(|path| {
                matches!(
                    Kind::from_path(path),
                    Some(Kind::Requirements | Kind::Conda)
                )
            });
            others.retain(|path| {
                ["req", "env"]
                    .iter()
                    .any(|word| files::name_of(path).contains(word))
            });
            let fix = match others.first() {
                Some(other) => format!(
                    "name a file, as in `torchup up {}`",
                    shell_word(given.join(files::name_of(other)))
                ),
                None => {
                    "name a requirements file or a script, or leave the folder out to get a track"
                        .into()
                }
            };
            let message = format!("{} has none of {}", folder.display(), FILE_NAMES.join(", "));
            return Err(bad_project(message, &fix));
        }
        let path = folder.join(names.remove(0));
        names.retain(|&name| {
            name != "setup.py" && (name != "pyproject.toml" || lists_packages(&folder.join(name)))
        });
        let kind = Kind::from_path(&path).expect("each of the names has a kind");
        Ok(Self {
            path,
            kind,
            passed_over: names,
        })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// Says whether `torchup up FOLDER` would find a file.
pub fn has_project(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| folder.join(name).is_file())
}

/// A file that cannot be read counts, so that it is chosen and its mistake is reported.
fn lists_packages(pyproject: &Path) -> bool {
    let Ok(Ok(table)) = fs::read_to_string(pyproject).map(|text| text.parse::<toml::Table>())
    else {
        return true;
    };
    let table = toml::Value::Table(table);
    let has = |keys: &[&str]| {
        keys.iter()
            .try_fold(&table, |value, key| value.get(key))
            .cloned()
    };
    let is_dynamic = has(&["project", "dynamic"])
        .and_then(|value| value.as_array().cloned())
        .is_some_and(|keys| keys.contains(&"dependencies".into()));
    let has_dependencies = has(&["project", "dependencies"])
        .is_some_and(|list| list.as_array().is_none_or(|list| !list.is_empty()));
    is_dynamic
        || has_dependencies
        || has(&["tool", "poetry", "dependencies"]).is_some()
        || has(&["tool", "uv", "workspace"]).is_some()
}

fn bad_project(message: String, fix: &str) -> Error {
    Error::bad_input(ErrorKind::BadProject, message, fix)
}
