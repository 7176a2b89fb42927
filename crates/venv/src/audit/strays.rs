//! Finds the files in site-packages that no package owns and that can change what an import finds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pep508_rs::PackageName;
use torchup_base::process;

use super::modules::{Form, form_of, module_name};
use super::options::Trust;
use crate::interpreter::Interpreter;
use crate::links::{PIP_PTH_FILE, PTH_FILE};
use crate::site::Site;
use crate::site::record::Entry;

const PTH_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct StrayFile {
    /// Its path, relative to site-packages.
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
    /// It is a `.pth` file whose code raises an error, after which Python carries on.
    FailingCode,
    /// It is `sitecustomize` or `usercustomize`.
    Customization,
    /// It has the name of a module that these packages own.
    Module {
        module: String,
        owners: Vec<PackageName>,
        is_found_first: bool,
    },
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
        .filter(|name| !owners.contains_key(name.as_str()) && !is_part_of_a_venv(&site.path, name))
        .collect();
    if unowned.is_empty() {
        return Vec::new();
    }

    let mut modules = OwnedModules::new();
    for (top_level, owners) in owners {
        let Some(form) = form_of(&site.path, top_level, python) else {
            continue;
        };
        // A package may ship a module both compiled and as source, and Python takes the first.
        let module = module_name(top_level);
        if modules.get(module).is_none_or(|other| form < other.form) {
            modules.insert(module, OwnedModule { form, owners });
        }
    }
    let mut strays = Vec::new();
    for name in unowned {
        let kind = if name.ends_with(".pth") {
            Some(classify_pth(&site.path, name, &modules, python, trust))
        } else {
            classify_module(&site.path, name, &modules, python)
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

fn is_part_of_a_venv(site: &Path, name: &str) -> bool {
    if name != "_virtualenv.pth" {
        return name.starts_with("_virtualenv.")
            || name == "__pycache__"
            || name == PTH_FILE
            || name == PIP_PTH_FILE;
    }
    // No RECORD lists this file, so one that is not as uv and virtualenv write it is examined.
    let text = fs::read_to_string(site.join(name)).unwrap_or_default();
    text.trim() == "import _virtualenv" && site.join("_virtualenv.py").is_file()
}

/// Returns `None` for a file that gets in no package's way.
fn classify_module(
    site: &Path,
    name: &str,
    modules: &OwnedModules,
    python: &Interpreter,
) -> Option<StrayKind> {
    let form = form_of(site, name, python)?;
    let module = module_name(name);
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
    // Python skips a `.pth` file that it cannot read.
    let bytes = fs::read(site.join(name)).unwrap_or_default();
    match (str::from_utf8(&bytes), trust) {
        (Ok(text), _) if !has_code(text) => return StrayKind::PathList,
        // Python cannot decode this one. Newer releases skip a file whose name starts with a dot.
        (Err(_), Trust::RunNothing) if !name.starts_with('.') => return StrayKind::FatalCode,
        (_, Trust::RunNothing) => return StrayKind::PathList,
        (_, Trust::RunPthFiles) => {}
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
    let finished = match process::capture(&mut command, PTH_DEADLINE) {
        Ok(finished) if finished.succeeded() => finished,
        _ => return StrayKind::FatalCode,
    };
    let Some(Ok(names)) = finished
        .stdout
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
    if hidden.is_empty() && finished.mentions("Error processing line") {
        return StrayKind::FailingCode;
    }
    StrayKind::StartupCode { hidden }
}

fn has_code(pth_text: &str) -> bool {
    pth_text
        .lines()
        .any(|line| line.starts_with("import ") || line.starts_with("import\t"))
}
