//! What makes a folder a working venv, apart from its packages.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use torchup_base::files;
use torchup_base::text::some_of;

use crate::activation;
use crate::interpreter::Interpreter;
use crate::receipt::Receipt;
use crate::scripts;
use crate::venv::Venv;

/// The default value describes a venv that does not exist.
#[derive(Clone, Default)]
pub struct Layout {
    /// The folder holds something.
    pub exists: bool,
    /// `None` where `pyvenv.cfg` is missing.
    pub config: Option<VenvConfig>,
    /// The interpreter behind `bin/python`, if that runs.
    pub python: Option<Interpreter>,
    /// The target of `bin/python`, if that is a link to nothing.
    pub dangling_python: Option<PathBuf>,
    /// The minor versions of Python that have a site-packages, the fullest first.
    pub site_minors: Vec<u64>,
    /// The place from which the venv was moved or copied, if its scripts still name it.
    pub former_place: Option<PathBuf>,
    /// The parts of a venv that this one lacks or that do not work, relative to its folder.
    pub missing_parts: Vec<PathBuf>,
    /// For each of those parts that is there, the rest of a sentence that says what is wrong.
    pub part_problems: BTreeMap<PathBuf, &'static str>,
    /// The scripts in `bin` that name a Python which is not there, by their full paths.
    pub broken_scripts: Vec<PathBuf>,
}

/// The settings in `pyvenv.cfg`.
#[derive(Clone, Default)]
pub struct VenvConfig {
    /// The minor version of the Python that the venv was made with.
    pub minor: Option<u64>,
    /// The folder that the key `home` names exists.
    pub has_home: bool,
    pub sees_system_packages: bool,
    /// Its scripts find Python beside themselves, so it can be moved.
    pub is_relocatable: bool,
    pub prompt: Option<String>,
}

impl Layout {
    /// Reads the venv's folder. To save time, its Python is not started if it is among `known`.
    pub fn read(venv: &Venv, receipt: Option<&Receipt>, known: &[&Interpreter]) -> Self {
        let python = read_python(venv, known);
        let mut dangling_python = None;
        if !venv.python().exists() {
            dangling_python = fs::read_link(venv.python()).ok();
        }
        let part_problems = part_problems(venv);
        let mut missing_parts = absent_parts(venv, python.as_ref());
        missing_parts.retain(|part| !part_problems.contains_key(part));
        missing_parts.extend(part_problems.keys().cloned());
        Self {
            exists: !venv.is_empty(),
            config: VenvConfig::read(venv),
            dangling_python,
            site_minors: venv.site_minors(),
            former_place: former_place(venv, receipt),
            missing_parts,
            part_problems,
            broken_scripts: scripts::with_broken_interpreter(venv)
                .into_iter()
                .map(|script| script.path)
                .collect(),
            python,
        }
    }

    /// Says whether its one fault is that `bin/activate` is missing.
    pub(crate) fn lacks_only_activate(&self) -> bool {
        self.missing_parts == [Path::new("bin/activate")]
            && self.part_problems.is_empty()
            && self.broken_scripts.is_empty()
    }

    /// Says what is wrong with the venv's parts and scripts, if anything is.
    pub fn describe_faulty_parts(&self) -> Option<String> {
        let mut sentences = Vec::new();
        for part in &self.missing_parts {
            let problem = self.part_problems.get(part).unwrap_or(&"is missing");
            sentences.push(format!("{} {problem}", part.display()));
        }
        for script in &self.broken_scripts {
            let name = files::name_of(script);
            sentences.push(format!("bin/{name} names a Python that is not there"));
        }
        if sentences.is_empty() {
            return None;
        }
        Some(some_of(sentences, 4, "; "))
    }
}

impl VenvConfig {
    fn read(venv: &Venv) -> Option<Self> {
        let bytes = fs::read(venv.config_file()).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let mut values = BTreeMap::new();
        for line in text.lines() {
            if let Some((key, value)) = line.split_once('=') {
                values.insert(key.trim(), value.trim());
            }
        }
        // uv writes `version_info`, and Python's own venv module writes `version`.
        let version = values.get("version_info").or(values.get("version"));
        Some(Self {
            minor: version.and_then(|version| version.split('.').nth(1)?.parse().ok()),
            has_home: values
                .get("home")
                .is_some_and(|home| Path::new(home).is_dir()),
            sees_system_packages: values.get("include-system-site-packages") == Some(&"true"),
            is_relocatable: values.get("relocatable") == Some(&"true"),
            prompt: values
                .get("prompt")
                .map(|prompt| prompt.trim_matches(['\'', '"']).to_owned()),
        })
    }
}

