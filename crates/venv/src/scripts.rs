//! The scripts in a venv's `bin`, each of which names the Python that it starts.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use torchup_base::files;

use crate::venv::Venv;

/// Anything larger in `bin` is a compiled program, not a script.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// The kernel cuts a shebang line off at about this length.
const MAX_SHEBANG_BYTES: usize = 120;
/// This much of a script holds its shebang, even one with the longest of paths.
const HEAD_BYTES: u64 = 8 << 10;
/// pip and uv wrap the interpreter in these where its path is long or has spaces.
const EXEC_START: &str = "#!/bin/sh\n'''exec' ";
const EXEC_END: &str = " \"$0\" \"$@\"\n' '''";
/// In a relocatable venv, this stands for the script's own folder.
const OWN_FOLDER: &str = r#""$(dirname -- "$(realpath -- "$0")")"/"#;

pub struct Script {
    pub path: PathBuf,
    pub text: String,
    shebang: Shebang,
}

struct Shebang {
    python: PathBuf,
    /// The interpreter's options, such as `-E`, with a space before them.
    options: String,
    form: Form,
    /// The offset in the script's text at which the shebang ends.
    end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// The kernel starts Python.
    Plain,
    /// A shell starts Python.
    Exec,
    /// A shell starts the Python that lies beside the script.
    Relocatable,
}

impl Script {
    /// Returns the interpreter that the script names.
    pub fn python(&self) -> &Path {
        &self.shebang.python
    }

    /// Returns the text that a script from elsewhere must have in the `bin` of `venv`.
    pub fn text_in(&self, venv: &Venv, is_relocatable: bool) -> String {
        let Shebang {
            python,
            options,
            form,
            end,
        } = &self.shebang;
        let head = if is_relocatable {
            format!("{EXEC_START}{OWN_FOLDER}'python'{options}{EXEC_END}\n")
        } else if *form == Form::Relocatable
            || python.parent() != Some(&venv.bin())
            || !python.exists()
        {
            shebang_with_options(&venv.python(), options)
        } else {
            return self.text.clone();
        };
        format!("{head}{}", &self.text[*end..])
    }

    /// Returns the script's text with a shebang that starts `python`. The interpreter's options
    /// stay, and a relocatable script stays relocatable.
    pub fn text_for(&self, python: &Path) -> String {
        let options = &self.shebang.options;
        let head =
            if self.shebang.form == Form::Relocatable && python.parent() == self.path.parent() {
                let name = files::name_of(python);
                format!("{EXEC_START}{OWN_FOLDER}'{name}'{options}{EXEC_END}\n")
            } else {
                shebang_with_options(python, options)
            };
        format!("{head}{}", &self.text[self.shebang.end..])
    }
}

/// Returns the scripts of `venv` that start the Python of the venv at `place`.
pub fn starting_python_of(venv: &Venv, place: &Path) -> Vec<Script> {
    let bin = place.join("bin");
    find(&venv.bin(), |shebang| shebang.python.starts_with(&bin))
}

/// Returns the scripts in the folder `bin` that name the Python of any venv, or are relocatable.
pub fn starting_a_venv(bin: &Path, venv: &Venv) -> Vec<Script> {
    find(bin, |shebang| {
        shebang.form == Form::Relocatable || is_in_a_venv(&shebang.python, venv)
    })
}

/// Returns the scripts of `venv` that cannot start, because they name a Python in this or another
/// venv that is not there.
pub fn with_broken_interpreter(venv: &Venv) -> Vec<Script> {
    find(&venv.bin(), |shebang| {
        // The kernel takes the first space for the end of the path.
        let is_cut_at_space =
            shebang.form == Form::Plain && shebang.python.to_string_lossy().contains(' ');
        (is_cut_at_space || !shebang.python.exists()) && is_in_a_venv(&shebang.python, venv)
    })
}

/// A folder that is gone is taken to have been a venv. `/usr/bin/python2` is in none, and a script
/// that asks for it is not meant for this venv's Python.
fn is_in_a_venv(python: &Path, venv: &Venv) -> bool {
    let Some(bin) = python.parent() else {
        return false;
    };
    if !bin.is_absolute() || files::name_of(bin) != "bin" {
        return false;
    }
    bin == venv.bin() || !bin.exists() || bin.with_file_name("pyvenv.cfg").exists()
}

