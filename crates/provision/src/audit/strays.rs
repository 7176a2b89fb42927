//! Files in site-packages that no package owns and that can change what an import finds.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use torchup_base::{process, text};

use crate::inherit::links::PTH_FILE;
use crate::job::Job;
use crate::site::Dist;
use crate::site::record::Entry;

pub(crate) struct Stray {
    pub(crate) name: String,
    /// The end of a sentence about it.
    pub(crate) effect: String,
    /// It keeps one of the profile's packages from being imported.
    pub(crate) breaks: bool,
}

/// The forms of a top-level module. Python takes the first that it finds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Package,
    Library,
    Source,
    Bytecode,
    Namespace,
}

pub(super) fn find(job: &Job, records: &[Vec<Entry>]) -> Vec<Stray> {
    let site = job.site();
    let mut owners: BTreeMap<&str, &Dist> = BTreeMap::new();
    for (dist, entries) in site.dists.iter().zip(records) {
        let mut tops: Vec<_> = entries
            .iter()
            .map(|entry| entry.path.split('/').next().unwrap_or_default())
            .collect();
        tops.dedup();
        for top in tops {
            if job.needs().managed.contains(&dist.name) || !owners.contains_key(top) {
                owners.insert(top, dist);
            }
        }
    }
    let is_stray = |name: &&String| {
        !owners.contains_key(name.as_str())
            && !name.starts_with("_virtualenv.")
            && *name != "__pycache__"
            && *name != PTH_FILE
    };
    let names: Vec<_> = site.entries.iter().filter(is_stray).collect();
    // Where a RECORD is unreadable, its files would all look stray.
    if names.is_empty() || records.iter().any(Vec::is_empty) {
        return Vec::new();
    }
    let modules: BTreeMap<_, _> = owners
        .iter()
        .filter_map(|(top, dist)| {
            module_of(&site.path, top).map(|(module, form)| (module, (form, *dist)))
        })
        .collect();
    let managed: HashSet<_> = modules
        .iter()
        .filter(|(_, (_, dist))| job.needs().managed.contains(&dist.name))
        .map(|(&module, _)| module)
        .collect();
    let judge = |name: &String| {
        if name.ends_with(".pth") {
            return Some(judge_pth(job, name, &managed));
        }
        let (module, form) = module_of(&site.path, name)?;
        if matches!(module, "sitecustomize" | "usercustomize") {
            return Some(("runs at every start of Python".into(), false));
        }
        let &(rightful, dist) = modules.get(module)?;
        Some(if form < rightful {
            (
                format!("shadows `{module}` of {}", dist.name),
                managed.contains(module),
            )
        } else {
            (
                format!(
                    "has the name of `{module}` of {}, which Python finds first",
                    dist.name
                ),
                false,
            )
        })
    };
    names
        .into_iter()
        .filter_map(|name| {
            judge(name).map(|(effect, breaks)| Stray {
                name: name.clone(),
                effect,
                breaks,
            })
        })
        .collect()
}

fn module_of<'a>(site: &Path, name: &'a str) -> Option<(&'a str, Form)> {
    let (module, rest) = name.split_once('.').unwrap_or((name, ""));
    let form = match rest {
        "" if site.join(name).join("__init__.py").is_file() => Form::Package,
        "" if site.join(name).is_dir() => Form::Namespace,
        "py" => Form::Source,
        "pyc" => Form::Bytecode,
        _ if name.ends_with(".so") => Form::Library,
        _ => return None,
    };
    (!module.is_empty() && module.chars().all(|c| c.is_alphanumeric() || c == '_'))
        .then_some((module, form))
}

/// A line of code in a `.pth` file can do anything, so only Python can say what it does.
fn judge_pth(job: &Job, name: &str, managed: &HashSet<&str>) -> (String, bool) {
    let site = &job.site().path;
    let content =
        String::from_utf8_lossy(&std::fs::read(site.join(name)).unwrap_or_default()).into_owned();
    let runs_code = content
        .lines()
        .any(|line| line.starts_with("import ") || line.starts_with("import\t"));
    let Some(python) = job.python.as_ref().filter(|_| runs_code && !job.is_survey) else {
        return ("adds to the end of sys.path".into(), false);
    };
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
        .args(managed);
    let answer = process::capture_stdout(&mut command, Duration::from_secs(60));
    match answer.and_then(|answer| serde_json::from_str::<Vec<String>>(answer.lines().last()?).ok())
    {
        Some(hidden) if hidden.is_empty() => ("runs code at every start of Python".into(), false),
        Some(mut hidden) => {
            hidden.sort();
            (
                format!(
                    "shadows {}",
                    text::some_of(hidden.iter().map(|module| format!("`{module}`")), 3, ", ")
                ),
                true,
            )
        }
        None => ("keeps Python from starting".into(), true),
    }
}
