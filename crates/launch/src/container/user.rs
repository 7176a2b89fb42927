//! Makes the user known inside an image that has no account for them.

use std::fs;
use std::path::PathBuf;

use rustix::process::{getegid, geteuid, getgroups};
use torchup_base::{Settings, files};

/// Returns a name for the user that can stand in a line of `/etc/passwd`.
pub(super) fn name(settings: &Settings) -> &str {
    match settings.text("USER") {
        Some(name) if !name.contains([':', '\n']) => name,
        _ if geteuid().is_root() => "root",
        _ => "user",
    }
}

/// Returns the arguments that make Docker or Podman run as this user, with this user's groups.
pub(super) fn id_flags() -> Vec<String> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    let mut flags = vec![format!("--user={user}:{group}")];
    // If the other groups cannot be listed, the container still works with the primary one.
    for group in getgroups().unwrap_or_default() {
        flags.push(format!("--group-add={}", group.as_raw()));
    }
    flags
}

/// Writes a file to mount as `/etc/passwd`, because ssh and git refuse a user who is not in it.
///
/// Returns `None` for root, whom every image knows. It also does so if the file cannot be written,
/// since most commands work without it.
pub(super) fn write_passwd_file(settings: &Settings) -> Option<PathBuf> {
    if geteuid().is_root() {
        return None;
    }
    let contents = format!(
        "root:x:0:0::/root:/bin/sh\n{}:x:{}:{}::{}:/bin/sh\n",
        name(settings),
        geteuid().as_raw(),
        getegid().as_raw(),
        settings.home().display()
    );
    let file = settings.cache_dir().join("shell/passwd");
    let is_current = fs::read_to_string(&file).is_ok_and(|existing| existing == contents);
    if !is_current {
        files::write_atomically(&file, contents.as_bytes()).ok()?;
    }
    Some(file)
}
