//! Finds the Python processes that run from a venv. Only Linux shows them, in `/proc`.

use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::files;
use torchup_base::text::some_of;
use torchup_venv::Venv;

/// A warning quotes at most this much of a command line.
const MAX_COMMAND_CHARS: usize = 60;

/// Returns a warning if a process that this user can see is using the venv.
pub(crate) fn warning(venv: &Venv) -> Option<String> {
    let bin = venv.bin().canonicalize().ok()?;
    let mut users = Vec::new();
    for process in files::list(Path::new("/proc")) {
        let Ok(pid) = files::name_of(&process).parse::<u32>() else {
            continue;
        };
        let words = read_words(&process.join("cmdline"));
        if let Some(program) = words.first()
            && runs_python_of(&process, program, &bin)
        {
            let mut command = vec![files::name_of(Path::new(program))];
            command.extend(words[1..].iter().flat_map(|word| word.split_whitespace()));
            // The masking comes first, because a secret that was cut short would not be recognised.
            let command: String = torchup_base::redact(&command.join(" "))
                .chars()
                .take(MAX_COMMAND_CHARS)
                .collect();
            users.push(format!("process {pid} ({command})"));
        }
    }
    if users.is_empty() {
        return None;
    }
    Some(format!(
        "this venv is in use by {}; a running program may fail at its next import",
        some_of(users, 3, ", ")
    ))
}

/// A venv's Python is a link, so only the name that a process was started by tells its venv.
fn runs_python_of(process: &Path, program: &str, bin: &Path) -> bool {
    if !files::name_of(Path::new(program)).starts_with("python") {
        return false;
    }
    let path = if program.contains('/') {
        Some(process.join("cwd").join(program))
    } else {
        find_on_path_of(process, program)
    };
    let folder = path.and_then(|path| path.parent()?.canonicalize().ok());
    folder.as_deref() == Some(bin)
}

fn find_on_path_of(process: &Path, program: &str) -> Option<PathBuf> {
    let variables = read_words(&process.join("environ"));
    let path = variables
        .iter()
        .find_map(|variable| variable.strip_prefix("PATH="))?;
    std::env::split_paths(path)
        .map(|folder| folder.join(program))
        .find(|file| file.symlink_metadata().is_ok())
}

/// A process that has ended, or that is another user's, gives no words.
fn read_words(file: &Path) -> Vec<String> {
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .split_terminator('\0')
        .map(str::to_owned)
        .collect()
}
