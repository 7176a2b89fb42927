//! What makes a folder a working venv, apart from its packages.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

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
    /// The parts that every venv has and this one lacks, relative to its folder.
    pub missing_parts: Vec<PathBuf>,
}

/// The settings in `pyvenv.cfg`.
#[derive(Clone, Default)]
pub struct VenvConfig {
    /// The minor version of the Python that the venv was made with.
    pub minor: Option<u64>,
    /// The folder that the key `home` names exists.
    pub has_home: bool,
    pub sees_system_packages: bool,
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
        Self {
            exists: !venv.is_empty(),
            config: VenvConfig::read(venv),
            dangling_python,
            site_minors: venv.site_minors(),
            former_place: former_place(venv, receipt),
            missing_parts: missing_parts(venv, python.as_ref()),
            python,
        }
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

fn missing_parts(venv: &Venv, python: Option<&Interpreter>) -> Vec<PathBuf> {
    let mut parts = vec![venv.bin().join("activate"), venv.bin().join("python3")];
    if let Some(python) = python {
        parts.push(venv.site_packages(python.minor()));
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
