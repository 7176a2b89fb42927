//! Gives programs their run bit back, and keeps the list of the files that should have one.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use torchup_base::text::some_of;
use torchup_base::{IoContext, Result, files};
use torchup_venv::audit::KnownPrograms;

use super::context::ApplyContext;

pub(super) fn restore(programs: &[PathBuf]) -> Result<String> {
    for path in programs {
        let metadata = path.metadata().or_could_not("read", path)?;
        let mode = metadata.permissions().mode();
        // The owner may run it, and so may whoever may read it.
        let runnable = mode | 0o100 | ((mode & 0o044) >> 2);
        if fs::set_permissions(path, Permissions::from_mode(runnable)).is_err() {
            // Only a file's owner can change its mode, but in a shared venv others can replace it.
            let contents = fs::read(path).or_could_not("read", path)?;
            files::write_program_atomically(path, &contents)?;
        }
    }
    let names = programs.iter().map(|path| files::name_of(path));
    Ok(format!("made {} executable", some_of(names, 4, ", ")))
}

/// Writes down which files are programs now, because no RECORD says so.
pub(super) fn write_list(context: &ApplyContext) -> Result<()> {
    let snapshot = context.snapshot;
    let text = KnownPrograms::text_for(&snapshot.site.path, &snapshot.audit.records);
    context
        .transaction
        .write_file(&snapshot.venv.programs_file(), text.as_bytes())
}
