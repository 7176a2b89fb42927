//! The scripts in a venv's `bin`, each of which names the Python that it starts.

use std::fs;
use std::path::{Path, PathBuf};

use torchup_base::files;

use crate::venv::Venv;

/// Anything larger in `bin` is a compiled program, not a script.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// The kernel cuts a shebang line off at about this length.
const MAX_SHEBANG_BYTES: usize = 120;
/// pip and uv wrap the interpreter in these where its path is long or has spaces.
const EXEC_START: &str = "#!/bin/sh\n'''exec' ";
const EXEC_END: &str = " \"$0\" \"$@\"\n' '''\n";

pub struct Script {
    pub path: PathBuf,
    pub text: String,
    /// The offset in `text` at which the shebang ends.
    body_start: usize,
}

impl Script {
    /// Returns the script's text with a shebang that starts `python`.
    pub fn text_for(&self, python: &Path) -> String {
        format!("{}{}", shebang(python), &self.text[self.body_start..])
    }
}

/// Returns the scripts of `venv` that start the Python of the venv at `place`.
pub fn starting_python_of(venv: &Venv, place: &Path) -> Vec<Script> {
    let mut scripts = Vec::new();
    for path in files::list(&venv.bin()) {
        let Some(text) = read_small_file(&path, MAX_SCRIPT_BYTES) else {
            continue;
        };
        let Some((python, body_start)) = parse_shebang(&text) else {
            continue;
        };
        if python.starts_with(place.join("bin")) && files::name_of(&python).starts_with("python") {
            scripts.push(Script {
                path,
                text,
                body_start,
            });
        }
    }
    scripts
}

/// Returns the text of a regular file. A link, a larger file or a binary gives `None`.
pub(crate) fn read_small_file(path: &Path, max_bytes: u64) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() > max_bytes {
        return None;
    }
    fs::read_to_string(path).ok()
}

/// Returns the lines that make a script start `python`, as pip and uv write them.
pub fn shebang(python: &Path) -> String {
    let python = python.to_string_lossy();
    if python.len() < MAX_SHEBANG_BYTES && !python.contains(' ') {
        return format!("#!{python}\n");
    }
    let quoted = python.replace('\'', r#"'"'"'"#);
    format!("{EXEC_START}'{quoted}'{EXEC_END}")
}

/// Returns the interpreter that a script names, and the offset at which its shebang ends.
fn parse_shebang(text: &str) -> Option<(PathBuf, usize)> {
    if let Some(rest) = text.strip_prefix(EXEC_START) {
        let (quoted, _) = rest.split_once(EXEC_END)?;
        let python = shlex::split(quoted)?.pop()?;
        let end = EXEC_START.len() + quoted.len() + EXEC_END.len();
        return Some((python.into(), end));
    }
    let (line, _) = text.split_once('\n')?;
    Some((line.strip_prefix("#!")?.into(), line.len() + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_reads_back() {
        for python in ["/v/bin/python", "/my venv/it's/bin/python"] {
            let text = shebang(Path::new(python)) + "import x\n";
            let (found, end) = parse_shebang(&text).unwrap();
            assert_eq!(found, Path::new(python));
            assert_eq!(&text[end..], "import x\n");
        }
    }
}
