//! Finds the files in site-packages that no package owns and that can change what an import finds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pep508_rs::PackageName;
use torchup_base::process;

use super::options::Trust;
use crate::interpreter::Interpreter;
use crate::links::PTH_FILE;
use crate::site::Site;
use crate::site::record::Entry;

const PTH_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct StrayFile {
    /// Its name in site-packages.
    pub name: String,
    pub kind: StrayKind,
}

#[derive(Clone)]
pub enum StrayKind {
    /// It is a `.pth` file that only lists folders, or one whose code was not run.
    PathList,
    /// It is a `.pth` file with code, which hides these modules. Each comes with its owners.
    StartupCode {
        hidden: BTreeMap<String, Vec<PackageName>>,
    },
    /// It is a `.pth` file with which Python does not start.
    FatalCode,
    /// It is `sitecustomize` or `usercustomize`.
    Customization,
    /// It has the name of a module that these packages own.
    Module {
        module: String,
        owners: Vec<PackageName>,
        is_found_first: bool,
    },
}

/// The forms of a top-level module, in the order in which Python looks for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Package,
    Library,
    Source,
    Bytecode,
    Namespace,
}

struct OwnedModule {
    form: Form,
    owners: Vec<PackageName>,
}

type OwnedModules<'a> = BTreeMap<&'a str, OwnedModule>;

/// `records` has the rows of each of the site's packages.
pub(super) fn find(
    site: &Site,
    records: &[Option<Vec<Entry>>],
    python: &Interpreter,
    trust: Trust,
) -> Vec<StrayFile> {
    let mut owners: BTreeMap<&str, Vec<PackageName>> = BTreeMap::new();
    for (dist, entries) in site.dists.iter().zip(records) {
        // If one RECORD cannot be read, all of that package's files would look stray.
        let Some(entries) = entries.as_ref().filter(|entries| !entries.is_empty()) else {
            return Vec::new();
        };
        let mut top_levels: Vec<&str> = entries.iter().map(Entry::top_level).collect();
        top_levels.dedup();
        for top_level in top_levels {
            owners.entry(top_level).or_default().push(dist.name.clone());
        }
    }
    let unowned: Vec<&String> = site
        .entries
        .iter()
        .filter(|name| !owners.contains_key(name.as_str()) && !is_part_of_a_venv(name))
        .collect();
    if unowned.is_empty() {
        return Vec::new();
    }

    let mut modules = OwnedModules::new();
    for (top_level, owners) in owners {
        if let Some((module, form)) = as_module(&site.path, top_level) {
            modules.insert(module, OwnedModule { form, owners });
        }
    }
    let mut strays = Vec::new();
    for name in unowned {
        let kind = if name.ends_with(".pth") {
            Some(classify_pth(&site.path, name, &modules, python, trust))
        } else {
            classify_module(&site.path, name, &modules)
        };
        if let Some(kind) = kind {
            strays.push(StrayFile {
                name: name.clone(),
                kind,
            });
        }
    }
    strays
}

fn is_part_of_a_venv(name: &str) -> bool {
    name.starts_with("_virtualenv.") || name == "__pycache__" || name == PTH_FILE
}

/// Returns the module that an entry of site-packages provides, if it can be imported at all.
fn as_module<'a>(site: &Path, name: &'a str) -> Option<(&'a str, Form)> {
    let (module, extension) = name.split_once('.').unwrap_or((name, ""));
    if module.is_empty() || !module.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return None;
    }
    let form = match extension {
        "" if site.join(name).join("__init__.py").is_file() => Form::Package,
        "" if site.join(name).is_dir() => Form::Namespace,
        "py" => Form::Source,
        "pyc" => Form::Bytecode,
        _ if name.ends_with(".so") => Form::Library,
        _ => return None,
    };
    Some((module, form))
}

/// Returns `None` for a file that gets in no package's way.
fn classify_module(site: &Path, name: &str, modules: &OwnedModules) -> Option<StrayKind> {
    let (module, form) = as_module(site, name)?;
    if matches!(module, "sitecustomize" | "usercustomize") {
        return Some(StrayKind::Customization);
    }
    let rightful = modules.get(module)?;
    Some(StrayKind::Module {
        module: module.to_owned(),
        owners: rightful.owners.clone(),
        is_found_first: form < rightful.form,
    })
}

/// A line of code in a `.pth` file can do anything, so only Python can say what it does.
fn classify_pth(
    site: &Path,
    name: &str,
    modules: &OwnedModules,
    python: &Interpreter,
    trust: Trust,
) -> StrayKind {
    if trust == Trust::RunNothing || !has_code(&site.join(name)) {
        return StrayKind::PathList;
    }
    let mut command = Command::new(&python.executable);
    command
        .args([
            "-I",
            "-S",
            "-B",
            "-c",
            include_str!("../../python/pth_effect.py"),
        ])
        .arg(site)
        .arg(name)
        .args(modules.keys());
    let Some(answer) = process::capture_stdout(&mut command, PTH_DEADLINE) else {
        return StrayKind::FatalCode;
    };
    let Some(Ok(names)) = answer
        .lines()
        .last()
        .map(serde_json::from_str::<Vec<String>>)
    else {
        return StrayKind::FatalCode;
    };
    let mut hidden = BTreeMap::new();
    for name in names {
        if let Some(module) = modules.get(name.as_str()) {
            hidden.insert(name, module.owners.clone());
        }
    }
    StrayKind::StartupCode { hidden }
}

/// Python skips a `.pth` file that it cannot read, so such a file has no code.
fn has_code(pth: &Path) -> bool {
    let Ok(bytes) = fs::read(pth) else {
        return false;
    };
    String::from_utf8_lossy(&bytes)
        .lines()
        .any(|line| line.starts_with("import ") || line.starts_with("import\t"))
}
