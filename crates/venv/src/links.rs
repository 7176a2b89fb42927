//! What ties a venv to an environment that it inherits: one `.pth` file, and a launcher for each
//! inherited program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use torchup_base::files;

use crate::base_env::{BaseEnv, ConsoleScript};
use crate::scripts;
use crate::site::Site;
use crate::venv::Venv;

/// Python reads `.pth` files in order of name, and the venv's editable installs must come first.
pub const PTH_FILE: &str = "zz_torchup_inherit.pth";
/// This leads to the stand-in for pip, which must come after any pip that is inherited.
pub const PIP_PTH_FILE: &str = "zz_torchup_pip.pth";

const PTH_HEADER: &str = "# torch ";
const LAUNCHER_MARK: &str = "# torchup: starts an inherited program with this venv's Python.\n";
const MAX_LAUNCHER_BYTES: u64 = 4096;

/// The ties as they are on disk.
#[derive(Clone, Default)]
pub struct Links {
    /// The text of [`PTH_FILE`], if it is there.
    pub pth: Option<String>,
    /// The launchers that torchup has written into `bin`, by name.
    pub launchers: BTreeMap<String, Launcher>,
    /// The names of everything in `bin`.
    pub programs: BTreeSet<String>,
    /// What Python would import as torch although no package owns it.
    pub loose_torch: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Launcher {
    pub text: String,
    pub is_executable: bool,
}

impl Links {
    pub(crate) fn read(venv: &Venv, site: Option<&Site>) -> Self {
        let mut links = Self::default();
        for file in files::list(&venv.bin()) {
            let name = files::name_of(&file).to_owned();
            if let Some(text) = scripts::read_small_file(&file, MAX_LAUNCHER_BYTES)
                && text.contains(LAUNCHER_MARK)
            {
                let is_executable = rustix::fs::access(&file, Access::EXEC_OK).is_ok();
                links.launchers.insert(
                    name.clone(),
                    Launcher {
                        text,
                        is_executable,
                    },
                );
            }
            links.programs.insert(name);
        }

        let Some(site) = site else { return links };
        links.pth = fs::read_to_string(site.path.join(PTH_FILE)).ok();
        if site.torch.is_none() {
            if site.path.join("torch/__init__.py").is_file() {
                links.loose_torch.push(site.path.join("torch"));
            }
            if site.path.join("torch.py").is_file() {
                links.loose_torch.push(site.path.join("torch.py"));
            }
        }
        links
    }

    /// Returns the version of torch that the `.pth` file was written for.
    pub fn torch_version(&self) -> Option<&str> {
        self.pth.as_ref()?.lines().next()?.strip_prefix(PTH_HEADER)
    }
}

/// Returns the text of [`PTH_FILE`]. Its first line names the torch, so that a change shows.
pub fn pth_text(base: &BaseEnv) -> String {
    let mut text = format!("{PTH_HEADER}{}\n", base.torch.version);
    for folder in &base.folders {
        let folder = python_string(&folder.to_string_lossy());
        text += &format!("import site; site.addsitedir({folder})\n");
    }
    text
}

/// Returns a script that runs an inherited program with `python`. An image's own `torchrun` would
/// start the image's Python, which does not see the venv.
pub fn launcher_text(python: &Path, name: &str, script: &ConsoleScript) -> String {
    format!(
        "{shebang}{LAUNCHER_MARK}import sys\n\
         from importlib.metadata import EntryPoint\n\n\
         if __name__ == \"__main__\":\n    \
         sys.exit(EntryPoint({name}, {entry_point}, \"console_scripts\").load()())\n",
        shebang = scripts::shebang(python),
        name = python_string(name),
        entry_point = python_string(&script.entry_point),
    )
}

/// Says whether `text` is a launcher or the `.pth` file with no line of anyone else's in it.
pub fn is_unedited(text: &str) -> bool {
    const LINE_STARTS: [&str; 10] = [
        "#!",
        "'''exec' ",
        "' '''",
        PTH_HEADER,
        "import site; site.addsitedir(",
        LAUNCHER_MARK,
        "import sys\n",
        "from importlib.metadata import EntryPoint\n",
        "if __name__ == \"__main__\":\n",
        "    sys.exit(EntryPoint(",
    ];
    let is_ours = text.starts_with(PTH_HEADER) || text.contains(LAUNCHER_MARK);
    let mut lines = text.split_inclusive('\n');
    is_ours
        && lines.all(|line| line == "\n" || LINE_STARTS.iter().any(|start| line.starts_with(start)))
}

/// Quotes text for Python in ASCII, because a `.pth` file is read in the locale's encoding.
fn python_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        if (' '..='~').contains(&c) && c != '"' && c != '\\' {
            quoted.push(c);
        } else {
            quoted += &format!("\\U{:08x}", u32::from(c));
        }
    }
    quoted.push('"');
    quoted
}