/// Returns the Python scripts in `bin` whose shebang `is_wanted` accepts.
fn find(bin: &Path, is_wanted: impl Fn(&Shebang) -> bool) -> Vec<Script> {
    let mut scripts = Vec::new();
    for path in files::list(bin) {
        if let Some(head) = read_head(&path)
            && let Some(shebang) = parse_shebang(&head, bin)
            && files::name_of(&shebang.python).starts_with("python")
            && is_wanted(&shebang)
            && let Some(text) = read_small_file(&path, MAX_SCRIPT_BYTES)
            && text.is_char_boundary(shebang.end)
        {
            scripts.push(Script {
                path,
                text,
                shebang,
            });
        }
    }
    scripts
}

fn read_head(path: &Path) -> Option<String> {
    if !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    let file = File::open(path).ok()?;
    file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    Some(String::from_utf8_lossy(&head).into_owned())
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
    shebang_with_options(python, "")
}

fn shebang_with_options(python: &Path, options: &str) -> String {
    let python = python.to_string_lossy();
    if python.len() + options.len() < MAX_SHEBANG_BYTES && !python.contains(' ') {
        return format!("#!{python}{options}\n");
    }
    let quoted = python.replace('\'', r#"'"'"'"#);
    format!("{EXEC_START}'{quoted}'{options}{EXEC_END}\n")
}

/// Reads the shebang of a script that lies in the folder `bin`.
fn parse_shebang(text: &str, bin: &Path) -> Option<Shebang> {
    match text.strip_prefix(EXEC_START) {
        Some(rest) => parse_exec_form(rest, bin),
        None => parse_plain_form(text),
    }
}

/// `rest` is the script's text after [`EXEC_START`].
fn parse_exec_form(rest: &str, bin: &Path) -> Option<Shebang> {
    let (command, body) = rest.split_once(EXEC_END)?;
    let mut end = EXEC_START.len() + command.len() + EXEC_END.len();
    // Older releases of pip put no line end here.
    if body.starts_with('\n') {
        end += 1;
    }
    let (form, command) = match command.strip_prefix(OWN_FOLDER) {
        Some(command) => (Form::Relocatable, command),
        None => (Form::Exec, command),
    };
    let words = shlex::split(command)?;
    let (program, options) = words.split_first()?;
    Some(Shebang {
        python: match form {
            Form::Relocatable => bin.join(program),
            Form::Plain | Form::Exec => PathBuf::from(program),
        },
        options: options.iter().flat_map(|option| [" ", option]).collect(),
        form,
        end,
    })
}

fn parse_plain_form(text: &str) -> Option<Shebang> {
    let (line, _) = text.split_once('\n')?;
    let mut command = line.strip_prefix("#!")?.trim();
    for launcher in ["/usr/bin/env -S ", "/usr/bin/env "] {
        command = command.strip_prefix(launcher).unwrap_or(command);
    }
    // The path may hold spaces, so the options are looked for only after the interpreter's name.
    let name_start = command.find("/bin/python")?;
    let path_end = match command[name_start..].find(char::is_whitespace) {
        Some(offset) => name_start + offset,
        None => command.len(),
    };
    let (python, options) = command.split_at(path_end);
    // In `#!/usr/bin/nice /v/bin/python`, the kernel starts another program.
    if python.contains(" /") {
        return None;
    }
    Some(Shebang {
        python: python.into(),
        options: options.to_owned(),
        form: Form::Plain,
        end: line.len() + 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(text: String) -> Script {
        Script {
            shebang: parse_shebang(&text, Path::new("/v/bin")).unwrap(),
            path: "/v/bin/tool".into(),
            text,
        }
    }

    #[test]
    fn a_shebang_reads_back() {
        for python in ["/v/bin/python", "/my venv/it's/bin/python"] {
            let script = script(shebang(Path::new(python)) + "import x\n");
            assert_eq!(script.shebang.python, Path::new(python));
            assert_eq!(&script.text[script.shebang.end..], "import x\n");
        }
    }

    #[test]
    fn a_new_shebang_keeps_the_options() {
        for head in [
            "#! /old/bin/python3.9 -E",
            "#!/usr/bin/env -S /old/bin/python3.9 -E",
        ] {
            let script = script(format!("{head}\nimport x\n"));
            assert_eq!(script.shebang.python, Path::new("/old/bin/python3.9"));
            let text = script.text_for(Path::new("/v/bin/python"));
            assert_eq!(text, "#!/v/bin/python -E\nimport x\n");
        }
    }

    #[test]
    fn a_relocatable_script_stays_relocatable() {
        let script = script(format!(
            "{EXEC_START}{OWN_FOLDER}'python3.9'{EXEC_END}\nimport x\n"
        ));
        assert_eq!(script.shebang.python, Path::new("/v/bin/python3.9"));
        assert_eq!(
            script.text_for(Path::new("/v/bin/python")),
            script.text.replace("python3.9", "python")
        );
    }
}
