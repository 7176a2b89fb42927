//! Refuses to make or unpack a bundle that would not fit the disk.

use std::path::Path;

use torchup_base::text::human_bytes;
use torchup_base::{Error, ErrorKind, Result};
use torchup_host::resources;

/// Fails if `folder` has no room for `bytes` more. `alternative` completes "free some space, or …".
pub(super) fn require_space(folder: &Path, bytes: u64, alternative: &str) -> Result<()> {
    match resources::disk(folder) {
        Some(disk) if disk.free_bytes < bytes => Err(Error::new(
            ErrorKind::DiskFull,
            format!(
                "the bundle needs {} more in {}, and {} is free",
                human_bytes(bytes),
                folder.display(),
                human_bytes(disk.free_bytes)
            ),
            format!("free some space there, or {alternative}"),
        )),
        _ => Ok(()),
    }
}