fn read_python(venv: &Venv, known: &[&Interpreter]) -> Option<Interpreter> {
    let executable = venv.python().canonicalize().ok()?;
    for &python in known {
        if python.is_still_at(&executable) {
            return Some(python.clone());
        }
    }
    Interpreter::query(&executable)
}

fn absent_parts(venv: &Venv, python: Option<&Interpreter>) -> Vec<PathBuf> {
    let mut parts = vec![venv.bin().join("activate"), venv.bin().join("python3")];
    if let Some(python) = python {
        parts.push(python.site_packages_under(venv.path()));
    }
    let mut missing = Vec::new();
    for part in &parts {
        // A full disk leaves empty files, which are no better than none.
        let is_there = part
            .metadata()
            .is_ok_and(|metadata| !metadata.is_file() || metadata.len() > 0);
        if !is_there {
            missing.push(part.strip_prefix(venv.path()).unwrap_or(part).to_owned());
        }
    }
    missing
}

/// Finds the activation scripts and the links to Python that are there, and do not work.
fn part_problems(venv: &Venv) -> BTreeMap<PathBuf, &'static str> {
    let mut problems = BTreeMap::new();
    for path in files::list(&venv.bin()) {
        let name = files::name_of(&path);
        let problem = if activation::is_activation_script(name) {
            activation_problem(&path)
        } else if is_versioned_python(name) {
            link_problem(&path, venv)
        } else {
            None
        };
        if let Some(problem) = problem {
            problems.insert(Path::new("bin").join(name), problem);
        }
    }
    problems
}

fn activation_problem(script: &Path) -> Option<&'static str> {
    // Reading a pipe would wait for ever.
    if !script.is_file() {
        return Some("is not a file");
    }
    let Ok(bytes) = fs::read(script) else {
        return Some("cannot be read");
    };
    if activation::is_whole(files::name_of(script), &String::from_utf8_lossy(&bytes)) {
        None
    } else {
        Some("is cut short or garbled")
    }
}

/// Says whether a name is like `python3`, `python3.12` or `python3.13t`.
fn is_versioned_python(name: &str) -> bool {
    match name.strip_prefix("python3.") {
        Some(minor) => minor.trim_end_matches('t').parse::<u64>().is_ok(),
        None => name == "python3",
    }
}

fn link_problem(link: &Path, venv: &Venv) -> Option<&'static str> {
    // `python -m venv --copies` gives each name a copy of its own.
    if !link.is_symlink() {
        return None;
    }
    let python = venv.python().metadata().ok()?;
    match link.metadata() {
        Ok(target) if target.dev() == python.dev() && target.ino() == python.ino() => None,
        Ok(_) => Some("leads to another Python than bin/python"),
        Err(_) => Some("is a link to nothing"),
    }
}

fn former_place(venv: &Venv, receipt: Option<&Receipt>) -> Option<PathBuf> {
    if let Some(place) = place_in_activate(venv)
        && is_elsewhere(venv, &place)
    {
        return Some(place);
    }
    let place = &receipt?.venv;
    if is_elsewhere(venv, place) && !scripts::starting_python_of(venv, place).is_empty() {
        return Some(place.clone());
    }
    None
}

fn is_elsewhere(venv: &Venv, place: &Path) -> bool {
    place != venv.path() && place.canonicalize().ok() != venv.path().canonicalize().ok()
}

/// Returns the absolute path that `bin/activate` assigns to `VIRTUAL_ENV`.
fn place_in_activate(venv: &Venv) -> Option<PathBuf> {
    let activate = fs::read_to_string(venv.bin().join("activate")).ok()?;
    for line in activate.lines() {
        let assignment = line.trim().trim_start_matches("export ");
        if let Some(value) = assignment.strip_prefix("VIRTUAL_ENV=")
            && let Some(words) = shlex::split(value)
            && let Some(path) = words.first()
            && path.starts_with('/')
        {
            return Some(PathBuf::from(path));
        }
    }
    None
}
