//! Which file Python takes for a module, where several in one folder have its name.

use std::path::Path;

use torchup_base::files;

use crate::interpreter::Interpreter;

/// The forms of a module, in the order in which Python looks for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    Package,
    LibraryForThisPython,
    StableAbiLibrary,
    UntaggedLibrary,
    Source,
    Bytecode,
    Namespace,
}

/// Returns the name of the module that a file or a folder would provide.
pub(super) fn module_name(name: &str) -> &str {
    match name.split_once('.') {
        Some((module, _)) => module,
        None => name,
    }
}

/// Returns the form in which the entry `name` of `folder` provides a module, if `python` can
/// import it at all.
pub(super) fn form_of(folder: &Path, name: &str, python: &Interpreter) -> Option<Form> {
    let module = module_name(name);
    if module.is_empty() || !module.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return None;
    }
    if module != name {
        return form_of_file(name, python);
    }
    let path = folder.join(name);
    if has_init_file(&path, python) {
        Some(Form::Package)
    } else if path.is_dir() {
        Some(Form::Namespace)
    } else {
        None
    }
}

fn form_of_file(name: &str, python: &Interpreter) -> Option<Form> {
    let (_, extension) = name.split_once('.')?;
    match extension {
        "py" => Some(Form::Source),
        "pyc" => Some(Form::Bytecode),
        "so" => Some(Form::UntaggedLibrary),
        "abi3.so" => Some(Form::StableAbiLibrary),
        _ => {
            let threading = if python.free_threaded { "t" } else { "" };
            let tag = format!("cpython-3{}{threading}-", python.minor());
            if extension.starts_with(&tag) && extension.ends_with(".so") {
                Some(Form::LibraryForThisPython)
            } else {
                None
            }
        }
    }
}

fn has_init_file(folder: &Path, python: &Interpreter) -> bool {
    if folder.join("__init__.py").is_file() {
        return true;
    }
    files::list(folder).iter().any(|file| {
        let name = files::name_of(file);
        module_name(name) == "__init__" && form_of_file(name, python).is_some()
    })
}
