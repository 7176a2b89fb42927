//! Writes the files that describe a venv: its receipt, and a package's RECORD.

use std::path::Path;

use torchup_base::{IoContext, Result, files};
use torchup_venv::Receipt;
use torchup_venv::site::record::{self, Entry};

use super::context::ApplyContext;

/// Also writes a copy of the spec's lock, by which a plain `up` later repairs the venv.
pub(super) fn write_receipt(context: &ApplyContext, receipt: &Receipt) -> Result<()> {
    let ApplyContext {
        spec, transaction, ..
    } = context;
    if let Some(lock) = spec.lock() {
        let text = lock.with_absolute_paths().to_toml()?;
        transaction.write_file(&spec.venv.pylock_copy(), text.as_bytes())?;
    }
    if spec.venv.is_in_project() {
        transaction.write_file(&spec.venv.project_mark(), b"")?;
    }
    transaction.write_file(&spec.venv.receipt_file(), receipt.to_json()?.as_bytes())
}

pub(super) fn write_record(dist_info: &Path, entries: &[Entry]) -> Result<()> {
    let path = dist_info.join("RECORD");
    files::write_atomically(
        &path,
        &record::to_bytes(entries).or_could_not("write", &path)?,
    )
}
