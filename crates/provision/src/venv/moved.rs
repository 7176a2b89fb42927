//! A venv that was moved or copied: its scripts still start the Python of the old place.

use std::path::{Path, PathBuf};

use torchup_base::{Result, digest, files};

use crate::Venv;
use crate::job::Job;
use crate::site::record;

/// Anything larger in `bin` is a program, not a script.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// The old place, if `activate` or any script still names it.
pub(crate) fn former_place(job: &Job) -> Option<PathBuf> {
    let venv = job.venv();
    let is_elsewhere = |place: &PathBuf| {
        place != venv.path() && place.canonicalize().ok() != venv.path().canonicalize().ok()
    };
    let recorded = job
        .receipt
        .as_ref()
        .map(|receipt| receipt.venv.clone())
        .filter(is_elsewhere);
    place_in_activate(venv)
        .filter(is_elsewhere)
        .or(recorded.filter(|old| !scripts_naming(venv, old).is_empty()))
}

/// Rewrites the scripts in place, so that a move needs no package and no network.
pub(crate) fn repoint_scripts(job: &Job, old: &Path) -> Result<()> {
    for (script, text, body_start) in scripts_naming(job.venv(), old) {
        let new_text = format!("{}{}", shebang(&job.venv().python()), &text[body_start..]);
        files::write_program_atomically(&script, new_text.as_bytes())?;
        let row = format!("../../../bin/{}", files::name_of(&script));
        let before = digest::of_bytes(text.as_bytes());
        for dist in &job.site().dists {
            // A script that was edited keeps its old row, so that the audit still reports it.
            let Ok(mut entries) = record::read(&dist.folder) else {
                continue;
            };
            if let Some(entry) = entries
                .iter_mut()
                .find(|entry| entry.path == row && entry.sha256 == Some(before))
            {
                entry.sha256 = Some(digest::of_bytes(new_text.as_bytes()));
                entry.size = Some(new_text.len() as u64);
                record::write(&dist.folder, &entries)?;
            }
        }
    }
    Ok(())
}

fn place_in_activate(venv: &Venv) -> Option<PathBuf> {
    let activate = std::fs::read_to_string(venv.bin().join("activate")).ok()?;
    let mut values = activate.lines().filter_map(|line| {
        line.trim()
            .trim_start_matches("export ")
            .strip_prefix("VIRTUAL_ENV=")
    });
    values
        .find_map(|value| {
            shlex::split(value)?
                .into_iter()
                .next()
                .filter(|path| path.starts_with('/'))
        })
        .map(Into::into)
}

/// Each script that starts the Python in `place`: its path, its text, and where its shebang ends.
fn scripts_naming(venv: &Venv, place: &Path) -> Vec<(PathBuf, String, usize)> {
    let read = |script: PathBuf| {
        script
            .symlink_metadata()
            .ok()
            .filter(|found| found.is_file() && found.len() <= MAX_SCRIPT_BYTES)?;
        let text = std::fs::read_to_string(&script).ok()?;
        let (python, end) = parse_shebang(&text)?;
        (python.starts_with(place.join("bin")) && files::name_of(&python).starts_with("python"))
            .then_some((script, text, end))
    };
    files::list(&venv.bin())
        .into_iter()
        .filter_map(read)
        .collect()
}

const EXEC_START: &str = "#!/bin/sh\n'''exec' ";
const EXEC_END: &str = " \"$0\" \"$@\"\n' '''\n";

/// pip and uv write a plain shebang, or three lines for `sh` where the path is long or has spaces.
fn parse_shebang(text: &str) -> Option<(PathBuf, usize)> {
    if let Some(rest) = text.strip_prefix(EXEC_START) {
        let (quoted, _) = rest.split_once(EXEC_END)?;
        return Some((
            shlex::split(quoted)?.pop()?.into(),
            EXEC_START.len() + quoted.len() + EXEC_END.len(),
        ));
    }
    let (line, _) = text.split_once('\n')?;
    Some((line.strip_prefix("#!")?.into(), line.len() + 1))
}

pub(crate) fn shebang(python: &Path) -> String {
    const KERNEL_LIMIT: usize = 120;
    let python = python.to_string_lossy();
    if python.len() < KERNEL_LIMIT && !python.contains(' ') {
        return format!("#!{python}\n");
    }
    format!(
        "{EXEC_START}'{}'{EXEC_END}",
        python.replace('\'', r#"'"'"'"#)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_reads_back() {
        for python in ["/v/bin/python", "/my venv/it's/bin/python"] {
            let text = shebang(Path::new(python)) + "import x\n";
            let (found, end) = parse_shebang(&text).unwrap();
            assert_eq!(
                (found.to_str().unwrap(), &text[end..]),
                (python, "import x\n")
            );
        }
    }
}
