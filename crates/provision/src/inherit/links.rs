//! What ties a venv to the environment that it inherits: one `.pth` file, and a launcher for each of its programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use torchup_base::files;

use super::Base;
use crate::job::Job;
use crate::venv::moved;

/// Python reads these files in order of name, and the venv's editable installs must come first.
pub(crate) const PTH_FILE: &str = "zz_torchup_inherit.pth";
const LAUNCHER_MARK: &str = "# torchup: starts an inherited program with this venv's Python.\n";
const MAX_LAUNCHER_BYTES: u64 = 4096;

/// Its first line says whose torch it is, so that a change shows.
pub(crate) fn pth_text(base: &Base) -> String {
    let lines = base.folders.iter().map(|folder| {
        format!(
            "import site; site.addsitedir({})\n",
            literal(&folder.to_string_lossy())
        )
    });
    format!(
        "# torch {}\n{}",
        base.torch.version,
        lines.collect::<String>()
    )
}

/// The launchers to write, and with `None` those to remove.
/// The image's own `torchrun` would start the image's Python, which does not see the venv.
pub(crate) fn launcher_changes(job: &Job) -> BTreeMap<PathBuf, Option<String>> {
    let (bin, scripts) = (
        job.venv().bin(),
        job.base.as_ref().map(|base| &base.scripts),
    );
    let text_of = |name: &str| {
        let (_, entry) = scripts?.get(name)?;
        Some(format!(
            "{}{LAUNCHER_MARK}import sys\nfrom importlib.metadata import EntryPoint\n\n\
             if __name__ == \"__main__\":\n    sys.exit(EntryPoint({}, {}, \"console_scripts\").load()())\n",
            moved::shebang(&job.venv().python()),
            literal(name),
            literal(entry),
        ))
    };
    let mut changes = BTreeMap::new();
    for (file, text) in files::list(&bin)
        .into_iter()
        .filter_map(|file| Some((file.clone(), launcher_in(&file)?)))
    {
        let wanted = text_of(files::name_of(&file));
        if wanted.as_ref() != Some(&text) || which::which(&file).is_err() {
            changes.insert(file, wanted);
        }
    }
    for (name, (package, _)) in scripts.into_iter().flatten() {
        let file = bin.join(name);
        // Where the venv has its own copy of the package, a missing script is damage for the audit.
        if files::name_of(&file) == name
            && file.symlink_metadata().is_err()
            && job.site().get(package).is_none()
        {
            changes.insert(file, text_of(name));
        }
    }
    changes
}

fn launcher_in(file: &Path) -> Option<String> {
    file.symlink_metadata()
        .ok()
        .filter(|found| found.is_file() && found.len() < MAX_LAUNCHER_BYTES)?;
    std::fs::read_to_string(file)
        .ok()
        .filter(|text| text.contains(LAUNCHER_MARK))
}

/// A Python string in ASCII, since a `.pth` file is read in the locale's encoding.
fn literal(text: &str) -> String {
    let escape = |c: char| match c {
        ' '..='~' if c != '"' && c != '\\' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
