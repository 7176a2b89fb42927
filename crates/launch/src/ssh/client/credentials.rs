//! Recognises the files that must not leave this machine unless the user names them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use torchup_base::files;
use torchup_base::secrets::{has_login_in_url, has_real_credential};
use torchup_base::text::shell_word;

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
/// A zero byte within this many marks a binary file, as it does for git.
const SNIFFED_BYTES: u64 = 8000;

/// Says whether a file holds a credential, going by its name and its content.
///
/// `is_definition` says whether torchup itself reads the file.
pub(super) fn holds_credential(path: &Path, is_definition: bool) -> bool {
    if has_secret_name(path) {
        return true;
    }
    // A file that cannot be read gets its error when it is sent.
    let Ok(Some(text)) = read_small_text(path) else {
        return false;
    };
    // Source code and manuals show logins as examples. In a file that torchup reads, a login is real.
    has_real_credential(&text) || (is_definition && has_login_in_url(&text))
}

/// Returns the fix for a file that is needed on the other machine, and holds a credential.
pub(super) fn how_to_send(path: &Path) -> String {
    format!(
        "add `--send {}`, or move the credential into a variable and add `--send-env NAME`",
        shell_word(path)
    )
}

/// Returns `None` for a file that is large or binary.
fn read_small_text(path: &Path) -> io::Result<Option<String>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    (&mut file).take(SNIFFED_BYTES).read_to_end(&mut bytes)?;
    if bytes.contains(&0) || file.metadata()?.len() > MAX_SCANNED_BYTES {
        return Ok(None);
    }
    file.read_to_end(&mut bytes)?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

/// Says whether the path is a folder of credentials, such as `.aws`, or lies in one.
pub(super) fn is_in_secret_folder(path: &Path) -> bool {
    path.ancestors()
        .any(|folder| SECRET_FOLDERS.contains(&files::name_of(folder)))
}

fn has_secret_name(path: &Path) -> bool {
    if path.parent().is_some_and(is_in_secret_folder) {
        return true;
    }
    let name = files::name_of(path);
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    if EXAMPLE_EXTENSIONS.contains(&extension) {
        return false;
    }
    SECRET_FILES.contains(&name)
        || name.starts_with(".env.")
        || SECRET_EXTENSIONS.contains(&extension)
}
