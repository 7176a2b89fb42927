//! Recognises the files that must not leave this machine unless the user names them.

use std::fs;
use std::path::Path;

use torchup_base::files;
use torchup_base::secrets::{has_login_in_url, has_real_credential};

/// Files with these names hold credentials, whatever their content looks like.
const SECRET_FILES: [&str; 10] = [
    ".env",
    ".envrc",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    "credentials.json",
    "kaggle.json",
    "secrets.toml",
];
const SECRET_FOLDERS: [&str; 5] = [".aws", ".docker", ".gnupg", ".kube", ".ssh"];
const SECRET_EXTENSIONS: [&str; 4] = ["env", "key", "p12", "pfx"];
/// A file such as `.env.example` only shows which variables there are.
const EXAMPLE_EXTENSIONS: [&str; 4] = ["dist", "example", "sample", "template"];
/// A larger file is data, and reading it twice would slow the sending down.
const MAX_SCANNED_BYTES: u64 = 4 << 20;

/// Says whether a file holds a credential, going by its name and its content.
///
/// `is_definition` says whether torchup itself reads the file.
pub(super) fn holds_credential(path: &Path, is_definition: bool) -> bool {
    if has_secret_name(path) {
        return true;
    }
    if !path
        .metadata()
        .is_ok_and(|file| file.len() <= MAX_SCANNED_BYTES)
    {
        return false;
    }
    let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    if text.contains('\0') {
        return false;
    }
    // Source code and manuals show logins as examples. In a file that torchup reads, a login is real.
    has_real_credential(&text) || (is_definition && has_login_in_url(&text))
}

fn has_secret_name(path: &Path) -> bool {
    let name = files::name_of(path);
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    if EXAMPLE_EXTENSIONS.contains(&extension) {
        return false;
    }
    let folder = path.parent().map_or("", files::name_of);
    SECRET_FILES.contains(&name)
        || name.starts_with(".env.")
        || SECRET_EXTENSIONS.contains(&extension)
        || SECRET_FOLDERS.contains(&folder)
}
